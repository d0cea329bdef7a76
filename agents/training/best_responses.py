"""The references of `habits-v0`: `python -m ripple_agents.training.best_responses DIR`.

It trains best responses from the champion's weights, and keeps each in DIR as it finishes. Those
named `adaptive-v0-*` ship. Of the others, only their gains on the suite do.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from ripple_env.core.files import write_atomically
from ripple_env.policies.pool import Spec
from ripple_env.tasks import ADAPT

from ..arena import suites
from ..arena.entrants import load_entrant
from ..arena.match import play_chunk
from ..arena.schedule import Chunk
from ..arena.suites import SUITES, references_file
from ..arena.tally import ChunkResult
from ..arena.totals import Totals, paired_gains
from ..policies import adaptive, population
from ..policies.habit_player import CHAMPION
from ..policies.neural import NeuralPolicy
from ..storage.json_files import to_json
from .ppo import RipplePPO

_LEARNING_RATE = 0.001
_NO_MEMORY_LENGTH = 4  # times a specialist's


def best_response(opponent: Spec, steps: int, path: Path, **settings: Any) -> None:
    """Train the champion against an opponent, unless the result is already in `path`."""
    if path.exists():
        return
    flags: dict[str, Any] = {
        "steps": steps,
        "learning_rate": _LEARNING_RATE,
        "win_weight": 0,
        "seed": 0,
        **settings,
    }
    model = RipplePPO(init=CHAMPION, opponent=opponent, rounds=ADAPT.rules.rounds, **flags)
    policy = model.learn(steps).snapshot()
    assert isinstance(policy, NeuralPolicy)
    policy.save(path, [ADAPT.rules], flags, np.float16)


def _match(policy: Spec, opponent: Spec, suite: str, games: int) -> Totals:
    _, rules, _, seed = SUITES[suite]
    chunk = Chunk((load_entrant(policy), load_entrant(opponent)), (0, 1), rules, seed, range(games))
    played, totals = play_chunk(chunk), Totals((0, 1), games, rules.players)
    assert isinstance(played, ChunkResult)
    totals.add(chunk, played)
    return totals


def write_references(
    folder: Path,
    suite: str,
    opponents: Sequence[suites.Opponent],
    lineups: Mapping[str, Sequence[Spec]],
    games: int,
    workers: int,
) -> None:
    """Play a suite's deals, and write the references' gains. A lineup has a policy an opponent."""
    panel = suites.panel_of(opponents)

    def matches(lineup: Sequence[Spec]) -> dict[str, Totals]:
        played = joblib.Parallel(workers)(
            joblib.delayed(_match)(policy, opponent.policy, suite, games)
            for policy, opponent in zip(lineup, opponents, strict=True)
        )
        return dict(zip(panel.names, played, strict=True))

    champions = matches([CHAMPION] * len(opponents))
    references = [
        to_json(paired_gains(label, matches(lineup), champions, panel, ADAPT.rules.rounds))
        for label, lineup in lineups.items()
    ]
    write_atomically(folder / references_file(suite).name, json.dumps(references))


def make(folder: Path, steps: int, games: int, workers: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tests = suites.OPPONENTS[population.NAME]()
    opponents: dict[str, Spec] = {"no memory": population.NAME}
    for habit in adaptive.seen_habits():
        members = population.frozen()["training"].items()
        opponents[f"{adaptive.NAME}-{habit}"] = population.Population(
            members={name: each for name, each in members if habit in each}
        )
    opponents |= {test.name: test.policy for test in tests if test.name != "plain"}
    joblib.Parallel(workers)(
        joblib.delayed(best_response)(
            opponent,
            steps * (_NO_MEMORY_LENGTH if name == "no memory" else 1),
            folder / f"{name}.npz",
        )
        for name, opponent in opponents.items()
    )
    lineups: dict[str, list[Spec]] = {
        "no memory": [folder / "no memory.npz"] * len(tests),
        "specialist": [
            CHAMPION if test.name == "plain" else folder / f"{test.name}.npz" for test in tests
        ],
    }
    write_references(folder, population.NAME, tests, lineups, games, workers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--steps", type=int, default=500_000, help="of each specialist")
    parser.add_argument("--games", type=int, default=SUITES[population.NAME].games)
    parser.add_argument("--workers", type=int, default=1)
    make(**vars(parser.parse_args()))
