"""Many games as one Stable-Baselines3 `VecEnv`, with masks. Importing this imports torch."""

from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from .core.actions import ACTIONS
from .core.seeds import consecutive_seeds
from .core.types import Array, Observation
from .encodings import ENCODINGS
from .game.game import Game
from .render import RENDER_FPS
from .single_seat import SingleSeatGames


class RippleVecEnv(VecEnv):
    """Equal to a `DummyVecEnv` of `RippleEnv`, step for step, with "episode" records."""

    def __init__(self, n_envs: int, seed: int | None = None, **keywords: Any) -> None:
        self._seats = SingleSeatGames(n_envs, **keywords)
        self.rules = self._seats.rules
        self.render_mode = self._seats.renderer.mode
        spaces = ENCODINGS[self._seats.options.encoding].space(), gymnasium.spaces.Discrete(ACTIONS)
        super().__init__(len(self._seats.seats), *spaces)
        self.metadata["render_fps"] = RENDER_FPS  # type: ignore[assignment]
        self._actions: Array = np.zeros(0, np.int64)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        if seed is not None:
            self._seeds = consecutive_seeds(seed, self.num_envs).tolist()

    def reset(self) -> Observation:
        everywhere = self._seats.tables.all_rows
        if any(self._options):
            for row, options in enumerate(self._options):
                self._seats.deal(everywhere[row : row + 1], [self._seeds[row]], options.get("deck"))
        else:
            self._seats.deal(everywhere, self._seeds)
        self._reset_seeds()
        self._reset_options()
        self._returns[:], self._lengths[:] = 0, 0
        return self._seats.observe(everywhere)

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rewards, terminated, truncated, illegal_action = self._seats.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones = terminated | truncated
        ended = np.flatnonzero(dones)
        final = self._seats.observe(ended)
        self._seats.deal(ended)
        seen = self._seats.observe(self._seats.tables.all_rows)

        masks = seen["action_mask"] * ~dones[:, None]
        columns = zip(masks, illegal_action.tolist(), truncated.tolist(), strict=True)
        infos: list[dict[str, Any]] = [
            {"action_mask": mask, "illegal_action": illegal, "TimeLimit.truncated": cut}
            for mask, illegal, cut in columns
        ]
        for index, row in enumerate(ended):
            infos[row]["terminal_observation"] = {key: array[index] for key, array in final.items()}
            infos[row]["episode"] = {"r": float(self._returns[row]), "l": int(self._lengths[row])}
        self._returns[ended], self._lengths[ended] = 0, 0
        if self.render_mode == "human":
            self._seats.render(0)
        return seen, rewards.astype(np.float32), dones, infos

    def action_masks(self) -> Array:
        return self._seats.action_masks()

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if method_name == "render":
            return [self._seats.render(row) for row in self._get_indices(indices)]
        if method_name != "action_masks":
            raise AttributeError(f"the games have 'action_masks' and 'render', not {method_name!r}")
        masks = self.action_masks()
        return list(masks if indices is None else masks[list(self._get_indices(indices))])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "game":
            return [Game._from_array(self._seats.tables, row) for row in self._get_indices(indices)]
        if attr_name == "seat":
            return [int(self._seats.seats[row]) for row in self._get_indices(indices)]
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"cannot set {attr_name!r}: the games share one fixed configuration")

    def env_is_wrapped(self, wrapper_class: type[Any], indices: VecEnvIndices = None) -> list[bool]:
        # SB3 asks about Monitor to learn whether infos carry "episode" records, and they do.
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def get_images(self) -> list[Any]:
        return self.env_method("render")

    def close(self) -> None:
        self._seats.renderer.close()


def make_vec_env(n_envs: int, seed: int | None = None, **keywords: Any) -> RippleVecEnv:
    """`n_envs` games, seeded `seed + i`, with the keywords of `gymnasium.make("Ripple-v0")`."""
    return RippleVecEnv(n_envs, seed, **keywords)
