"""Who sits where, and asking them for moves. Every policy that plays is asked through this."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.actions import IllegalAction
from ..core.cards import MAX_PLAYERS
from ..core.errors import Refusal
from ..core.types import Array
from ..engine.jit import kernel
from ..engine.state import MOVER
from ..game.array import GameArray
from ..game.game import ONLY_ROW, Game
from .feed import MoveFeed
from .players import BuiltInPlayer, Player, player_for
from .protocol import Policy, unwrapped, watches_moves

NO_POLICY = -1  # the seat of a learner or a person
_SEATS = list(np.arange(MAX_PLAYERS)[:, None])  # each as an array of one


class Referee:
    """Stands between a `Seating` and its policies. This one lets every error through."""

    def call(self, row: int, seat: int, method: Callable[..., Any], *arguments: Any) -> Any:
        """Run a policy's method for a seat; in a batch, that is the first of the seats."""
        return method(*arguments)

    def blame(self, row: int, seat: int, error: Refusal) -> Exception:
        """The exception to raise when a seat's policy has given an answer that cannot be used."""
        if isinstance(error, IllegalAction):
            return IllegalAction(f"the opponent in seat {seat} of game {row}: {error}")
        return error


class Seating:
    """The policy in each seat of some games, with its copies and its memory.

    Without `copies`, the caller plays one game at a time for any policy that has only `act`.
    """

    def __init__(
        self, games: int, seats: int, referee: Referee | None = None, copies: bool = True
    ) -> None:
        self._referee = referee or Referee()
        self._copies = copies
        self._players: dict[int, Player] = {}
        self._numbers = np.full((games, seats), NO_POLICY)  # each seat's key in `_players`
        self.feed: MoveFeed | None = None  # once anyone watches the others' moves

    def watch_moves(self) -> MoveFeed:
        self.feed = self.feed or MoveFeed(*self._numbers.shape)
        return self.feed

    def note(self, games: GameArray, rows: Array, actions: Any) -> None:
        """Whoever runs the games calls this before every move, a learner's or a person's too."""
        if self.feed is not None:
            self.feed.note(games, rows, np.array(actions, np.int64, ndmin=1))

    def start(
        self, games: GameArray, rows: Array, policies: Sequence[Policy], chosen: ArrayLike
    ) -> None:
        """Seat policies at games that have just been dealt, and start each afresh.

        `chosen`, which broadcasts to (rows, seats), holds indices into `policies`, or NO_POLICY.
        """
        known = len(self._players)
        numbers = [self._number_of(policy) for policy in policies]
        self._numbers[rows] = np.array([*numbers, NO_POLICY])[np.asarray(chosen, np.int64)]
        if self.feed is not None:
            self.feed.start(games, rows)
        if len(self._players) > known:
            needed = {*numbers, *np.unique(self._numbers).tolist()}
            self._players = {key: each for key, each in self._players.items() if key in needed}
        for number in dict.fromkeys(numbers):
            if type(self._players[number]) is BuiltInPlayer:
                continue  # it has nothing to start
            indices, seats = (self._numbers[rows] == number).nonzero()
            if len(seats):
                self._guarded(self._players[number].start, games, rows[indices], seats)

    def refresh(self) -> None:
        """Make new copies of the policies, for games that start from now on."""
        for player in self._players.values():
            player.refresh()

    def waiting(self, games: GameArray, rows: Array) -> Array:
        """Those of the rows in which a seated policy is to move."""
        waiting = np.empty_like(rows)
        return waiting[: games.run(_find_waiting, rows, self._numbers, waiting)]

    def actions(self, games: GameArray, rows: Array) -> Array:
        """A legal action for each of these games, in all of which a seated policy is to move."""
        seats = games.movers[rows]
        if len(self._players) == 1:
            (player,) = self._players.values()
            return self._legal(games, rows, self._guarded(player.act, games, rows, seats))
        to_move, actions = self._numbers[rows, seats], np.empty(len(rows), np.int64)
        for number, player in self._players.items():
            if len(theirs := np.flatnonzero(to_move == number)):
                actions[theirs] = self._guarded(player.act, games, rows[theirs], seats[theirs])
        return self._legal(games, rows, actions)

    def action(self, game: Game) -> int:
        """`actions` for a seating of one game, without the cost of sorting games by policy."""
        player = self._players[self._numbers.item(seat := game._mover)]
        if type(player) is BuiltInPlayer:  # our own code needs no referee
            action: int = player.policy._act_in(game)
            return action
        games = game._as_array()
        actions = self._guarded(player.act, games, ONLY_ROW, _SEATS[seat])
        return int(self._legal(games, ONLY_ROW, actions).item())

    def _number_of(self, policy: Policy) -> int:
        policy = unwrapped(policy)
        for number, player in self._players.items():
            if player.policy is policy:
                return number
        number = next(each for each in itertools.count() if each not in self._players)
        self._players[number] = player_for(policy, *self._numbers.shape, self._copies)
        if watches_moves(policy):
            self._players[number].feed = self.watch_moves()
        return number

    def _guarded(
        self, method: Callable[..., Any], games: GameArray, rows: Array, seats: Array
    ) -> Any:
        try:
            return method(games, rows, seats, self._referee.call)
        except Refusal as error:
            raise self._referee.blame(rows[0], seats[0], error) from error.__cause__

    def _legal(self, games: GameArray, rows: Array, actions: Array) -> Array:
        if fault := games.first_illegal(rows, actions):
            row, cause = fault
            raise self._referee.blame(row, games.movers[row], IllegalAction(cause))
        return actions


@kernel
def _find_waiting(states: Array, rows: Array, numbers: Array, out: Array) -> int:
    count = 0
    for row in rows:
        out[count] = row
        state = states[row]
        count += state["legal"] != 0 and numbers[row, state["table"][MOVER]] != NO_POLICY
    return count
