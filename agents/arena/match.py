"""Play the games of a match. A chunk's result depends on nothing but the `Chunk`."""

import tempfile
from contextlib import closing

import numpy as np

from ripple_env import Rules
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray
from ripple_env.policies.pool import Spec
from ripple_env.policies.protocol import Policy

from ..analysis.analyst import get_analyst
from ..analysis.mistakes import DECISIONS
from ..jobs.job import STATUS_SIZE
from ..luck import Luck
from ..policies.journal import Journal, JournalledPolicy
from ..user_code.errors import CodeFailed
from . import tally
from .audit import Audit, costliest_moves
from .entrants import Entrant, load_entrant
from .findings import Pairing, WorstMove
from .referee import FailedMove, JobAborted, JobReferee, RefereedJob
from .schedule import Chunk, Schedule
from .tally import ChunkResult
from .totals import Totals

_NO_MOVE = -1
_LOG_BYTES_IN_MEMORY = 2**20


class ChunkJob(RefereedJob):
    """The job of playing one chunk."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk = chunk
        self.move_timeout = chunk.move_timeout

    def run(self, status: Array) -> ChunkResult | FailedMove:
        return play_chunk(self.chunk, status)


def play_chunk(chunk: Chunk, status: Array | None = None) -> ChunkResult | FailedMove:
    """Play a chunk's games. Return what was counted, or the move at which a policy failed."""
    if status is None:
        status = np.zeros(STATUS_SIZE, np.int64)
    try:
        return _ChunkPlayer(chunk, status).play()
    except JobAborted as error:
        return error.failed_move


def quick_pairing(
    policy: Spec | Entrant, opponent: Spec | Entrant, rules: Rules, games: int, seed: int
) -> Pairing:
    """Play one pairing in this process, without outputs. The figures are those of `evaluate`."""
    return quick_pairing_with_move_counts(policy, opponent, rules, games, seed)[0]


def quick_pairing_with_move_counts(
    policy: Spec | Entrant, opponent: Spec | Entrant, rules: Rules, games: int, seed: int
) -> tuple[Pairing, list[float]]:
    """Like `quick_pairing`, but also return the number of moves that each side made."""
    sides = [
        side if isinstance(side, Entrant) else load_entrant(side) for side in (policy, opponent)
    ]
    template = Chunk((), (), rules, seed, range(games))
    schedule = Schedule(sides, [(0, 1)], 1, template, mixed=False, suite=None)
    totals = Totals((0, 1), games, rules.players)
    for chunk in schedule.chunks(0, first_game=0):
        result = play_chunk(chunk)
        if isinstance(result, FailedMove):
            where = f"seed {result.seed}, seat {result.seat}, move {result.move}"
            cause = f"{sides[result.side].label} failed at {where}: {result.cause}"
            raise CodeFailed(cause, result.traceback, result.details)
        totals.add(chunk, result)
    return totals.pairing(0, 1, sides, template), totals.moves.tolist()


def corrected_margin(pairing: Pairing) -> list[float]:
    """Return a pairing's luck-corrected margin, as `[mean, low, high]`."""
    assert pairing.margin_corrected is not None and pairing.margin_corrected_ci is not None
    return [pairing.margin_corrected, *pairing.margin_corrected_ci]


