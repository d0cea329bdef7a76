"""Many games as one Stable-Baselines3 `VecEnv`, with masks. Importing this imports torch."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common import env_util
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from .core.actions import ACTIONS
from .core.checks import check_int
from .core.errors import RippleValueError
from .core.seeds import consecutive_seeds
from .core.types import Array
from .policies.opponents import Opponent
from .render import RENDER_FPS, RENDER_MODES
from .single_seat.games import SingleSeatGames
from .single_seat.results import columns_to_dicts

_MAX_WRAPPED_ENVS = 65_536


class RippleVecEnv(VecEnv):
    """A fast SB3 `VecEnv`. It equals a `DummyVecEnv` of monitored `RippleEnv`s, step for step."""

    def __init__(self, n_envs: int, seed: int | None = None, **keywords: Any) -> None:
        self._games = SingleSeatGames(n_envs, **keywords)
        self._settings, self._all = self._games.settings, self._games.all_rows
        self.rules = self._settings.rules
        actions = gymnasium.spaces.Discrete(ACTIONS)
        super().__init__(len(self._all), self._settings.observation_space(), actions)
        self.metadata: dict[str, Any] = {"render_modes": RENDER_MODES, "render_fps": RENDER_FPS}
        self._actions: Array = np.zeros(0, np.int64)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        self._started = time.time()
        if seed is not None:
            self._seeds = consecutive_seeds(seed, self.num_envs).tolist()

    @property
    def opponent(self) -> list[Opponent]:
        """Each game's opponent. Setting it gives all the games one, from their next episodes."""
        return self.get_attr("opponent")

    @opponent.setter
    def opponent(self, opponent: Any) -> None:
        self.set_attr("opponent", opponent)

    def reset(self) -> Any:
        if any(self._options):
            checked = [self._settings.reset_options(options) for options in self._options]
            for row, options in enumerate(checked):
                self._games.reset(self._all[row : row + 1], [self._seeds[row]], options)
        else:
            self._games.reset(self._all, self._seeds)
        self._reset_seeds()
        self._reset_options()
        return self._observations_and_masks(started=self._all)[0]

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rewards, terminated, truncated, illegal_action, finished = self._games.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones = terminated | truncated
        ended = np.flatnonzero(dones)
        endings = self._episode_end_infos(ended, finished) if len(ended) else {}
        self._games.reset(ended)
        observations, masks = self._observations_and_masks(started=ended)
        cut_short = (truncated & ~terminated).tolist()
        infos: list[dict[str, Any]] = [
            {"action_mask": mask, "illegal_action": illegal, "TimeLimit.truncated": cut}
            for mask, illegal, cut in zip(masks, illegal_action.tolist(), cut_short, strict=True)
        ]
        for row, ending in endings.items():
            infos[row] |= ending
        return observations, rewards.astype(np.float32), dones, infos

    def _episode_end_infos(self, ended: Array, finished: Array) -> dict[int, dict[str, Any]]:
        """Return, by row, what is added to the `info` of an episode's last step."""
        final, seconds = self._games.observe(ended), round(time.time() - self._started, 6)
        endings = {
            row: {
                "action_mask": final["action_mask"][index].copy(),
                "terminal_observation": self._settings.format_observation(
                    {key: array[index] for key, array in final.items()}
                ),
                "episode": {
                    "r": round(self._returns.item(row), 6),
                    "l": self._lengths.item(row),
                    "t": seconds,
                },
            }
            for index, row in enumerate(ended.tolist())
        }
        results = columns_to_dicts(self._games.results(finished))
        for row, result in zip(finished.tolist(), results, strict=True):
            endings[row]["result"] = result
        return endings

    def _observations_and_masks(self, started: Array) -> tuple[Any, Array]:
        """Return the observations and masks. The games in `started` were just dealt."""
        observations = self._games.observe(self._all)
        self._returns[started] = self._lengths[started] = 0
        for row, mask in zip(started.tolist(), observations["action_mask"][started], strict=True):
            self.reset_infos[row] = {"action_mask": mask, "illegal_action": False}
        if self.render_mode == "human":
            self._games.render(0)
        return self._settings.format_observation(observations), observations["action_mask"].copy()

    def action_masks(self) -> Array:
        return self._games.action_masks(self._all)

    def state(self) -> Array:
        return self._games.states(self._all)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return self._games.call(method_name, self._rows(indices), *args, **kwargs)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "metadata":
            return [self.metadata] * len(self._rows(indices))
        return self._games.get(attr_name, self._rows(indices))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.env_method("set_wrapper_attr", attr_name, value, indices=indices)

    def env_is_wrapped(self, wrapper_class: type[Any], indices: VecEnvIndices = None) -> list[bool]:
        # SB3 asks about Monitor to learn whether infos carry "episode" records, and they do.
        return [wrapper_class is Monitor] * len(self._rows(indices))

    def get_images(self) -> list[Any]:
        drawn = self.render_mode == "rgb_array"
        return self.env_method("render") if drawn else [None] * self.num_envs

    def close(self) -> None:
        self._settings.renderer.close()

    def _rows(self, indices: VecEnvIndices) -> Array:
        return self._all if indices is None else self._all[list(self._get_indices(indices))]


def make_vec_env(
    n_envs: int,
    seed: int | None = None,
    *,
    wrapper_class: Callable[..., gymnasium.Env[Any, Any]] | None = None,
    wrapper_kwargs: dict[str, Any] | None = None,
    monitor_dir: str | os.PathLike[str] | None = None,
    **keywords: Any,
) -> Any:
    """Make an SB3 `VecEnv` of many games, with action masks and "episode" records.

    Example:

        model = MaskablePPO("MultiInputPolicy", make_vec_env(256, seed=0, rounds=1))

    Args:
        n_envs: The number of games.
        seed: Game `i` starts from `seed + i`.
        wrapper_class: A Gymnasium wrapper for each game. The games are then separate environments
            in a `DummyVecEnv`, which is slower. As in SB3, "episode" has the unwrapped rewards.
        wrapper_kwargs: Its keywords.
        monitor_dir: A folder for SB3's `monitor.csv` files. As in SB3, they replace earlier ones.
        keywords: Those of `RippleEnv`, and `max_episode_steps`.
    """
    if wrapper_class is not None:
        env: VecEnv = env_util.make_vec_env(
            lambda: gymnasium.make("Ripple-v0", **keywords),
            check_int("n_envs", n_envs, 1, _MAX_WRAPPED_ENVS),
            monitor_dir=None if monitor_dir is None else os.fspath(monitor_dir),
            wrapper_class=wrapper_class,
            wrapper_kwargs=wrapper_kwargs,
        )
        env._seeds = [None] * n_envs if seed is None else consecutive_seeds(seed, n_envs).tolist()
        return env
    if wrapper_kwargs is not None:
        raise RippleValueError("wrapper_kwargs needs a wrapper_class")
    env = RippleVecEnv(n_envs, seed, **keywords)
    if monitor_dir is None:
        return env
    with warnings.catch_warnings():  # the records that it replaces are the same
        warnings.filterwarnings("ignore", "The environment is already wrapped with a `Monitor`")
        return VecMonitor(env, str(Path(monitor_dir, "monitor.csv")))
