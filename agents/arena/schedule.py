"""Who plays whom, in which seats, on which deals."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ripple_env import Rules
from ripple_env.core.seeds import derive_seed
from ripple_env.core.types import Array

from .entrants import Entrant, load_entrant, with_distinct_labels

ANCHOR = "greedy"  # the policy whose rating is 0
# A network's rounding varies with its batch, so these never depend on the number of workers.
# Every table size divides them, so a chunk holds whole deals.
_CHUNK_GAMES, _SLOW_CHUNK_GAMES = 960, 120
_DEAL_SEEDS = 10**14  # short enough for a spreadsheet to keep every digit


@dataclass(frozen=True)
class Chunk:
    """Some games of one match, which are played as one job.

    Each deal is played once in each rotation of the seats. So game `g` is deal `g // players`, in
    rotation `g % players`.

    Attributes:
        sides: The entrants in the match.
        lineup: The side in each seat, before rotation.
        rules: The rules of every game.
        seed: The tournament's seed, which decides the deals.
        games: The numbers of this chunk's games within the match.
        luck: Whether to compute the luck correction.
        move_timeout: The seconds that one call of a user's policy may take.
        replays: How many of the match's first games have their actions saved.
        analyst: The version of the champion that analyses the moves, if any.
        journals: The start of the names of the files for text policies' decisions.
    """

    sides: tuple[Entrant, ...]
    lineup: tuple[int, ...]
    rules: Rules
    seed: int
    games: range
    luck: bool = True
    move_timeout: float | None = None
    replays: int = 0
    analyst: str | None = None
    journals: Path | None = None

    def journal_path(self, side: int) -> Path | None:
        """Return the file in which a side's decisions in this chunk are saved, if they are."""
        if self.journals is None:
            return None
        return Path(f"{self.journals}-side{side}-from{self.games.start}.npz")

    def seeds(self) -> Array:
        """Return the seed of each game's deal."""
        first = derive_seed(self.seed, "evaluation deals") % _DEAL_SEEDS
        return np.array([first + game // self.rules.players for game in self.games])

    def places(self) -> Array:
        """Return the index into `lineup` of each seat of each game, of shape (games, seats)."""
        players = self.rules.players
        places: Array = (np.arange(players) - np.array(self.games)[:, None]) % players
        if len(self.sides) > 2:  # who follows whom matters, so each deal has its own order
            for row, seed in enumerate(self.seeds().tolist()):
                order = np.random.default_rng(derive_seed(seed, "order")).permutation(players)
                places[row] = order[places[row]]
        return places


@dataclass(frozen=True)
class Schedule:
    """All the matches of a tournament.

    Attributes:
        entrants: The policies, then the opponents, and then the anchor if it had to be added.
        matches: The sides of each match, as indices into `entrants`.
        n_requested: How many matches the user asked for. Any later one only links the ratings to
            the anchor.
        template: A chunk with all the games of a match, and no sides.
        mixed: Whether all the policies share one table.
        suite: The name of the suite, if this is one.
        baseline: The index of the entrant over which the others' gains are measured.
    """

    entrants: list[Entrant]
    matches: list[tuple[int, ...]]
    n_requested: int
    template: Chunk
    mixed: bool
    suite: str | None
    baseline: int | None = None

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
        """Schedule each policy against each opponent, or with none, against each other."""
        entrants = [*policies, *opponents]
        policy_indices = range(len(policies))
        matches: list[tuple[int, ...]]
        if opponents:
            matches = list(itertools.product(policy_indices, range(len(policies), len(entrants))))
        else:
            matches = list(itertools.combinations(policy_indices, len(policies) if mixed else 2))
        n_requested = len(matches)
        if ANCHOR not in [entrant.version for entrant in entrants]:
            cheapest = min(entrants, key=lambda entrant: (entrant.is_slow, entrant.is_monitored))
            matches.append((entrants.index(cheapest), len(entrants)))
            entrants.append(load_entrant(ANCHOR))
        entrants = with_distinct_labels(entrants)
        return cls(entrants, matches, n_requested, template, mixed, suite, baseline)

    def order_of_play(self) -> list[int]:
        """Return the matches' numbers, in the order in which to play them.

        With a baseline they go one opponent at a time, so that an early stop still has some gains.
        """
        numbers = list(range(len(self.matches)))
        if self.baseline is not None:
            numbers.sort(key=lambda number: self.matches[number][1])
        return numbers

    def chunks(self, number: int, first_game: int) -> Iterator[Chunk]:
        """Yield the chunks of the match with this number, from `first_game` on."""
        sides = tuple(self.entrants[index] for index in self.matches[number])
        seats = range(self.template.rules.players)
        if self.mixed and number < self.n_requested:
            lineup = tuple(seat % len(sides) for seat in seats)
        else:  # the first side has one seat, and the second has all the others
            lineup = tuple(min(seat, 1) for seat in seats)
        size = _SLOW_CHUNK_GAMES if any(side.is_slow for side in sides) else _CHUNK_GAMES
        journals = self.template.journals and self.template.journals / f"match{number}"
        match = replace(self.template, sides=sides, lineup=lineup, journals=journals)
        for start in match.games[first_game::size]:
            yield replace(match, games=match.games[start:][:size])

    def setup(self) -> dict[str, Any]:
        """Return everything that the results depend on, as a resumable folder records it."""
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
