"""The native Gymnasium vector environment behind `gymnasium.make_vec`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .core.actions import ACTIONS
from .core.checks import whole_number
from .core.seeds import consecutive_seeds
from .core.types import Array, Observation
from .encodings import ENCODINGS
from .render import RENDER_FPS, RENDER_MODES
from .single_seat import SingleSeatGames

MAX_EPISODE_STEPS = 2**62


class RippleVectorEnv(VectorEnv[Observation, Array, Array]):
    """Equal to a `SyncVectorEnv` of `RippleEnv`, step for step, with no loop over games."""

    metadata = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": RENDER_FPS,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None, **keywords: Any):
        limit = MAX_EPISODE_STEPS if max_episode_steps is None else max_episode_steps
        self._max_steps = whole_number("max_episode_steps", limit, 1, MAX_EPISODE_STEPS)
        self._seats = SingleSeatGames(num_envs, **keywords)
        self.num_envs = len(self._seats.seats)
        self.render_mode = self._seats.renderer.mode
        self.single_observation_space = ENCODINGS[self._seats.options.encoding].space()
        self.single_action_space = spaces.Discrete(ACTIONS)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._steps = np.zeros(self.num_envs, np.int64)
        self._ended = np.zeros(self.num_envs, np.bool_)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Observation, dict[str, Any]]:
        options = options or {}
        where = np.asarray(options.get("reset_mask", np.ones(self.num_envs, np.bool_)))
        if where.shape != (self.num_envs,) or where.dtype != np.bool_:
            raise ValueError(f"reset_mask must be a boolean array of shape ({self.num_envs},)")
        if not where.all():
            self._seats.check_ready()
        rows = np.flatnonzero(where)
        if seed is not None and not isinstance(seed, Sequence):
            seed = consecutive_seeds(seed, self.num_envs).tolist()
        if isinstance(seed, Sequence) and len(seed) != self.num_envs:
            raise ValueError(f"a list of seeds must have {self.num_envs} entries, not {len(seed)}")
        seeds = [seed[row] for row in rows.tolist()] if isinstance(seed, Sequence) else None
        self._seats.deal(rows, seeds, options.get("deck"))
        self._steps[rows], self._ended[rows] = 0, False
        return self._look(np.zeros(self.num_envs, np.bool_))

    def step(self, actions: Array) -> tuple[Observation, Array, Array, Array, dict[str, Any]]:
        """A game that ended in the last step ignores its action, and is dealt again."""
        rewards, terminated, truncated, illegal_action = self._seats.step(actions, self._ended)
        self._steps += 1
        if len(rows := np.flatnonzero(self._ended)):
            self._seats.deal(rows)
            self._steps[rows], terminated[rows], truncated[rows] = 0, False, False
        truncated |= self._steps >= self._max_steps
        self._ended = terminated | truncated
        seen, infos = self._look(illegal_action)
        return seen, rewards, terminated, truncated, infos

    def action_masks(self) -> Array:
        return self._seats.action_masks()

    def _look(self, illegal_action: Array) -> tuple[Observation, dict[str, Any]]:
        if self.render_mode == "human":
            self._seats.render(0)
        seen = self._seats.observe(self._seats.tables.all_rows)
        infos = {"action_mask": seen["action_mask"].copy(), "illegal_action": illegal_action}
        return seen, infos | {f"_{key}": np.ones(self.num_envs, np.bool_) for key in infos}

    def render(self) -> Any:
        """A frame a game; the `human` window shows the first game."""
        if self.render_mode in (None, "human"):
            return self._seats.render(0)
        return tuple(self._seats.render(row) for row in range(self.num_envs))

    def close_extras(self, **keywords: Any) -> None:
        self._seats.renderer.close()
