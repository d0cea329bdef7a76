"""Playing one chunk of a match. A chunk's result depends on nothing but the `Chunk`."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ripple_env import Rules
from ripple_env.core.seeds import derive_seed
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray
from ripple_env.policies.protocol import ask

from ..luck import Luck, luck_of_scoring
from . import tally
from .entrants import Entrant

_DEAL_SEEDS = 10**14  # short enough for a spreadsheet to keep every digit
_POLICY_SEEDS = 2**32  # what every library's generator takes
# The trail: which call of a user's code is under way, for when it never returns.
CALL, SIDE, SEED, SEAT, MOVE, TRAIL_SIZE = range(6)
NO_SIDE = -1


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
class Fault:
    """A policy failed at move `move` (from 1) of `Game(rules, seed)`, after `actions` if known."""

    side: int
    seed: int
    seat: int
    move: int
    cause: str
    actions: list[int] | None = None


@dataclass(frozen=True)
class Played:
    sides: Array  # (games, seats)
    counts: Array  # (games, seats, COUNTERS)
    histograms: Array  # (sides, SCORES)
    seconds: Array  # (sides,)
    actions: dict[int, list[int]] = field(default_factory=dict)  # by row


class _Failed(Exception):
    pass


def play(chunk: Chunk, trail: Array | None = None) -> Played | Fault:
    try:
        return _Match(chunk, np.zeros(TRAIL_SIZE, np.int64) if trail is None else trail).play()
    except _Failed as failure:
        fault: Fault = failure.args[0]
        return fault


@functools.cache
def _luck() -> Luck:
    return Luck()


class _Match:
    def __init__(self, chunk: Chunk, trail: Array) -> None:
        self._chunk, self._trail = chunk, trail
        self._seeds, self._places = chunk.seeds(), chunk.places()
        self._sides = np.array(chunk.lineup)[self._places]
        self._tables = GameArray.dealt([chunk.rules], self._seeds)
        self._counts = np.zeros((*self._sides.shape, tally.COUNTERS))
        self._histograms = np.zeros((len(chunk.sides), tally.SCORES), np.int64)
        self._seconds = np.zeros(len(chunk.sides))
        self._luck = np.zeros(self._sides.shape)
        self._log: list[tuple[Array, Array]] = []

        # A user's policy may remember things, so each seat gets its own. Ours are shared.
        shared = [
            place if chunk.sides[side].foreign else chunk.lineup.index(side)
            for place, side in enumerate(chunk.lineup)
        ]
        self._policy_at = np.array(shared)[self._places]
        self._policies: dict[int, Any] = {}
        for place in sorted(set(shared)):
            make = chunk.sides[chunk.lineup[place]].make
            self._policies[place] = self._call(0, self._seat_of(0, place), make, timed=False)

    def play(self) -> Played:
        tables, kept = self._tables, {}
        together = all(side.batched for side in self._chunk.sides)
        for group in [tables.all_rows] if together else tables.all_rows[:, None]:
            self._log.clear()
            self._reset_policies(group)
            rows = group
            while len(rows := rows[tables.running[rows]]):
                self._move(rows)
            for row in group.tolist():
                if self._chunk.games[row] < self._chunk.replays:
                    kept[row] = self._actions_of(row)

        players, counts = tables.seats, self._counts
        counts[..., tally.GAMES] = 1
        counts[..., tally.WINS] = tables.win_shares(tables.all_rows)
        # A point that one seat saves moves its margin against the rest by more than a point.
        saved = self._luck * (players - 1) / players
        counts[..., tally.CORRECTED_SCORE] = counts[..., tally.SCORE] + saved
        return Played(self._sides, counts, self._histograms, self._seconds, kept)

    def _reset_policies(self, rows: Array) -> None:
        for place, policy in self._policies.items():
            if self._chunk.sides[self._chunk.lineup[place]].foreign and hasattr(policy, "reset"):
                for row in rows.tolist():
                    seat = self._seat_of(row, place)
                    seed = derive_seed(self._seeds[row], "policy", seat) % _POLICY_SEEDS
                    self._call(row, seat, policy.reset, seed)

    def _move(self, rows: Array) -> None:
        tables = self._tables
        to_move = self._policy_at[rows, self._tables.movers[rows]]
        if len(rows) == 1:
            actions = self._ask(to_move.item(), rows)
        else:
            actions = np.empty(len(rows), np.int64)
            for place in self._policies:
                if (theirs := to_move == place).any():
                    actions[theirs] = self._ask(place, rows[theirs])
        if illegal := tables.first_illegal(rows, actions):
            raise self._failure(illegal[0], self._tables.movers[illegal[0]], illegal[1])

        tables.run(tally.count_moves, rows, actions, self._counts)
        if self._chunk.luck:
            self._luck[rows] += _luck().of_moves(tables, rows, actions)
        self._log.append((rows, actions.astype(np.int8)))
        if len(scored := rows[tables.step(rows, actions).round_over]):
            tables.run(tally.count_rounds, scored, self._sides, self._counts, self._histograms)
            if self._chunk.luck:
                self._luck[scored] += luck_of_scoring(tables, scored)

    def _ask(self, place: int, rows: Array) -> Array:
        side, policy = self._chunk.lineup[place], self._policies[place]
        if not self._chunk.sides[side].foreign:
            start = time.perf_counter()
            actions = ask(policy, self._tables, rows)
            self._seconds[side] += time.perf_counter() - start
            return actions

        row, seat = rows[0], self._tables.movers[rows[0]]
        watched = _Watched(policy, functools.partial(self._call, row, seat))
        try:
            return ask(watched, self._tables, rows)
        except (_Failed, TypeError, ValueError) as error:
            if len(rows) > 1:  # find the game to blame, if it fails alone too
                for index in range(len(rows)):
                    self._ask(place, rows[index : index + 1])
            if isinstance(error, _Failed):
                raise
            raise self._failure(row, seat, str(error)) from None

    def _call(
        self, row: int, seat: int, function: Callable[..., Any], *arguments: Any, timed: bool = True
    ) -> Any:
        """Run a policy's own code, leaving a trail."""
        side, move = self._sides[row, seat], self._tables.moves_played(row) + 1
        self._trail[:] = self._trail[CALL] + 1 if timed else 0, side, self._seeds[row], seat, move
        start = time.perf_counter()
        try:
            answer = function(*arguments)
        except (Exception, SystemExit) as error:
            raise self._failure(row, seat, f"it raised {type(error).__name__}: {error}") from None
        finally:
            self._trail[SIDE] = NO_SIDE
        if timed:
            seconds, limit = time.perf_counter() - start, self._chunk.move_timeout
            self._seconds[side] += seconds
            if limit is not None and seconds > limit:
                raise self._failure(row, seat, too_slow(limit))
        return answer

    def _seat_of(self, row: int, place: int) -> int:
        return int(np.argmax(self._places[row] == place))

    def _actions_of(self, row: int) -> list[int]:
        return [action for rows, actions in self._log for action in actions[rows == row].tolist()]

    def _failure(self, row: int, seat: int, cause: str) -> _Failed:
        actions, side = self._actions_of(row), int(self._sides[row, seat])
        return _Failed(
            Fault(side, int(self._seeds[row]), int(seat), len(actions) + 1, cause, actions)
        )


class _Watched:
    """A user's policy, with every call made through `call`."""

    def __init__(self, policy: Any, call: Callable[..., Any]) -> None:
        self._policy, self._call = policy, call

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._policy, name)
        return functools.partial(self._call, found) if name.startswith("act") else found


def too_slow(limit: float) -> str:
    return f"it exceeded the move timeout of {limit:g} s"
