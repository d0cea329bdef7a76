"""Analyse a tournament's games as they are played, and confirm its worst moves by rollouts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ripple_env import Rules
from ripple_env.core.types import Array
from ripple_env.engine.state import PHASE
from ripple_env.game.array import GameArray
from ripple_env.game.game import ONLY_ROW

from ..analysis.analyst import Analyst, Values, scored_margins
from ..analysis.gambles import classify_losses
from ..analysis.mistakes import (
    DECISIONS,
    FOR_THE_WIN,
    MIN_MISTAKE_POINTS,
    MISTAKE_KINDS,
    classify_mistakes,
)
from ..analysis.precision import roll_out_loss
from ..analysis.review import game_before
from .findings import WorstMove

_WORST_MOVES = 5  # shown for each policy
_CANDIDATES = 8  # collected for each policy, since rollouts may clear some
# The sizes of the batches of rollouts. A blunder shows in the first, and a finer loss needs both.
_CONFIRMATION_BATCHES = (64, 448)


class Mistake(NamedTuple):
    """The costliest move of one side in one game."""

    loss: float
    row: int
    move: int  # from 1
    phase: int
    better: int


class Audit:
    """Adds up each seat's luck and losses in the games of a chunk, in points of margin.

    `luck` has shape (games, seats). `lost` adds an axis for the kind of decision, and `mistakes`
    one for the kind of mistake.
    """

    def __init__(self, analyst: Analyst, games: GameArray, sides: Array) -> None:
        self._analyst, self._games, self._sides = analyst, games, sides
        self.lost = np.zeros((*sides.shape, len(DECISIONS)))
        self.mistakes = np.zeros((*sides.shape, len(MISTAKE_KINDS)))
        self.luck = np.zeros(sides.shape)
        self._expected = np.full(sides.shape, np.nan)  # after a move whose luck is still to come
        self._worst = np.zeros((len(games), sides.max() + 1, len(Mistake._fields)))

    def before_moves(self, rows: Array, actions: Array) -> None:
        """Evaluate the moves that are about to be played, and count what they lose."""
        games, index = self._games, np.arange(len(rows))
        values, choices, exact = self._analyst.evaluate_positions(games, rows)
        self._add_luck(rows, values)
        # A move that shows no card and is the champion's own has neither luck nor loss.
        by_chance = exact | games.chances(rows, actions).any(axis=1)
        differs = np.flatnonzero(actions != choices)
        needed = np.union1d(index[by_chance], differs)
        # One batch holds the moves that were played, and then the analyst's where those differ.
        move_values = np.array(
            self._analyst.evaluate_moves(
                games, rows[np.r_[needed, differs]], np.r_[actions[needed], choices[differs]]
            )
        )
        played = np.zeros((len(move_values), *values.shape))
        played[:, needed] = move_values[:, : len(needed)]
        self._expected[rows[by_chance]] = Values(*played).margins[by_chance]
        if len(differs):
            gaps = Values(*(move_values[:, len(needed) :] - played[:, differs]))
            self._count_losses(rows[differs], gaps, actions[differs], choices[differs])

    def after_rounds(self, rows: Array) -> None:
        """Count the luck of the scoring, in games whose round has just ended."""
        self._add_luck(rows, scored_margins(self._games, rows))

    def worst_mistakes(self, side: int, rows: Array) -> list[Mistake]:
        """Return a side's costliest moves in these games, at most one from each game."""
        mistakes = [
            Mistake(loss, *map(int, rest)) for loss, *rest in self._worst[rows, side].tolist()
        ]
        mistakes = [mistake for mistake in mistakes if mistake.loss >= MIN_MISTAKE_POINTS]
        return sorted(mistakes, key=lambda mistake: -mistake.loss)[:_CANDIDATES]

    def _add_luck(self, rows: Array, values: Array) -> None:
        """Count as luck the gap between these values, and those expected before the card showed."""
        self.luck[rows] += np.nan_to_num(values - self._expected[rows])
        self._expected[rows] = np.nan

    def _count_losses(self, rows: Array, gaps: Values, played: Array, better: Array) -> None:
        """Add the losses of moves that differ from the analyst's, which is better by `gaps`."""
        seats = self._games.movers[rows]
        movers, sides = (np.arange(len(rows)), seats), self._sides[rows, seats]
        losses, win_chance_gains = gaps.margins[movers], -gaps.wins[movers]
        kinds = classify_losses(
            self._analyst, self._games, rows, played, better, losses, win_chance_gains
        )
        phases = self._games.observe("cards", rows)["observation"][:, PHASE]
        self.lost[rows, seats, phases] += losses
        self.mistakes[rows, seats, kinds] += losses
        is_new_worst = (losses > self._worst[rows, sides, 0]) & (
            kinds != MISTAKE_KINDS.index(FOR_THE_WIN)
        )
        mistakes = np.c_[losses, rows, self._games.moves_played(rows) + 1, phases, better]
        self._worst[rows[is_new_worst], sides[is_new_worst]] = mistakes[is_new_worst]


def costliest_moves(moves: Iterable[WorstMove]) -> list[WorstMove]:
    """Return the few costliest moves of each policy, costliest first."""
    counts: Counter[str] = Counter()
    costliest = []
    for move in sorted(moves, key=lambda move: -move.loss):
        counts[move.policy] += 1
        if counts[move.policy] <= _CANDIDATES:
            costliest.append(move)
    return costliest


def confirm_worst_moves(
    analyst: Analyst, moves: Iterable[WorstMove], rules: Rules
) -> list[WorstMove]:
    """Return each policy's costliest moves that rollouts find costly too, costliest first."""
    counts: Counter[str] = Counter()
    confirmed = []
    for move in costliest_moves(moves):
        if counts[move.policy] == _WORST_MOVES:
            continue
        checked = _check_by_rollouts(analyst, move, rules)
        if checked is not None:
            counts[move.policy] += 1
            confirmed.append(checked)
    return confirmed


def _check_by_rollouts(analyst: Analyst, move: WorstMove, rules: Rules) -> WorstMove | None:
    """Return the move with its loss in rollouts and its kind of mistake, or None if it is sound."""
    position = game_before(move.replay(rules), move.move - 1)._as_array()
    played = move.actions[move.move - 1]
    rollouts = roll_out_loss(analyst, position, played, move.better, _CONFIRMATION_BATCHES)
    if not rollouts.is_confirmed:
        return None
    kind = classify_mistakes(position, ONLY_ROW, np.array([played]), np.array([move.better]))[0]
    return replace(move, mistake=MISTAKE_KINDS[kind], loss_in_rollouts=list(rollouts.loss))