class _MoveLog:
    """Records the moves of the games in a range of rows, on disk if there are many."""

    def __init__(self, rows: range) -> None:
        self._rows = rows
        self._file = tempfile.SpooledTemporaryFile(_LOG_BYTES_IN_MEMORY)  # noqa: SIM115

    def add(self, rows: Array, actions: Array) -> None:
        """Append one line, with a byte for each logged game. Other games' moves are ignored."""
        is_logged = rows < self._rows.stop
        if is_logged.any():
            line = np.full(len(self._rows), _NO_MOVE, np.int8)
            line[rows[is_logged] - self._rows.start] = actions[is_logged]
            self._file.write(line.tobytes())

    def actions_of(self, row: int) -> bytes:
        """Return all the moves so far of one game."""
        width, parts = len(self._rows), []
        self._file.seek(0)
        while block := self._file.read(_LOG_BYTES_IN_MEMORY // width * width):
            column = np.frombuffer(block, np.int8)[row - self._rows.start :: width]
            parts.append(column[column != _NO_MOVE].tobytes())
        return b"".join(parts)

    def close(self) -> None:
        self._file.close()


class _ChunkPlayer:
    """Plays and counts the games of one chunk."""

    def __init__(self, chunk: Chunk, status: Array) -> None:
        """Deal a chunk's games, and set up their counters.

        `status` is shared memory, in which the current move is noted in case a policy hangs or
        crashes.
        """
        self._chunk = chunk
        self._seeds = chunk.seeds()
        # By game and seat: the position in the lineup that sits there, and its entrant's index.
        self._places = chunk.places()
        self._sides = np.array(chunk.lineup)[self._places]
        self._games = GameArray.dealt([chunk.rules], self._seeds)
        self._referee = JobReferee(
            chunk.sides, self._games, self._sides, status, chunk.move_timeout, self._actions_of
        )

        # Counters by game and seat, each entrant's histogram of round scores, and luck in points.
        self._counts = np.zeros((*self._sides.shape, tally.COUNTERS))
        self._histograms = np.zeros((len(chunk.sides), tally.SCORES), np.int64)
        self._luck = np.zeros(self._sides.shape)
        self._log: _MoveLog | None = None
        self._audit = None  # it values each move, if the games are analysed
        if chunk.analyst:
            self._audit = Audit(get_analyst(chunk.analyst), self._games, self._sides)
        self._worst: list[WorstMove] = []
        # Each text policy's saved decisions, by its entrant's index.
        self._journals = {
            side: Journal(chunk.journal_path(side))
            for side, entrant in enumerate(chunk.sides)
            if entrant.is_text
        }

    def play(self) -> ChunkResult:
        """Play all the games: side by side if every policy is batched, and otherwise in turn."""
        chunk, games = self._chunk, self._games
        policies, policy_indices = self._make_policies()
        n_replays = max(chunk.replays - chunk.games.start, 0)
        # Any game may hold a worst move, or a failure, which is reported with its earlier moves.
        logs_every_game = chunk.analyst or any(side.is_monitored for side in chunk.sides)
        n_logged = len(games) if logs_every_game else n_replays
        is_batched = all(side.is_batched for side in chunk.sides)
        batches = [games.all_rows] if is_batched else games.all_rows[:, None]

        replays = {}
        for batch in batches:
            self._log = _MoveLog(range(batch[0], min(batch[-1] + 1, n_logged)))
            with closing(self._log):
                self._referee.seating.start(games, batch, policies, policy_indices[batch])
                self._play_to_the_end(batch)
                for row in batch[batch < n_replays].tolist():
                    replays[row] = self._log.actions_of(row)
                self._collect_worst_moves(batch)
        self._count_final_results()
        return ChunkResult(
            self._sides, self._counts, self._histograms, self._referee.seconds, replays, self._worst
        )

    def _make_policies(self) -> tuple[list[Policy], Array]:
        """Return the policies that play, and the index of the one in each seat of each game.

        An entrant that may be stateful gets an instance for each place in each rotation. So no
        instance sees two seats' cards, or meets a deal twice.
        """
        chunk = self._chunk
        policies: list[Policy] = []
        index_by_key = {}
        indices = np.empty(self._sides.shape, np.int64)
        for (row, seat), side in np.ndenumerate(self._sides):
            entrant, rotation = chunk.sides[side], chunk.games[row] % chunk.rules.players
            key = (side, rotation, self._places[row, seat]) if entrant.needs_instances else side
            if key not in index_by_key:
                index_by_key[key] = len(policies)
                policy = self._referee.make(row, seat)
                if entrant.is_text:
                    policy = JournalledPolicy(policy, self._journals[side])
                policies.append(policy)
            indices[row, seat] = index_by_key[key]
        return policies, indices

    def _play_to_the_end(self, rows: Array) -> None:
        while len(rows):
            moving = self._next_to_move(rows)
            try:
                actions = self._referee.actions(moving)
            finally:  # a text policy's calls have been paid for, even if one of them failed
                for journal in self._journals.values():
                    journal.save()
            self._step(moving, actions)
            rows = rows[self._games.running[rows]]

    def _next_to_move(self, rows: Array) -> Array:
        """Return the games to step next. A text policy waits until it is to move in all of them."""
        if not self._journals:
            return rows
        to_move = self._sides[rows, self._games.movers[rows]]
        others: Array = rows[~np.isin(to_move, list(self._journals))]
        return others if len(others) else rows

    def _step(self, rows: Array, actions: Array) -> None:
        """Log, count and play one action in each of these games."""
        games = self._games
        assert self._log is not None
        self._log.add(rows, actions)
        self._referee.seating.note(games, rows, actions)
        games.run(tally.count_moves, rows, actions, self._counts)
        if self._audit is not None:
            self._audit.before_moves(rows, actions)
        if self._chunk.luck:
            result, luck = Luck().step(games, rows, actions)
            self._luck[rows] += luck
        else:
            result = games.step(rows, actions)
        if result.round_over.any():
            self._count_rounds(rows[result.round_over])

    def _count_rounds(self, rows: Array) -> None:
        """Count the rounds that have just ended in these games."""
        self._games.run(tally.count_rounds, rows, self._sides, self._counts, self._histograms)
        if self._audit is not None:
            self._audit.after_rounds(rows)
        # Each of a game's first rounds has a counter for the corrected score after it.
        early = rows[self._counts[rows, 0, tally.ROUNDS] <= len(tally.AFTER_ROUND)]
        counts = self._counts[early]
        counters = np.take(tally.AFTER_ROUND, counts[:, 0, tally.ROUNDS].astype(int) - 1)
        self._counts[early, :, counters] = counts[..., tally.SCORE] + self._luck[early]

    def _count_final_results(self) -> None:
        """Fill in the counters that are known only once all the games are over."""
        games, counts = self._games, self._counts
        counts[..., tally.GAMES] = 1
        counts[..., tally.WINS] = games.win_shares(games.all_rows)
        counts[..., tally.CORRECTED_SCORE] = counts[..., tally.SCORE] + self._luck
        if self._audit is not None:
            # A point that one seat saves moves its margin against the rest by more than a point.
            luck = self._audit.luck * (games.seats - 1) / games.seats
            counts[..., tally.ANALYSED_SCORE] = counts[..., tally.SCORE] + luck
            counts[..., tally.LOST] = self._audit.lost
            counts[..., tally.LOST_BY_MISTAKE] = self._audit.mistakes
        for side, journal in self._journals.items():  # only sums are used, so one game takes all
            counts[0, self._sides[0] == side, tally.CALLS] = journal.calls
            counts[0, self._sides[0] == side, tally.FALLBACKS] = journal.fallbacks

    def _collect_worst_moves(self, rows: Array) -> None:
        """Add the costliest moves of these finished games to those found so far."""
        if self._audit is None:
            return
        labels = [entrant.label for entrant in self._chunk.sides]
        for side, label in enumerate(labels):
            for mistake in self._audit.worst_mistakes(side, rows):
                move = WorstMove(
                    policy=label,
                    loss=mistake.loss,
                    kind=DECISIONS[mistake.phase],
                    move=mistake.move,
                    better=mistake.better,
                    seed=int(self._seeds[mistake.row]),
                    players=[labels[seated] for seated in self._sides[mistake.row]],
                    actions=self._actions_of(mistake.row),
                )
                self._worst.append(move)
        self._worst = costliest_moves(self._worst)

    def _actions_of(self, row: int) -> list[int]:
        return list(self._log.actions_of(row)) if self._log else []
