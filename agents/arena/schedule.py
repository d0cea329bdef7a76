"""Who plays whom, over which games."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from ripple_env import Rules, text
from ripple_env.tasks import ADAPT

from ..policies import population, suite_opponents
from ..storage.folder import ResumableFolder
from ..storage.provenance import software_versions
from .chunk import Chunk
from .entrants import Entrant, enter, with_distinct_labels

ANCHOR = "greedy"
# A network's rounding varies with its batch, so these never depend on the number of workers.
# Every table size divides them, so a chunk holds whole deals.
_CHUNK, _SLOW_CHUNK = 960, 120


class Suite(NamedTuple):
    """A released suite never changes. Its value function is luck-v0."""

    opponents: tuple[str, ...]
    rules: Rules
    games: int
    seed: int


SUITES = {
    "v0": Suite(("random", "greedy", "heuristic-v0", "champion-v0"), Rules(), 6000, 20261225),
    # `habit_suite` has the opponents of these two.
    population.NAME: Suite((), ADAPT.rules, 1440, 20261230),
    suite_opponents.NAME: Suite((), ADAPT.rules, 480, 20270102),
}


@dataclass(frozen=True)
class Schedule:
    entrants: list[Entrant]
    matches: list[tuple[int, ...]]  # as entrants' numbers
    asked_for: int  # any match after these only ties the ratings to the anchor
    template: Chunk  # all the games of a match, with no sides
    mixed: bool
    suite: str | None
    baseline: int | None = None  # the entrant over which the other policies' gains are measured

    @classmethod
    def of(
        cls,
        policies: Sequence[Entrant],
        opponents: Sequence[Entrant],
        template: Chunk,
        mixed: bool,
        suite: str | None,
        baseline: int | None = None,
    ) -> Self:
        """Each policy plays each opponent. With no opponents, the policies play each other."""
        entrants, given = [*policies, *opponents], range(len(policies))
        matches: list[tuple[int, ...]] = list(
            itertools.product(given, range(len(policies), len(entrants)))
            if opponents
            else itertools.combinations(given, len(policies) if mixed else 2)
        )
        asked_for = len(matches)
        if ANCHOR not in [entrant.version for entrant in entrants]:
            cheapest = min(entrants, key=lambda entrant: (entrant.slow, entrant.foreign))
            matches.append((entrants.index(cheapest), len(entrants)))
            entrants.append(enter(ANCHOR))
        entrants = with_distinct_labels(entrants)
        return cls(entrants, matches, asked_for, template, mixed, suite, baseline)

    def order_of_play(self) -> list[int]:
        """The matches' numbers. Gains go an opponent at a time, so that an early stop has some."""
        numbers = list(range(len(self.matches)))
        if self.baseline is not None:
            numbers.sort(key=lambda number: self.matches[number][1])
        return numbers

    def chunks(self, number: int, first_game: int) -> Iterator[Chunk]:
        """The chunks of one match, from this game on."""
        sides = tuple(self.entrants[entrant] for entrant in self.matches[number])
        taking_turns = self.mixed and number < self.asked_for
        seats = range(self.template.rules.players)
        lineup = tuple(seat % len(sides) if taking_turns else min(seat, 1) for seat in seats)
        size, games = (
            _SLOW_CHUNK if any(side.slow for side in sides) else _CHUNK,
            self.template.games,
        )
        journals = self.template.journals and self.template.journals / f"match{number}"
        template = replace(self.template, journals=journals)
        for start in games[first_game::size]:
            yield replace(template, sides=sides, lineup=lineup, games=games[start:][:size])

    def setup(self) -> dict[str, Any]:
        """All that the figures depend on."""
        template = self.template
        return {
            "policies": [entrant.label for entrant in self.entrants],
            "hashes": {entrant.label: entrant.sha256 for entrant in self.entrants},
            "matches": self.matches,
            "rules": asdict(template.rules),
            "seed": template.seed,
            "games": len(template.games),
            "mixed": self.mixed,
            "suite": self.suite,
            "luck": template.luck,
            "analyse": template.analyst is not None,
            **({"analyst": template.analyst} if template.analyst else {}),
            "copied": [entrant.label for entrant in self.entrants if entrant.needs_instances],
        }


def library_versions(entrants: Sequence[Entrant]) -> dict[str, str]:
    """The versions of Ripple, of its libraries, and of those that the policies import."""
    used = software_versions("numpy", "numba", "scipy")
    for entrant in entrants:
        used |= entrant.sources.versions
    return used


def versions_of(entrants: Sequence[Entrant], kept: ResumableFolder | None) -> dict[str, str]:
    """The versions that results record: those of the libraries, and of any prompt."""
    used = library_versions(entrants)
    if any(entrant.is_text for entrant in entrants):
        used["prompt"] = kept.setup["prompt"] if kept else text.VERSION
    return used
