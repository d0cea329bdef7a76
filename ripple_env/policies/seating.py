"""Assign policies to seats, and ask them for moves. Every policy that plays goes through this."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.actions import IllegalAction
from ..core.cards import MAX_PLAYERS
from ..core.errors import RippleError
from ..core.types import Array
from ..engine.jit import kernel
from ..engine.state import MOVER
from ..game.array import GameArray
from ..game.game import ONLY_ROW, Game
from .feed import MoveFeed
from .players import BuiltInPlayer, Player, make_player
from .protocol import Policy, needs_opponent_moves, unwrap_policy

NO_POLICY = -1  # the seat of a learner or a person
_SEATS = list(np.arange(MAX_PLAYERS)[:, None])  # each as an array of one


class Referee:
    """Makes each call of a policy for a `Seating`. This base class lets every error through."""

    def call(self, row: int, seat: int, method: Callable[..., Any], *arguments: Any) -> Any:
        """Run a policy's method for a seat; in a batch, that is the first of the seats."""
        return method(*arguments)

    def blame(self, row: int, seat: int, error: RippleError) -> Exception:
        """Return the exception to raise when a seat's policy gives an unusable answer."""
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
        """Start recording moves for `opponent_moves`, and return the record."""
        self.feed = self.feed or MoveFeed(*self._numbers.shape)
        return self.feed

    def note(self, games: GameArray, rows: Array, actions: Any) -> None:
        """Record moves that are about to be played. Call it for every move, a learner's too."""
        if self.feed is not None:
            self.feed.note(games, rows, np.array(actions, np.int64, ndmin=1))

    def start(
        self, games: GameArray, rows: Array, policies: Sequence[Policy], chosen: ArrayLike
    ) -> None:
        """Seat policies at games that have just been dealt, and reset each policy.

        `chosen`, which broadcasts to (rows, seats), holds indices into `policies`, or NO_POLICY.
        """
        n_players_before = len(self._players)
        numbers = [self._register_policy(policy) for policy in policies]
        self._numbers[rows] = np.array([*numbers, NO_POLICY])[np.asarray(chosen, np.int64)]
        if self.feed is not None:
            self.feed.start(games, rows)
        if len(self._players) > n_players_before:
            needed = {*numbers, *np.unique(self._numbers).tolist()}
            self._players = {key: player for key, player in self._players.items() if key in needed}
        for number in dict.fromkeys(numbers):
            if type(self._players[number]) is BuiltInPlayer:
                continue  # it has nothing to start
            indices, seats = (self._numbers[rows] == number).nonzero()
            if len(seats):
                self._call_player(self._players[number].start, games, rows[indices], seats)

    def refresh(self) -> None:
        """Make new copies of the policies, for games that start from now on."""
        for player in self._players.values():
            player.refresh()

    def waiting(self, games: GameArray, rows: Array) -> Array:
        """Return those of the rows in which a seated policy is to move."""
        waiting = np.empty_like(rows)
        return waiting[: games.run(_find_waiting, rows, self._numbers, waiting)]

    def actions(self, games: GameArray, rows: Array) -> Array:
        """Return a legal action for each of these games, in which a seated policy is to move."""
        seats = games.movers[rows]
        if len(self._players) == 1:
            (player,) = self._players.values()
            return self._check_legal(games, rows, self._call_player(player.act, games, rows, seats))
        to_move, actions = self._numbers[rows, seats], np.empty(len(rows), np.int64)
        for number, player in self._players.items():
            indices = np.flatnonzero(to_move == number)
            if len(indices):
                actions[indices] = self._call_player(
                    player.act, games, rows[indices], seats[indices]
                )
        return self._check_legal(games, rows, actions)

    def action(self, game: Game) -> int:
        """Like `actions`, for one game, without the cost of grouping games by policy."""
        seat = game._mover
        player = self._players[self._numbers.item(seat)]
        if type(player) is BuiltInPlayer:  # our own code needs no referee
            action: int = player.policy._act_in_game(game)
            return action
        games = game._as_array()
        actions = self._call_player(player.act, games, ONLY_ROW, _SEATS[seat])
        return int(self._check_legal(games, ONLY_ROW, actions).item())

    def _register_policy(self, policy: Policy) -> int:
        """Return the policy's key in `_players`, and add a player for it if it is new."""
        policy = unwrap_policy(policy)
        for number, player in self._players.items():
            if player.policy is policy:
                return number
        number = next(key for key in itertools.count() if key not in self._players)
        self._players[number] = make_player(policy, *self._numbers.shape, self._copies)
        if needs_opponent_moves(policy):
            self._players[number].feed = self.watch_moves()
        return number

    def _call_player(
        self, method: Callable[..., Any], games: GameArray, rows: Array, seats: Array
    ) -> Any:
        """Call a player's `start` or `act`, and let the referee report a bad answer."""
        try:
            return method(games, rows, seats, self._referee.call)
        except RippleError as error:
            raise self._referee.blame(rows[0], seats[0], error) from error.__cause__

    def _check_legal(self, games: GameArray, rows: Array, actions: Array) -> Array:
        """Return the actions, unless one is illegal, which the referee then reports."""
        illegal = games.first_illegal(rows, actions)
        if illegal is not None:
            row, cause = illegal
            raise self._referee.blame(row, games.movers[row], IllegalAction(cause))
        return actions


@kernel
def _find_waiting(states: Array, rows: Array, numbers: Array, out: Array) -> int:
    """Write the rows in which a seated policy is to move, and return how many there are."""
    count = 0
    for row in rows:
        out[count] = row
        state = states[row]
        count += state["legal"] != 0 and numbers[row, state["table"][MOVER]] != NO_POLICY
    return count
