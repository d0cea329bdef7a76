"""Make the references of `habits-v0`: `python -m ripple_agents.training.best_responses DIR`.

It fine-tunes the champion against each opponent, and saves each result in DIR as it finishes. The
files named `adaptive-v0-*` are shipped. For the others, only their gains on the suite are.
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
_NO_MEMORY_STEPS_FACTOR = 4  # the memoryless reference trains for this many times as long


def best_response(opponent: Spec, steps: int, path: Path, **settings: Any) -> None:
    """Fine-tune the champion against an opponent, and save it, unless `path` already exists."""
    if path.exists():
        return
    keywords: dict[str, Any] = {
        "steps": steps,
        "learning_rate": _LEARNING_RATE,
        "win_weight": 0,
        "seed": 0,
        **settings,
    }
    model = RipplePPO(init=CHAMPION, opponent=opponent, rounds=ADAPT.rules.rounds, **keywords)
    policy = model.learn(steps).snapshot()
    assert isinstance(policy, NeuralPolicy)
    policy.save(path, [ADAPT.rules], keywords, np.float16)


def _play_suite_match(policy: Spec, opponent: Spec, suite: str, games: int) -> Totals:
    """Play a policy against one opponent, with a suite's rules and deals."""
    _, rules, _, seed = SUITES[suite]
    chunk = Chunk((load_entrant(policy), load_entrant(opponent)), (0, 1), rules, seed, range(games))
    played = play_chunk(chunk)
    totals = Totals((0, 1), games, rules.players)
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
    """Play a suite's deals, and write each reference's gains over the champion.

    `lineups` maps a reference's label to its policy against each opponent.
    """
    panel = suites.panel_of(opponents)

    def matches(lineup: Sequence[Spec]) -> dict[str, Totals]:
        played = joblib.Parallel(workers)(
            joblib.delayed(_play_suite_match)(policy, opponent.policy, suite, games)
            for policy, opponent in zip(lineup, opponents, strict=True)
        )
        return dict(zip(panel.names, played, strict=True))

    champions = matches([CHAMPION] * len(opponents))
    references = [
        to_json(paired_gains(label, matches(lineup), champions, panel, ADAPT.rules.rounds))
        for label, lineup in lineups.items()
    ]
    write_atomically(folder / references_file(suite).name, json.dumps(references))


def make_references(folder: Path, steps: int, games: int, workers: int) -> None:
    """Train every best response, and write the gains of the references of `habits-v0`."""
    folder.mkdir(parents=True, exist_ok=True)
    suite_opponents = suites.OPPONENTS[population.NAME]()
    opponents: dict[str, Spec] = {"no memory": population.NAME}
    for habit in adaptive.seen_habits():
        members = population.stored_members()["training"].items()
        opponents[f"{adaptive.NAME}-{habit}"] = population.Population(
            members={name: habits for name, habits in members if habit in habits}
        )
    opponents |= {
        opponent.name: opponent.policy for opponent in suite_opponents if opponent.name != "plain"
    }
    joblib.Parallel(workers)(
        joblib.delayed(best_response)(
            opponent,
            steps * (_NO_MEMORY_STEPS_FACTOR if name == "no memory" else 1),
            folder / f"{name}.npz",
        )
        for name, opponent in opponents.items()
    )
    lineups: dict[str, list[Spec]] = {
        "no memory": [folder / "no memory.npz"] * len(suite_opponents),
        "specialist": [
            CHAMPION if opponent.name == "plain" else folder / f"{opponent.name}.npz"
            for opponent in suite_opponents
        ],
    }
    write_references(folder, population.NAME, suite_opponents, lineups, games, workers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--steps", type=int, default=500_000, help="for each specialist")
    parser.add_argument("--games", type=int, default=SUITES[population.NAME].games)
    parser.add_argument("--workers", type=int, default=1)
    make_references(**vars(parser.parse_args()))
