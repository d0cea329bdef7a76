"""The other seats' moves since a seat's last decision, for those who ask for them.

A move is told with its mover's own view. That is public by then: whatever was drawn from the stock
lies face up once the turn is over.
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

KEY = "opponent_moves"
# A move's row: how many seats to the left its mover sits, the action, and then the mover's "cards".
PLACE, ACTION, SEEN = range(3)
MOVE_SIZE = SEEN + s.TABLE_SIZE
# Of each other seat: its flips, and a turn that draws and then fills every face-down slot.
_MOST_MOVES = OPENING_FLIPS + 1 + (SLOTS - OPENING_FLIPS)


def no_moves(games: int, players: int) -> Array:
    """A row of zeros is no move."""
    return np.zeros((games, _MOST_MOVES * (players - 1), MOVE_SIZE), np.int16)


def moves_space(players: int) -> spaces.Box:
    blank = no_moves(1, players)[0]
    low, high = (
        np.r_[0, 0, np.minimum(CARDS.low, 0)],
        np.r_[MAX_PLAYERS - 1, ACTIONS - 1, CARDS.high],
    )
    return spaces.Box(
        (blank + low).astype(np.int16), (blank + high).astype(np.int16), dtype=np.int16
    )


class MoveFeed:
    def __init__(self, games: int, seats: int) -> None:
        self._latest = no_moves(games, seats)  # a ring for each game, by the move's number
        self._untold = np.zeros((games, seats), np.int64)  # the first move after each seat's own

    def start(self, games: GameArray, rows: Array) -> None:
        self._untold[rows] = games.moves_played(rows)[:, None]

    def note(self, games: GameArray, rows: Array, actions: Array) -> None:
        """Take moves that are about to be played."""
        games.run(_note, rows, actions, self._latest, self._untold)

    def since_own_move(self, games: GameArray, rows: Array, seats: Array) -> Array:
        """(rows, moves, MOVE_SIZE), oldest first."""
        told = no_moves(len(rows), self._untold.shape[1])
        games.run(_tell, rows, seats, self._latest, self._untold, told)
        return told


@kernel
def _note(states: Array, rows: Array, actions: Array, latest: Array, untold: Array) -> None:
    for index in range(len(rows)):
        row = rows[index]
        state = states[row]
        number, mover = np.int64(state["moves"]), state["table"][s.MOVER]
        move = latest[row, number % latest.shape[1]]
        move[ACTION] = legal_or_lowest(state, actions[index])
        encode_cards(state, mover, move[SEEN:])
        untold[row, mover] = number + 1


@kernel
def _tell(
    states: Array, rows: Array, seats: Array, latest: Array, untold: Array, out: Array
) -> None:
    for index in range(len(rows)):
        row, seat = rows[index], seats[index]
        state, first = states[row], untold[row, seat]
        for told in range(np.int64(state["moves"]) - first):
            move = out[index, told]
            copy(move, 0, latest[row, (first + told) % latest.shape[1]], 0, MOVE_SIZE)
            move[PLACE] = (move[SEEN + s.OBSERVER] - seat) % state["table"][s.PLAYERS]
