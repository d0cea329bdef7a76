"""The suites that measure adaptation. Each is a list of opponents, with champion-v2 as baseline."""

from typing import NamedTuple

from ripple_env.policies.protocol import Policy

from ..policies import population
from ..policies.habits import HABITS
from .gains import Panel

PLAIN = "the plain champion"  # as an opponent of `opponents-v0`


class Opponent(NamedTuple):
    """One of a suite's opponents. One without a `group` counts towards no headline figure."""

    name: str
    policy: Policy
    description: str
    group: str | None
    family: str | None = None


def _opponents_with_habits() -> list[Opponent]:
    opponents = []
    for group in ("seen", "unseen"):
        for name, habits in population.frozen()[group].items():
            description = ", and ".join(HABITS[habit] for habit in habits) or "has no habit"
            opponents.append(
                Opponent(name, population.Member(habits, name=name), description, group)
            )
    return opponents


OPPONENTS = {population.NAME: _opponents_with_habits}


def panel_of(suite: str) -> Panel:
    """Return the names of a suite's opponents, with their groups and families."""
    opponents = OPPONENTS[suite]()
    groups: dict[str, list[str]] = {}
    families: dict[str, list[str]] = {}
    for opponent in opponents:
        if opponent.group is not None:
            groups.setdefault(opponent.group, []).append(opponent.name)
        if opponent.family is not None:
            families.setdefault(opponent.family, []).append(opponent.name)
    names = [opponent.name for opponent in opponents]
    return Panel(names, groups, families, is_sample=bool(families))
