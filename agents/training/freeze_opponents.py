"""Choose the members of `opponents-v0`: `python -m ripple_agents.training.freeze_opponents DIR`.

Each family draws candidates until it has enough. A candidate is accepted if the champion's lead
over it, and the gain of a specialist that is trained against it, lie in set ranges. Those figures
come from other deals than the suite's, and no adaptive agent has any part in the choice.

The files in DIR whose names contain "opponents-v0" are shipped. The same command resumes.
"""

import argparse
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from ripple_env.core.files import write_atomically
from ripple_env.core.seeds import derive_seed
from ripple_env.policies.pool import Spec
from ripple_env.tasks import ADAPT

from ..arena import suites
from ..arena.match import corrected_margin, quick_pairing
from ..arena.suites import SUITES
from ..policies import adaptive, population
from ..policies.habit_player import CHAMPION
from ..policies.heuristic import ANY_BLOCKS, Weights
from ..policies.move_features import MOVE_FEATURES
from ..policies.neural import NeuralPolicy
from ..policies.random_habits import draw_member
from ..policies.suite_opponents import FAMILIAR, NAME, RandomNetworkBias, StoredOpponent
from .best_responses import best_response, write_references
from .ppo import RipplePPO

_SELECTION_SEED = 4100
_NOTABLE_WEIGHT = 1.2  # points; a description lists the weights above this
# The specialists' hyperparameters. Against opponents with little to exploit, the defaults are too
# noisy.
_SPECIALIST = {"games": 512, "rollout": 8192, "batch_size": 1024, "epochs": 1, "gae_lambda": 0.8}

Candidate = tuple[str, dict[str, Any]]  # a description, and the settings


class Selection(NamedTuple):
    """How the members are chosen. Leads and gains are in points a round."""

    familiar: int = 20  # members
    per_novel_family: int = 8
    games: int = 200  # for each figure of a candidate
    steps: int = 500_000  # of each specialist
    leads: tuple[float, float] = (5, 30)
    # An opponent with nothing to exploit measures nothing, and one with too much would dominate its
    # group's figure. The familiar group is the smaller, so its limit is lower.
    familiar_gains: tuple[float, float] = (1.5, 9)
    novel_gains: tuple[float, float] = (1.5, 14)


def _mean_margin(policy: Spec, opponent: Spec, games: int) -> float:
    """Return a policy's luck-corrected margin against an opponent, on the selection's deals."""
    return corrected_margin(quick_pairing(policy, opponent, ADAPT.rules, games, _SELECTION_SEED))[0]


def _generated_habits(seed: int, folder: Path) -> Candidate:
    """Draw a candidate from the population `random-habits-v0`."""
    *weights, carelessness = draw_member(seed).tolist()
    parts = [
        f"{feature} ({weight:+.1f})"
        for feature, weight in zip(MOVE_FEATURES, weights, strict=True)
        if abs(weight) > _NOTABLE_WEIGHT
    ]
    if carelessness:
        parts.append("quirks and carelessness")
    return "; ".join(parts), {"seed": seed}


def _rule_based(seed: int, folder: Path) -> Candidate:
    """Draw a candidate that is `heuristic` with randomly changed weights."""
    generator = np.random.default_rng(seed)
    varied = Weights(*(np.array(ANY_BLOCKS) * generator.lognormal(0, 0.2, len(ANY_BLOCKS))))
    varied = varied._replace(
        half_odds=min(varied.half_odds, 0.9),
        mismatch_odds=min(varied.mismatch_odds, 0.9),
        gift=generator.uniform(-4, 12),
        going_out=generator.uniform(-4, 10),
        pile_bias=generator.normal(0, 2),
    )
    description = (
        f"heuristic with other weights: {varied.gift:+.0f} against giving you a card, "
        f"{varied.going_out:+.0f} for going out, {varied.pile_bias:+.1f} against piles"
    )
    return description, {"weights": np.round(varied, 2).tolist()}


def _random_network(seed: int, folder: Path) -> Candidate:
    """Draw a candidate that is the champion, biased by an untrained network.

    The bias is scaled up until the plain champion leads by a randomly drawn number of points.
    """
    target_lead, scale = np.random.default_rng(seed).uniform(8, 20), 0.5
    while _mean_margin(CHAMPION, RandomNetworkBias(seed, scale), games=24) < target_lead:
        scale = round(scale * 1.25, 2)
    return "the champion, biased by an untrained network", {"seed": seed, "scale": scale}


