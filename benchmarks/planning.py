"""A one-move expectimax in a tournament, through `act_batch` and through `act`."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ripple_agents
from ripple_agents.policies.champions import Champion
from ripple_env import BatchGame, View
from ripple_env.core.types import Array, Observation
from ripple_env.engine.rewards import POINTS_PER_REWARD

from .timing import one_core, table

_REPEATS = 3


def _by_champion(critic: Champion, games: BatchGame) -> Array:
    """Return each mover's best action by one-move expectimax over a critic, for two players."""
    tree, masks = games.expand(), games.observe()["action_mask"]
    movers = games.current_player[tree.parents]
    later = critic.assess(tree.games.observe()).margin / POINTS_PER_REWARD
    later *= np.where(tree.games.current_player == movers, 1, -1) * ~tree.round_over
    outcomes = tree.rewards[np.arange(len(movers)), movers] + later
    values = np.where(masks, 0.0, -np.inf)
    np.add.at(values, (tree.parents, tree.actions), tree.odds * outcomes)
    best: Array = values.argmax(axis=1)
    return best


def _by_td(player: Any, games: BatchGame) -> Array:
    """Return each mover's best action, as the `td` reference algorithm chooses it."""
    best: Array = player.choose(games, games.observe()["action_mask"])[0]
    return best


class _OneAtATime:
    def __init__(self, choose: Callable[[BatchGame], Array]) -> None:
        self._choose = choose

    def act(self, view: View) -> int:
        return int(self._choose(BatchGame.from_views([view]))[0])


class _Batched(_OneAtATime):
    encoding = "cards"

    def act_batch(self, observations: Observation) -> Array:
        return self._choose(BatchGame.from_observations(observations))


def _rounds_a_second(policy: Any, rounds: int) -> float:
    start = time.process_time()
    ripple_agents.evaluate(policy, against="greedy", games=rounds, rounds=1)
    return rounds / (time.process_time() - start)


def _race(choose: Callable[[BatchGame], Array], quick: bool) -> list[str]:
    """Return the rounds a second through `act_batch` and through `act`, and their ratio."""
    policies = (_Batched(choose), 2 if quick else 240), (_OneAtATime(choose), 2 if quick else 40)
    for policy, _ in policies:
        _rounds_a_second(policy, 2)  # compiles
    repeats = range(1 if quick else _REPEATS)
    rates = np.array([[_rounds_a_second(*each) for each in policies] for _ in repeats])
    columns = *rates.T, rates[:, 0] / rates[:, 1]
    return [f"{np.median(each):.1f} ({each.min():.1f} to {each.max():.1f})" for each in columns]


def run(quick: bool) -> str:
    """Race batched and one-at-a-time planning, with a small critic and with a large one."""
    import torch

    from ripple_agents.study.self_play import td

    with one_core():
        torch.set_num_threads(1)
        torch.manual_seed(0)
        *_, player = td.learn(ripple_agents.Task("duel", steps=160 if quick else 40_000), 0)
        critics: dict[str, Callable[[BatchGame], Array]] = {
            "`td`'s small network": functools.partial(_by_td, player),
            "`champion-v0`'s": functools.partial(_by_champion, ripple_agents.load("champion-v0")),
        }
        rows = [[name, *_race(choose, quick)] for name, choose in critics.items()]
    return table(("critic", "`act_batch`, rounds/s", "`act`, rounds/s", "ratio"), rows)
