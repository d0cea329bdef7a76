"""The native Gymnasium vector environment behind `gymnasium.make_vec`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .core.actions import ACTIONS
from .core.checks import check_choice
from .core.errors import RippleValueError
from .core.seeds import consecutive_seeds
from .core.types import Array
from .policies.opponents import Opponent
from .render import RENDER_FPS, RENDER_MODES
from .single_seat.games import Outcome, SingleSeatGames


class RippleVectorEnv(VectorEnv[Any, Array, Array]):
    """A fast vector environment. It equals a `SyncVectorEnv` of `RippleEnv`, step for step.

    Example:

        envs = gymnasium.make_vec("Ripple-v0", num_envs=256, opponent="greedy")

    Args:
        num_envs: The number of games.
        max_episode_steps: Truncate an episode after this many steps. None and -1 mean never.
        autoreset_mode: A Gymnasium `AutoresetMode`. By default, the next step resets.
        keywords: Those of `RippleEnv`.
    """

    metadata = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": RENDER_FPS,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Any,
    ) -> None:
        modes = [mode.value for mode in AutoresetMode]
        check_choice("autoreset_mode", getattr(autoreset_mode, "value", autoreset_mode), modes)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self._games = SingleSeatGames(num_envs, max_episode_steps, **keywords)
        self._settings, self._all = self._games.settings, self._games.all_rows
        self.num_envs = len(self._all)
        self.render_mode = self._settings.renderer.mode
        self.single_observation_space = self._settings.observation_space()
        self.single_action_space = spaces.Discrete(ACTIONS)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._ended = np.zeros(self.num_envs, np.bool_)

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        """Each game's generator, as Gymnasium seeds it. The cards never come from it."""
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> Any:
        """The seeds of those generators."""
        return self.get_attr("np_random_seed")

    @property
    def opponent(self) -> tuple[Opponent, ...]:
        """Each game's opponent. Setting it gives all the games one, from their next episodes."""
        return self.get_attr("opponent")

    @opponent.setter
    def opponent(self, opponent: Any) -> None:
        self.call("set_wrapper_attr", "opponent", opponent)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Deal new games.

        Args:
            seed: A seed for each game, or one from which game `i` takes `seed + i`.
            options: Those of `RippleEnv`, and "reset_mask", which picks the games to deal.
        """
        where = np.ones(self.num_envs, np.bool_)
        if isinstance(options, Mapping) and "reset_mask" in options:
            options = dict(options)
            where = np.asarray(options.pop("reset_mask"))
            if where.shape != (self.num_envs,) or where.dtype != np.bool_:
                raise RippleValueError(
                    f"reset_mask must be a boolean array of shape ({self.num_envs},)"
                )
            if not where.all():
                self._games.check_ready()
        seeds: Any = [None] * self.num_envs if seed is None else seed
        if not isinstance(seeds, Sequence) and np.ndim(seeds) == 0:
            seeds = consecutive_seeds(seeds, self.num_envs).tolist()
        if len(seeds) != self.num_envs:
            raise RippleValueError(
                f"a list of seeds must have {self.num_envs} entries, not {len(seeds)}"
            )
        rows = np.flatnonzero(where)
        chosen = [seeds[row] for row in rows.tolist()]
        self._games.reset(rows, chosen, self._settings.reset_options(options))
        self._ended[rows] = False
        observations, masks = self._observations_and_masks()
        values = {"action_mask": masks[rows], "illegal_action": np.zeros(len(rows), np.bool_)}
        return observations, self._infos(rows, values)

    def step(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Play an action in each game.

        Args:
            actions: One integer for each game. It is ignored for a game that resets in this step.
        """
        waiting = np.flatnonzero(self._ended)
        if len(waiting) and self.autoreset_mode == AutoresetMode.DISABLED:
            raise ResetNeeded(f"game {waiting[0]} is over: reset it with a reset_mask first")
        outcome = self._games.step(actions, self._ended if len(waiting) else None)
        ended, illegal_action = outcome.terminated | outcome.truncated, outcome.illegal_action
        extra = self._result_infos(outcome)
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            waiting = np.flatnonzero(ended)
            extra = self._final_infos(waiting, outcome, extra) if len(waiting) else {}
            illegal_action = illegal_action & ~ended
            self._games.reset(waiting)
        else:
            self._ended = ended
        observations, masks = self._observations_and_masks()
        infos = self._infos(self._all, {"action_mask": masks, "illegal_action": illegal_action})
        return observations, outcome.rewards, outcome.terminated, outcome.truncated, infos | extra

    def action_masks(self) -> Array:
        """Return the legal actions as booleans, of shape (games, 18)."""
        return self._games.action_masks(self._all)

    def state(self) -> Array:
        """Return every card, including the hidden ones, in an array of shape (games, size)."""
        return self._games.states(self._all)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method, or read an attribute, of each game as a `RippleEnv` would have it.

        Args:
            name: The method or attribute.
            args: For the method.
            kwargs: For the method.
        """
        if self._games.has_method(name):
            return tuple(self._games.call(name, self._all, *args, **kwargs))
        return tuple(self._games.get(name, self._all))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return an attribute of each game.

        Args:
            name: The attribute, as `RippleEnv` has it.
        """
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set the games' opponents, from their next episodes on.

        Args:
            name: "opponent".
            values: One for all the games, or a list with one for each.
        """
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise RippleValueError(
                f"a list of values must have {self.num_envs} entries, not {len(values)}"
            )
        self._games.set(name, values, self._all)

    def render(self) -> Any:
        """Return a frame for each game. The `human` window shows only the first game."""
        if self.render_mode in (None, "human"):
            return (self._games.render(0),) * self.num_envs
        return self.call("render")

    def close_extras(self, **keywords: Any) -> None:
        self._settings.renderer.close()

    def _observations_and_masks(self) -> tuple[Any, Array]:
        """Return the learners' observations and action masks, and update any window."""
        if self.render_mode == "human":
            self._games.render(0)
        observations = self._games.observe(self._all)
        return self._settings.format_observation(observations), observations["action_mask"]

    def _result_infos(self, outcome: Outcome) -> dict[str, Any]:
        """Return the "result" entries of `infos`, for the games that have just finished."""
        rows = outcome.finished
        if not len(rows):
            return {}
        return {
            "result": self._infos(rows, self._games.results(rows)),
            "_result": self._rows_to_mask(rows),
        }

    def _final_infos(
        self, rows: Array, outcome: Outcome, results: dict[str, Any]
    ) -> dict[str, Any]:
        """Return "final_obs" and "final_info", for games that reset in the same step."""
        observations, last = self._games.observe(rows), np.full(len(rows), None, object)
        for index in range(len(rows)):
            last[index] = self._settings.format_observation(
                {key: observations[key][index] for key in observations}
            )
        values = {
            "action_mask": observations["action_mask"],
            "illegal_action": outcome.illegal_action[rows],
        }
        final = {
            "final_info": self._infos(rows, values) | results,
            "_final_info": self._rows_to_mask(rows),
        }
        return self._infos(rows, {"final_obs": last}) | final

    def _infos(self, rows: Array, values: Mapping[str, Array]) -> dict[str, Any]:
        """Convert some games' values to Gymnasium's `infos`: full arrays, each with a mask."""
        infos, mask = {}, self._rows_to_mask(rows)
        for key, part in values.items():
            if len(rows) == self.num_envs:
                infos[key] = part.copy()
            else:
                blank = np.empty if part.dtype == object else np.zeros  # objects start as None
                infos[key] = blank((self.num_envs, *part.shape[1:]), part.dtype)
                infos[key][rows] = part
            infos[f"_{key}"] = mask.copy()
        return infos

    def _rows_to_mask(self, rows: Array) -> Array:
        mask = np.zeros(self.num_envs, np.bool_)
        mask[rows] = True
        return mask
