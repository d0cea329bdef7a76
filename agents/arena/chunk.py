"""A chunk of a match: which games it is, and what comes of playing them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from ripple_env import Rules
from ripple_env.core.seeds import derive_seed
from ripple_env.core.types import Array

from . import tally
from .entrants import Entrant
from .findings import Failure, WorstMove

_DEAL_SEEDS = 10**14  # short enough for a spreadsheet to keep every digit


@dataclass(frozen=True)
class Chunk:
    """Some games between `sides`. Game `g` is deal `g // players`, in rotation `g % players`."""

    sides: tuple[Entrant, ...]
    lineup: tuple[int, ...]  # the side in each seat, before rotation
    rules: Rules
    seed: int
    games: range
    luck: bool = True
    move_timeout: float | None = None
    replays: int = 0  # games of the match whose actions are kept
    analyst: str | None = None  # the version that analyses the moves
    journals: Path | None = None  # the start of the names of the files for text policies' decisions

    def journal_of(self, side: int) -> Path | None:
        return self.journals and Path(f"{self.journals}-side{side}-from{self.games.start}.npz")

    def seeds(self) -> Array:
        first = derive_seed(self.seed, "evaluation deals") % _DEAL_SEEDS
        return np.array([first + game // self.rules.players for game in self.games])

    def places(self) -> Array:
        """(games, seats): the place in the lineup that each seat holds."""
        players = self.rules.players
        places: Array = (np.arange(players) - np.array(self.games)[:, None]) % players
        if len(self.sides) > 2:  # who follows whom matters, so each deal has its own order
            for row, seed in enumerate(self.seeds().tolist()):
                order = np.random.default_rng(derive_seed(seed, "order")).permutation(players)
                places[row] = order[places[row]]
        return places


@dataclass(frozen=True)
class FailedMove:
    """A policy failed at move `move` (from 1) of `Game(rules, seed)`, after `actions` if known."""

    side: int
    seed: int
    seat: int
    move: int
    cause: str
    actions: list[int] | None = None
    traceback: str | None = None
    details: str | None = None

    def as_failure(self, labels: Sequence[str]) -> Failure:
        others, details = list(labels), asdict(self)
        return Failure(others.pop(details.pop("side")), others, **details)


@dataclass(frozen=True)
class Played:
    sides: Array  # (games, seats)
    counts: Array  # (games, seats, COUNTERS)
    histograms: Array  # (sides, SCORES)
    seconds: Array  # (sides,)
    actions: dict[int, bytes] = field(default_factory=dict)  # by row
    worst: list[WorstMove] = field(default_factory=list)  # of each side

    def by_side(self) -> Array:
        """(games, sides, COUNTERS): each side's mean over the seats that it holds."""
        means = [
            (self.counts * (self.sides == side)[..., None]).sum(axis=1)
            / (self.sides[0] == side).sum()
            for side in range(len(self.seconds))
        ]
        return np.stack(means, axis=1)

    def beats(self) -> Array:
        """(games, sides, sides): did the one have a lower total than the other? A tie is half."""
        scores = self.counts[..., tally.SCORE]
        beats = (1 + np.sign(scores[:, None] - scores[..., None])) / 2
        seated = self.sides[..., None] == np.arange(len(self.seconds))
        weights = seated / seated.sum(axis=1, keepdims=True)
        by_side: Array = np.einsum("gsa,gst,gtb->gab", weights, beats, weights)
        return by_side
