"""A user's environment, with any wrappers, as the games that the trainer plays."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.core.types import Array, Observation
from ripple_env.encodings import ENCODINGS
from ripple_env.engine.sight import SEAT_ORDER
from ripple_env.policies import feed

from ..networks.architectures import Architecture
from ..networks.signature import check_encoding, is_standard_space, shapes_of
from .games import Games, StepResult, Turn, single_seat_result

_SAMPLE_SIZE = 8
_COMPARED_GAMES = 8  # whose observations are compared with the engine's
_WHAT_TO_PASS = (
    'Pass gymnasium.make("ripple_env:Ripple-v0") or ripple_env.sb3.make_vec_env(n), with any '
    "wrappers; or a study's task; or nothing, for RipplePPO to play its own games."
)


class EnvGames(Games):
    """The learner holds one seat in each of an SB3 `VecEnv`'s games.

    Attributes:
        has_changed_observations: A wrapper other than `VecNormalize` was seen to change them.
    """

    def __init__(self, env: Any) -> None:
        self.env = _checked_vec_env(env)
        self.num_envs = self.env.num_envs
        self.encoding: str = self.env.get_attr("encoding", 0)[0]
        self.rules: Rules = self.env.get_attr("rules", 0)[0]
        self.seats, self.final_infos = np.zeros(self.num_envs, np.int64), {}
        self.has_changed_observations = False
        self._normaliser = unwrap_vec_normalize(self.env)
        space = self.env.observation_space
        self.shows_opponent_actions = (
            isinstance(space, spaces.Dict) and feed.OPPONENT_MOVES_KEY in space.spaces
        )
        self.has_standard_space = is_standard_space(space, self.encoding)
        self._observations: Any = None
        self._masks: Array | None = None  # for those observations, once requested
        self._infos: list[dict[str, Any]] = []

    @property
    def is_normalised(self) -> bool:
        """Whether `VecNormalize` is normalising the observations."""
        return self._normaliser is not None and self._normaliser.norm_obs

    def sample(self) -> Observation:
        """Collect a few initial observations, to test a network on. This takes no steps."""
        batches = []
        for _ in range(math.ceil(_SAMPLE_SIZE / self.num_envs)):
            self.start(self.env.reset())
            batches.append({key: array.copy() for key, array in self._observation_dict().items()})
        keys = batches[0].keys()
        return {
            key: np.concatenate([batch[key] for batch in batches])[:_SAMPLE_SIZE] for key in keys
        }

    def bind(self, architecture: Architecture) -> None:
        """Check that a network fits the environment, and prepare to train it."""
        self._architecture, signature = architecture, architecture.signature
        space = self.env.observation_space
        check_encoding(str(architecture), architecture.encoding, self.encoding)
        if signature.moves_table is not None and not self.shows_opponent_actions:
            raise RippleValueError(
                f"Cannot train {architecture}: it asks for the opponents' moves. Make the "
                "environment with opponent_moves=True and flat=False."
            )
        if signature.env_space is None:
            if not self.has_standard_space:
                self._refuse_observations(f"their space is {shapes_of(space)}")
            if self.is_normalised:
                self._refuse_observations("VecNormalize has norm_obs=True")
            self.players = np.array([rules.players for rules in self.env.get_attr("rules")])
        elif shapes_of(space) != shapes_of(signature.env_space):
            raise RippleValueError(
                f"Cannot train {architecture}: it takes {shapes_of(signature.env_space)}, but "
                f"the environment gives {shapes_of(space)}. Wrap that as it was in training."
            )
        else:
            self.players = np.full(self.num_envs, 2)  # its critic counts the opponents as one seat

    def start(self, observations: Any) -> None:
        """Continue from these observations, which the environment has just returned."""
        self._observations, self._masks = observations, None
        self.compare_observations()

    def compare_observations(self) -> None:
        """Set `has_changed_observations` if a few games' observations differ from the engine's."""
        if self.has_changed_observations or not self.has_standard_space:
            return
        rows = range(min(self.num_envs, _COMPARED_GAMES))
        observations = self._before_normalising()
        given = observations["observation"] if isinstance(observations, Mapping) else observations
        games, seats = (self.env.get_attr(name, rows) for name in ("game", "seat"))
        for row, game, seat in zip(rows, games, seats, strict=True):
            expected = game.view(seat).observation(self.encoding)["observation"]
            if not np.array_equal(given[row], expected):
                self.has_changed_observations = True

    def check_observations(self) -> None:
        """Refuse changed observations, unless the network was made for this environment."""
        if self._observations is None:  # a callback has called `set_env`
            self.start(self.env.reset())
        self.compare_observations()
        if self.has_changed_observations and self._architecture.signature.env_space is None:
            self._refuse_observations("a wrapper changes their values")

    def _refuse_observations(self, cause: str) -> None:
        raise RippleValueError(
            f"Cannot train {self._architecture}: it needs the observations unchanged, but {cause}. "
            "Remove that wrapper, or pass network= with your own module for them."
        )

    def turn(self) -> Turn:
        rows = np.arange(self.num_envs)
        return Turn(rows, SEAT_ORDER[self.players, self.seats], np.zeros(len(rows), np.bool_))

    def empty_observations(self, rows: int) -> Observation:
        # The types follow the values, and not the space: VecNormalize turns integers into floats.
        observations = {
            key: np.empty((rows, *array.shape[1:]), array.dtype)
            for key, array in self._observation_dict().items()
        }
        if self._architecture.signature.env_space is None:  # the kernels need their own type
            observations["observation"] = ENCODINGS[self.encoding].empty(rows)["observation"]
        return observations

    def observe(self, rows: Array, out: Observation) -> None:
        for key, array in self._observation_dict().items():
            out[key][...] = array

    def observe_all(self) -> Any:
        return self._observations

    def action_masks(self) -> Array:
        if self._masks is None:
            self._masks = get_action_masks(self.env).astype(np.bool_)
        return self._masks

    def play(self, rows: Array, actions: Array, values: Array) -> StepResult:
        self._observations, rewards, dones, self._infos = self.env.step(actions.copy())
        self._masks = None
        if not np.isfinite(rewards).all():
            raise RippleValueError(
                "Cannot train: the environment gave a reward that is not finite."
            )
        self.final_infos = {row: self._infos[row] for row in np.flatnonzero(dones).tolist()}
        replies = None
        if self.shows_opponent_actions:
            first_moves = self._before_normalising()[feed.OPPONENT_MOVES_KEY][:, 0]
            replies = np.where(
                (first_moves[:, feed.PLACE] > 0) & ~dones, first_moves[:, feed.ACTION], -1
            )
        return single_seat_result(self.players, actions, rewards, dones, replies)

    def infos(self) -> list[dict[str, Any]]:
        return self._infos

    def truncated_observations(self) -> tuple[Array, Observation] | None:
        """Return the games that the last step truncated, and their last observations, or None."""
        finals = {
            row: _as_dict(info["terminal_observation"])
            for row, info in self.final_infos.items()
            if info.get("TimeLimit.truncated") and "terminal_observation" in info
        }
        if not finals:
            return None
        keys = next(iter(finals.values())).keys()
        observations = {key: np.stack([final[key] for final in finals.values()]) for key in keys}
        return np.array(list(finals)), observations

    def _observation_dict(self) -> Observation:
        """Return the current observations as a dict, with the action masks added."""
        return _as_dict(self._observations) | {"action_mask": self.action_masks().view(np.int8)}

    def _before_normalising(self) -> Any:
        """Return the current observations as they were before any `VecNormalize`."""
        if self._normaliser is not None and self._normaliser.norm_obs:
            return self._normaliser.get_original_obs()
        return self._observations


def _as_dict(observation: Any) -> Observation:
    return dict(observation) if isinstance(observation, Mapping) else {"observation": observation}


def _checked_vec_env(env: Any) -> VecEnv:
    """Check that `RipplePPO` can train on an environment, and return it as a `VecEnv`."""
    if not isinstance(env, gymnasium.Env | VecEnv):
        raise RippleTypeError(f"Cannot train on {env!r:.60}. {_WHAT_TO_PASS}")
    if not is_masking_supported(env):
        raise RippleValueError(
            f"Cannot train on this environment: it has no action_masks() method. {_WHAT_TO_PASS}"
        )
    if env.action_space != spaces.Discrete(ACTIONS):
        raise RippleValueError(
            f"Cannot train on this environment: its actions are {env.action_space!r:.60}, and not "
            f"Discrete({ACTIONS}). {_WHAT_TO_PASS}"
        )
    space = env.observation_space
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    if any(part.shape is None for part in parts):
        raise RippleValueError(
            "Cannot train on this environment: its observations must be an array or a Dict of "
            f"arrays, not {space!r:.80}."
        )
    if isinstance(env, VecEnv):
        envs = env
    else:
        monitored = env if is_wrapped(env, Monitor) else Monitor(env)
        envs = DummyVecEnv([lambda: monitored])
    if not all(map(envs.has_attr, ("rules", "encoding", "seat"))):
        raise RippleValueError(
            f"Cannot train on this environment: it is not Ripple's. {_WHAT_TO_PASS}"
        )
    return envs
