"""The `opponent_moves` observation: the other seats' moves since a seat's last decision.

Each move comes with its mover's own view. That is public by then, since whatever was drawn from the
stock lies face up once the turn is over.
"""

import numpy as np
from gymnasium import spaces

from ..core.actions import ACTIONS
from ..core.cards import MAX_PLAYERS, OPENING_FLIPS, SLOTS
from ..core.types import Array
from ..encodings.cards import CARDS
from ..engine import state as s
from ..engine.jit import copy, kernel
from ..engine.moves import legal_or_lowest
from ..engine.sight import encode_cards
from ..game.array import GameArray

OPPONENT_MOVES_KEY = "opponent_moves"
# A move's row: how many seats to the left its mover sits, the action, and then the mover's "cards".
PLACE, ACTION, SEEN = range(3)
MOVE_SIZE = SEEN + s.TABLE_SIZE
# A seat's longest run of moves: its flips, and a turn that draws and fills every face-down slot.
_MAX_MOVES_PER_SEAT = OPENING_FLIPS + 1 + (SLOTS - OPENING_FLIPS)


def empty_moves(games: int, players: int) -> Array:
    """Allocate `opponent_moves` for a batch. A row of zeros stands for no move."""
    return np.zeros((games, _MAX_MOVES_PER_SEAT * (players - 1), MOVE_SIZE), np.int16)


def moves_space(players: int) -> spaces.Box:
    """Return the space of `opponent_moves` at a table of this size."""
    blank = empty_moves(1, players)[0]
    low, high = (
        np.r_[0, 0, np.minimum(CARDS.low, 0)],
        np.r_[MAX_PLAYERS - 1, ACTIONS - 1, CARDS.high],
    )
    return spaces.Box(
        (blank + low).astype(np.int16), (blank + high).astype(np.int16), dtype=np.int16
    )


class MoveFeed:
    """Records the latest moves of some games, so that each seat can be given those it missed."""

    def __init__(self, games: int, seats: int) -> None:
        self._latest = empty_moves(games, seats)  # a ring buffer for each game
        self._untold = np.zeros((games, seats), np.int64)  # the first move after each seat's own

    def start(self, games: GameArray, rows: Array) -> None:
        """Forget the earlier moves of games that have just been dealt."""
        self._untold[rows] = games.moves_played(rows)[:, None]

    def note(self, games: GameArray, rows: Array, actions: Array) -> None:
        """Record moves that are about to be played."""
        games.run(_record_moves, rows, actions, self._latest, self._untold)

    def since_own_move(self, games: GameArray, rows: Array, seats: Array) -> Array:
        """Return the moves since each seat's own, oldest first: (rows, moves, MOVE_SIZE)."""
        moves = empty_moves(len(rows), self._untold.shape[1])
        games.run(_write_recent_moves, rows, seats, self._latest, self._untold, moves)
        return moves


@kernel
def _record_moves(
    states: Array, rows: Array, actions: Array, latest: Array, first_unreported: Array
) -> None:
    """Store each move in its game's ring buffer, and mark it as the mover's latest."""
    for index in range(len(rows)):
        row = rows[index]
        state = states[row]
        number, mover = np.int64(state["moves"]), state["table"][s.MOVER]
        move = latest[row, number % latest.shape[1]]
        move[ACTION] = legal_or_lowest(state, actions[index])
        encode_cards(state, mover, move[SEEN:])
        first_unreported[row, mover] = number + 1


@kernel
def _write_recent_moves(
    states: Array, rows: Array, seats: Array, latest: Array, first_unreported: Array, out: Array
) -> None:
    """Copy the moves since each seat's own out of the ring buffers."""
    for index in range(len(rows)):
        row, seat = rows[index], seats[index]
        state, first = states[row], first_unreported[row, seat]
        for number in range(np.int64(state["moves"]) - first):
            move = out[index, number]
            copy(move, 0, latest[row, (first + number) % latest.shape[1]], 0, MOVE_SIZE)
            move[PLACE] = (move[SEEN + s.OBSERVER] - seat) % state["table"][s.PLAYERS]
