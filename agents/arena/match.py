"""Playing one chunk of a match. A chunk's result depends on nothing but the `Chunk`."""

from contextlib import closing

import numpy as np

from ripple_env.core.types import Array
from ripple_env.game.array import GameArray
from ripple_env.policies.protocol import Policy

from ..analysis.analyst import get_analyst
from ..analysis.mistakes import DECISIONS
from ..jobs.job import STATUS_SIZE
from ..luck import Luck
from . import tally
from .audit import Audit, costliest
from .chunk import Chunk, FailedMove, Played
from .findings import WorstMove
from .journal import Journal, Journalled
from .movelog import MoveLog
from .referee import JobAborted, JobReferee, RefereedJob


class ChunkJob(RefereedJob):
    def __init__(self, chunk: Chunk) -> None:
        self.chunk, self.move_timeout = chunk, chunk.move_timeout

    def run(self, status: Array) -> Played | FailedMove:
        return play(self.chunk, status)


def play(chunk: Chunk, status: Array | None = None) -> Played | FailedMove:
    try:
        return _Match(chunk, np.zeros(STATUS_SIZE, np.int64) if status is None else status).play()
    except JobAborted as failure:
        return failure.fault


class _Match:
    def __init__(self, chunk: Chunk, status: Array) -> None:
        self._chunk, self._seeds, self._places = chunk, chunk.seeds(), chunk.places()
        self._sides = np.array(chunk.lineup)[self._places]
        self._games = GameArray.dealt([chunk.rules], self._seeds)
        self._referee = JobReferee(
            chunk.sides, self._games, self._sides, status, chunk.move_timeout, self._actions_of
        )
        self._counts = np.zeros((*self._sides.shape, tally.COUNTERS))
        self._histograms = np.zeros((len(chunk.sides), tally.SCORES), np.int64)
        self._luck = np.zeros(self._sides.shape)
        self._log: MoveLog | None = None
        self._audit = None
        if chunk.analyst:
            self._audit = Audit(get_analyst(chunk.analyst), self._games, self._sides)
        self._worst: list[WorstMove] = []
        self._journals = {
            side: Journal(chunk.journal_of(side))
            for side, entrant in enumerate(chunk.sides)
            if entrant.is_text
        }

    def play(self) -> Played:
        chunk, games = self._chunk, self._games
        kept: dict[int, bytes] = {}
        policies, chosen = self._instances()
        to_keep = max(chunk.replays - chunk.games.start, 0)
        # A user's policy may fail in any game, and its earlier moves are then reported.
        to_log = (
            len(games) if chunk.analyst or any(side.foreign for side in chunk.sides) else to_keep
        )
        together = all(side.batched for side in chunk.sides)
        for group in [games.all_rows] if together else games.all_rows[:, None]:
            with closing(MoveLog(range(group[0], min(group[-1] + 1, to_log)))) as self._log:
                self._referee.seating.start(games, group, policies, chosen[group])
                rows = group
                while len(rows := rows[games.running[rows]]):
                    moving = self._next_to_move(rows)
                    self._move(moving, self._actions(moving))
                kept |= {row: self._log.actions_of(row) for row in group[group < to_keep].tolist()}
                self._keep_worst(group, self._log)

        counts = self._counts
        counts[..., tally.GAMES] = 1
        counts[..., tally.WINS] = games.win_shares(games.all_rows)
        counts[..., tally.CORRECTED_SCORE] = counts[..., tally.SCORE] + self._luck
        if self._audit is not None:
            # A point that one seat saves moves its margin against the rest by more than a point.
            saved = self._audit.luck * (games.seats - 1) / games.seats
            counts[..., tally.ANALYSED_SCORE] = counts[..., tally.SCORE] + saved
            counts[..., tally.LOST] = self._audit.lost
            counts[..., tally.LOST_BY_MISTAKE] = self._audit.mistakes
        for side, journal in self._journals.items():  # only their sums are used
            counts[0, self._sides[0] == side, tally.CALLS] = journal.calls
            counts[0, self._sides[0] == side, tally.FALLBACKS] = journal.fallbacks
        figures = self._sides, counts, self._histograms, self._referee.seconds
        return Played(*figures, kept, self._worst)

    def _next_to_move(self, rows: Array) -> Array:
        """A text policy waits until it can be asked about all the games in one call."""
        if not self._journals:
            return rows
        to_move = self._sides[rows, self._games.movers[rows]]
        others: Array = rows[~np.isin(to_move, list(self._journals))]
        return others if len(others) else rows

    def _actions(self, rows: Array) -> Array:
        try:
            return self._referee.actions(rows)
        finally:
            for journal in self._journals.values():
                journal.save()

    def _actions_of(self, row: int) -> list[int]:
        return list(self._log.actions_of(row)) if self._log else []

    def _keep_worst(self, rows: Array, log: MoveLog) -> None:
        if self._audit is None:
            return
        labels = [entrant.label for entrant in self._chunk.sides]
        for side, label in enumerate(labels):
            for loss, row, move, phase, better in self._audit.worst(side, rows):
                seed, players = int(self._seeds[row]), [labels[side] for side in self._sides[row]]
                actions = list(log.actions_of(row))
                self._worst.append(
                    WorstMove(label, loss, DECISIONS[phase], move, better, seed, players, actions)
                )
        self._worst = costliest(self._worst)

    def _instances(self) -> tuple[list[Policy], Array]:
        """The policies that play, and which of them holds each seat of each game.

        One that may be stateful gets an instance for each place in each rotation. So no instance
        sees two seats' cards, or meets a deal twice.
        """
        chunk, numbers = self._chunk, {}
        policies: list[Policy] = []
        chosen = np.empty(self._sides.shape, np.int64)
        for (row, seat), side in np.ndenumerate(self._sides):
            entrant, rotation = chunk.sides[side], chunk.games[row] % chunk.rules.players
            key = (side, rotation, self._places[row, seat]) if entrant.needs_instances else side
            if key not in numbers:
                numbers[key] = len(policies)
                made = self._referee.make(row, seat)
                policies.append(Journalled(made, self._journals[side]) if entrant.is_text else made)
            chosen[row, seat] = numbers[key]
        return policies, chosen

    def _move(self, rows: Array, actions: Array) -> None:
        games = self._games
        assert self._log is not None
        self._log.add(rows, actions)
        self._referee.seating.note(games, rows, actions)
        games.run(tally.count_moves, rows, actions, self._counts)
        if self._audit is not None:
            self._audit.before(rows, actions)
        if self._chunk.luck:
            result, saved = Luck().step(games, rows, actions)
            self._luck[rows] += saved
        else:
            result = games.step(rows, actions)
        if len(scored := rows[result.round_over]):
            games.run(tally.count_rounds, scored, self._sides, self._counts, self._histograms)
            if self._audit is not None:
                self._audit.after(scored)
            early = scored[self._counts[scored, 0, tally.ROUNDS] <= len(tally.AFTER_ROUND)]
            counts = self._counts[early]
            counters = np.take(tally.AFTER_ROUND, counts[:, 0, tally.ROUNDS].astype(int) - 1)
            self._counts[early, :, counters] = counts[..., tally.SCORE] + self._luck[early]
