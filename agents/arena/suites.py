"""The benchmark suites that play whole games. A released suite never changes.

`v0` is a ladder of built-in opponents. `habits-v0` and `opponents-v0` measure adaptation: each is a
list of opponents, with champion-v2 as the baseline. `positions.py` has the suite of positions.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ripple_env import Rules
from ripple_env.policies.protocol import Policy
from ripple_env.tasks import ADAPT

from ..policies import population, suite_opponents
from ..policies.champions import WEIGHTS_FOLDER
from ..policies.habit_player import CHAMPION, HabitPlayer
from ..policies.habits import HABITS
from ..storage.json_files import from_json
from .findings import Gains
from .totals import Panel

PLAIN = "the plain champion"  # as an opponent of `opponents-v0`


class Suite(NamedTuple):
    """What a suite fixes. Its luck correction is always `luck-v0`."""

    opponents: tuple[str, ...]
    rules: Rules
    games: int
    seed: int


SUITES = {
    "v0": Suite(("random", "greedy", "heuristic-v0", "champion-v0"), Rules(), 6000, 20261225),
    # The opponents of these two are in `OPPONENTS`.
    population.NAME: Suite((), ADAPT.rules, 1440, 20261230),
    suite_opponents.NAME: Suite((), ADAPT.rules, 480, 20270102),
}


class Opponent(NamedTuple):
    """One of a suite's opponents. One without a `group` counts towards no headline figure."""

    name: str
    policy: Policy
    description: str
    group: str | None
    family: str | None = None


def _opponents_with_habits() -> list[Opponent]:
    """Return the opponents of `habits-v0`."""
    opponents = []
    for group in ("seen", "unseen"):
        for name, habits in population.stored_members()[group].items():
            description = ", and ".join(HABITS[habit] for habit in habits) or "has no habit"
            opponents.append(
                Opponent(name, population.Member(habits, name=name), description, group)
            )
    return opponents


def varied_opponents(folder: Path = WEIGHTS_FOLDER) -> list[Opponent]:
    """Return the opponents of `opponents-v0`, whose files are in this folder."""
    opponents = []
    for member in suite_opponents.stored_opponents(folder):
        group = "familiar" if member.family == suite_opponents.FAMILIAR else "novel"
        policy = member.policy(folder)
        opponents.append(Opponent(member.name, policy, member.description, group, member.family))
    plain = Opponent(PLAIN, HabitPlayer(name=PLAIN), "shows what adapting costs", group=None)
    return [*opponents, plain]


OPPONENTS: dict[str, Callable[[], list[Opponent]]] = {
    population.NAME: _opponents_with_habits,
    suite_opponents.NAME: varied_opponents,
}


def panel_of(opponents: Sequence[Opponent]) -> Panel:
    """Return the opponents' names, with their groups and families."""
    groups: dict[str, list[str]] = {}
    families: dict[str, list[str]] = {}
    for opponent in opponents:
        if opponent.group is not None:
            groups.setdefault(opponent.group, []).append(opponent.name)
        if opponent.family is not None:
            families.setdefault(opponent.family, []).append(opponent.name)
    names = [opponent.name for opponent in opponents]
    return Panel(names, groups, families)


def references_file(suite: str) -> Path:
    """Return the shipped file with the reference policies' gains on a suite of opponents."""
    return WEIGHTS_FOLDER / f"references-{suite}.json"


class OpponentSuite(NamedTuple):
    """What a report needs to know about a suite of opponents."""

    opponents: list[Opponent]
    panel: Panel
    references: list[Gains]
    baseline: str = CHAMPION
    plain_opponent: str = PLAIN


def load_opponent_suite(suite: str) -> OpponentSuite:
    """Load the opponents and the reference gains of `habits-v0` or `opponents-v0`."""
    opponents = OPPONENTS[suite]()
    stored = json.loads(references_file(suite).read_bytes())
    references = [from_json(Gains, gains) for gains in stored]
    return OpponentSuite(opponents, panel_of(opponents), references)
