"""The suites that measure adaptation. Each is a list of opponents, with champion-v2 as baseline."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ripple_env.policies.protocol import Policy

from ..policies import population, suite_opponents
from ..policies.champions import WEIGHTS
from ..policies.habit_player import HabitPlayer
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


def varied_opponents(folder: Path = WEIGHTS) -> list[Opponent]:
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
