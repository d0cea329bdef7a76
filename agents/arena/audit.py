"""The analysis of a chunk's games as they are played: each move's loss, and each card's luck."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ripple_env.core.types import Array
from ripple_env.engine.state import PHASE
from ripple_env.game.array import GameArray

from ..analysis.analyst import Analyst, Values, scored_margins
from ..analysis.gambles import classify_losses
from ..analysis.mistakes import DECISIONS, FOR_THE_WIN, MIN_MISTAKE_POINTS, MISTAKE_KINDS
from .findings import WorstMove

CANDIDATES = 8  # for each policy's worst moves, since rollouts may clear some


class Mistake(NamedTuple):
    """The costliest move of one side in one game."""

    loss: float
    row: int
    move: int  # from 1
    phase: int
    better: int


class Audit:
    """In points of margin: `luck` (games, seats), and `lost` and `mistakes` by kind too."""

    def __init__(self, analyst: Analyst, games: GameArray, sides: Array) -> None:
        self._analyst, self._games, self._sides = analyst, games, sides
        self.lost = np.zeros((*sides.shape, len(DECISIONS)))
        self.mistakes = np.zeros((*sides.shape, len(MISTAKE_KINDS)))
        self.luck = np.zeros(sides.shape)
        self._expected = np.full(sides.shape, np.nan)  # after a move whose luck is still to come
        self._worst = np.zeros((len(games), sides.max() + 1, len(Mistake._fields)))

    def before(self, rows: Array, actions: Array) -> None:
        """Judge the moves that are about to be played."""
        games, index = self._games, np.arange(len(rows))
        values, choices, exact = self._analyst.evaluate_positions(games, rows)
        self._settle(rows, values)
        # A move that shows no card and is the champion's own has neither luck nor loss.
        by_chance = exact | games.chances(rows, actions).any(axis=1)
        differs = np.flatnonzero(actions != choices)
        needed = np.union1d(index[by_chance], differs)
        judged = np.array(
            self._analyst.evaluate_moves(
                games, rows[np.r_[needed, differs]], np.r_[actions[needed], choices[differs]]
            )
        )
        played = np.zeros((len(judged), *values.shape))
        played[:, needed] = judged[:, : len(needed)]
        self._expected[rows[by_chance]] = Values(*played).margins[by_chance]
        if len(differs):
            gaps = Values(*(judged[:, len(needed) :] - played[:, differs]))
            self._count_losses(rows[differs], gaps, actions[differs], choices[differs])

    def after(self, scored: Array) -> None:
        """Take the scores of the rounds that have just ended."""
        self._settle(scored, scored_margins(self._games, scored))

    def worst(self, side: int, rows: Array) -> list[Mistake]:
        """A side's costliest moves in these games, at most one a game."""
        mistakes = [
            Mistake(loss, *map(int, rest)) for loss, *rest in self._worst[rows, side].tolist()
        ]
        mistakes = [mistake for mistake in mistakes if mistake.loss >= MIN_MISTAKE_POINTS]
        return sorted(mistakes, key=lambda mistake: -mistake.loss)[:CANDIDATES]

    def _settle(self, rows: Array, values: Array) -> None:
        self.luck[rows] += np.nan_to_num(values - self._expected[rows])
        self._expected[rows] = np.nan

    def _count_losses(self, rows: Array, gaps: Values, played: Array, better: Array) -> None:
        seats = self._games.movers[rows]
        own, sides = (np.arange(len(rows)), seats), self._sides[rows, seats]
        losses, gains = gaps.margins[own], -gaps.wins[own]
        kinds = classify_losses(self._analyst, self._games, rows, played, better, losses, gains)
        phases = self._games.observe("cards", rows)["observation"][:, PHASE]
        self.lost[rows, seats, phases] += losses
        self.mistakes[rows, seats, kinds] += losses
        worse = (losses > self._worst[rows, sides, 0]) & (kinds != MISTAKE_KINDS.index(FOR_THE_WIN))
        mistakes = np.c_[losses, rows, self._games.moves_played(rows) + 1, phases, better]
        self._worst[rows[worse], sides[worse]] = mistakes[worse]


def costliest(moves: Iterable[WorstMove]) -> list[WorstMove]:
    """The few costliest moves of each policy, costliest first."""
    counts: Counter[str] = Counter()
    kept = []
    for move in sorted(moves, key=lambda move: -move.loss):
        counts[move.policy] += 1
        if counts[move.policy] <= CANDIDATES:
            kept.append(move)
    return kept
