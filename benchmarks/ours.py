"""Our contenders. Each step builds the observation and the masks, and plays a random legal move."""

import random
from typing import Any

import gymnasium
import numpy as np

from ripple_env import BatchGame, Rules
from ripple_env.policies.baselines import Random

from .timing import Work, gymnasium_loop


def batch(
    games: int, encoding: str, reuse: bool = False, players: int = 2, threads: int = 1
) -> Work:
    """Return work that makes one step of a `BatchGame`. `reuse` observes into the same arrays."""
    played = BatchGame(games, Rules(players), seed=0, encoding=encoding, threads=threads)
    chooser, out = Random(), played.observe() if reuse else None

    def step() -> int:
        played.step(chooser.act_batch(played.observe(out=out)))
        return games

    return step


def vector(games: int, mode: str, opponent: str = "greedy") -> Work:
    """Return work that makes one step of a Gymnasium vector environment."""
    envs: Any = gymnasium.make_vec("Ripple-v0", games, vectorization_mode=mode, opponent=opponent)
    chooser, observations = Random(), envs.reset(seed=0)[0]

    def step() -> int:
        nonlocal observations
        observations = envs.step(chooser.act_batch(observations))[0]
        return games

    return step


def single(opponent: str) -> Work:
    """Return work that plays one episode of `Ripple-v0`."""
    env, uniform = gymnasium.make("Ripple-v0", opponent=opponent), random.Random(0).random

    def choose(info: dict[str, Any]) -> int:
        legal: list[int] = info["action_mask"].nonzero()[0].tolist()
        return legal[int(uniform() * len(legal))]

    return gymnasium_loop(env, choose)


def threads_agree(games: int, steps: int = 300) -> bool:
    """Return whether a batch gives the same results with two threads as with one."""
    one, two = (BatchGame(games, seed=0, threads=threads) for threads in (1, 2))
    chooser = Random()
    for _ in range(steps):
        actions = chooser.act_batch(one.observe())
        if not np.array_equal(one.step(actions).rewards, two.step(actions).rewards):
            return False
    return np.array_equal(one.observe()["observation"], two.observe()["observation"])