def _two_habits(seed: int) -> tuple[list[str], dict[str, Any]]:
    """Draw two of the single habits that `habits-v0` tests, each at its strength there."""
    members = population.stored_members()["seen"] | population.stored_members()["unseen"]
    single = [name for name, habits in members.items() if len(habits) == 1]
    first, second = np.random.default_rng(seed).choice(single, 2, replace=False).tolist()
    return [first, second], {"first": members[first], "second": members[second]}


def _score_dependent(seed: int, folder: Path) -> Candidate:
    """Draw a candidate that has one habit while it is behind, and another otherwise."""
    (first, second), settings = _two_habits(seed)
    return f"{first} while its grid is behind yours, and otherwise {second}", settings


def _mid_match_change(seed: int, folder: Path) -> Candidate:
    """Draw a candidate that changes its habit after three to six rounds."""
    (first, second), settings = _two_habits(seed)
    rounds = 3 + seed % 4
    return f"{first} for {rounds} rounds, and then {second}", settings | {"rounds": rounds}


def _part_trained(seed: int, folder: Path) -> Candidate:
    """Draw a candidate that is a small network after a short run of PPO."""
    keywords: dict[str, Any] = {"steps": 1000 * (18 + seed % 28), "seed": seed, "width": 16}
    path = folder / f"part-trained-{seed}.npz"
    if not path.exists():
        policy = RipplePPO(**keywords).learn(keywords["steps"]).snapshot()
        assert isinstance(policy, NeuralPolicy)
        policy.save(path, [ADAPT.rules], keywords, np.float16)
    return f"a small network after {keywords['steps']:,} steps of PPO", {"path": path.name}


_CANDIDATES: dict[str, Callable[[int, Path], Candidate]] = {
    FAMILIAR: _generated_habits,
    "rule-based": _rule_based,
    "random network": _random_network,
    "score-dependent": _score_dependent,
    "mid-match change": _mid_match_change,
    "part-trained": _part_trained,
}


def _choose_family(family: str, folder: Path, selection: Selection) -> dict[Path, StoredOpponent]:
    """Draw candidates until a family is full. Return its members, by their specialists' files."""
    is_familiar = family == FAMILIAR
    n_members = selection.familiar if is_familiar else selection.per_novel_family
    min_gain, max_gain = selection.familiar_gains if is_familiar else selection.novel_gains
    members: dict[Path, StoredOpponent] = {}
    for number in itertools.count():
        if len(members) == n_members:
            break
        seed = derive_seed(_SELECTION_SEED, family, number) % 2**32
        name = f"{family} {len(members) + 1}"
        candidate = StoredOpponent(name, family, *_CANDIDATES[family](seed, folder))
        if any(member.settings == candidate.settings for member in members.values()):
            continue
        opponent, specialist = candidate.policy(folder), folder / f"{family}-{number}.npz"
        lead = _mean_margin(CHAMPION, opponent, selection.games)
        verdict = f"lead {lead:.1f}"
        if selection.leads[0] <= lead <= selection.leads[1]:
            best_response(opponent, selection.steps, specialist, **_SPECIALIST)
            gain = _mean_margin(specialist, opponent, selection.games) - lead
            verdict += f", gain {gain:.1f}"
            if min_gain <= gain <= max_gain:
                members[specialist] = candidate
                verdict += ", kept"
        print(f"{family}, candidate {number}: {verdict}", flush=True)
    return members


def _with_shipped_file(member: StoredOpponent, folder: Path) -> StoredOpponent:
    """Copy a part-trained network to the name under which it ships."""
    if "path" not in member.settings:
        return member
    name = f"{NAME}-{member.name.replace(' ', '-')}.npz"
    write_atomically(folder / name, (folder / member.settings["path"]).read_bytes())
    return member._replace(settings={"path": name})


def make_suite(folder: Path, selection: Selection, games: int, workers: int) -> None:
    """Choose every family's members, and write the suite's file and its references' gains."""
    folder.mkdir(parents=True, exist_ok=True)
    families = joblib.Parallel(workers)(
        joblib.delayed(_choose_family)(family, folder, selection) for family in _CANDIDATES
    )
    specialists = [path for family in families for path in family]
    members = [
        _with_shipped_file(member, folder) for family in families for member in family.values()
    ]
    rows = ",\n".join(json.dumps(member._asdict()) for member in members)
    write_atomically(folder / f"{NAME}.json", f"[\n{rows}\n]\n")

    opponents = suites.varied_opponents(folder)
    lineups: dict[str, list[Spec]] = {
        adaptive.NAME: [adaptive.NAME] * len(opponents),
        "specialist": [*specialists, CHAMPION],  # the last opponent is the plain champion
    }
    write_references(folder, NAME, opponents, lineups, games, workers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    make_suite(options.folder, Selection(), SUITES[NAME].games, options.workers)
