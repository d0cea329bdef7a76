"""A one-move expectimax in a tournament, through `act_batch` and through `act`."""

import time
from typing import Any

import numpy as np

import ripple_agents
from ripple_agents.policies.neural import Champion
from ripple_env import BatchGame, View
from ripple_env.core.types import Array, Observation
from ripple_env.engine.rewards import POINTS_PER_REWARD

from .timing import one_core, table

_REPEATS = 3


def _best_moves(games: BatchGame, critic: Champion) -> Array:
    """For two players, by the champion's critic."""
    tree, masks = games.expand(), games.observe()["action_mask"]
    movers = games.current_player[tree.parents]
    later = critic.assess(tree.games.observe()).margin / POINTS_PER_REWARD
    later *= np.where(tree.games.current_player == movers, 1, -1) * ~tree.round_over
    outcomes = tree.rewards[np.arange(len(movers)), movers] + later
    values = np.where(masks, 0.0, -np.inf)
    np.add.at(values, (tree.parents, tree.actions), tree.odds * outcomes)
    best: Array = values.argmax(axis=1)
    return best


class _OneAtATime:
    def __init__(self) -> None:
        self._critic = Champion()

    def act(self, view: View) -> int:
        return int(_best_moves(BatchGame.from_views([view]), self._critic)[0])


class _Batched:
    encoding = "cards"

    def __init__(self) -> None:
        self._critic = Champion()

    def act_batch(self, observations: Observation) -> Array:
        return _best_moves(BatchGame.from_observations(observations), self._critic)


def _rounds_a_second(policy: Any, rounds: int) -> float:
    start = time.process_time()
    ripple_agents.evaluate(policy, against="greedy", games=rounds, rounds=1)
    return rounds / (time.process_time() - start)


def run(quick: bool) -> str:
    policies = (_Batched(), 2 if quick else 480), (_OneAtATime(), 2 if quick else 60)
    with one_core():
        for policy, _ in policies:
            _rounds_a_second(policy, 2)  # compiles
        rates = np.array([[_rounds_a_second(*each) for each in policies] for _ in range(_REPEATS)])
    columns = *rates.T, rates[:, 0] / rates[:, 1]
    row = [f"{np.median(each):.1f} ({each.min():.1f} to {each.max():.1f})" for each in columns]
    return table(("`act_batch`, rounds/s", "`act`, rounds/s", "ratio"), [row])
