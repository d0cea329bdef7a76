"""The network, written once for both NumPy (play) and torch (training).

    own slots ---> columns, mixed with their neighbours ---+
    each opponent's columns ---> that opponent ------------+--> trunk --> logits and values
    the table ---------------------------------------------+

Weights are shared across slots, columns and opponents. Rows are summed within a column, and so are
a column's two neighbours, so swapping a column's rows or mirroring a grid just moves the logits.
Arrays are laid out (slot or column, game, unit), which makes sums and broadcasts cheap.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, ROWS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout as f
from ripple_env.engine.jit import copy, inline, kernel
from ripple_env.engine.state import partner

ARCHITECTURE = "slots-v0"
# The critic values each seat four ways: the round's margin and the game's win, in self-play and
# against other opponents. Keeping the two apart stops weak opponents from skewing self-play.
MARGIN_GOAL, WIN_GOAL, GOALS = range(3)
VALUES = 2 * GOALS
OPPONENTS = MAX_PLAYERS - 1

_POSITIONS = np.array([[1, 0], [0, 0], [0, 1], [0, 0], [1, 0]], np.float32)  # edge, centre
_NEIGHBOURS = (np.eye(COLUMNS, k=1) + np.eye(COLUMNS, k=-1)).astype(np.float32)
_POSITION = _POSITIONS.shape[1]
_ONE_SLOT = f.SLOT_WIDTH + f.PLACEMENT_WIDTH
_SUMMARY = f.SEAT_WIDTH - f.SEAT_PRESENT
OWN_INPUTS = 2 * _ONE_SLOT + _POSITION
COLUMN_INPUTS = 2 * f.SLOT_WIDTH + _POSITION
SEAT_INPUTS = _SUMMARY + 2  # and: is it the next seat? the previous one?
TABLE_INPUTS = f.PLACEMENTS + _SUMMARY
_OWN_LOGITS = 3  # discard, the stock, one's own pile


def shapes(width: int) -> dict[str, tuple[int, ...]]:
    """The shape of every array of a network of this width."""
    half, seat, trunk = width // 2, 2 * width, 4 * width
    layers = {
        "slot": (width, OWN_INPUTS),
        "column": (width, width),
        "neighbours": (width, width),
        "their_column": (half, COLUMN_INPUTS),
        "seat": (seat, half + SEAT_INPUTS),
        "trunk": (trunk, TABLE_INPUTS + width + 2 * seat),
        "trunk2": (trunk, trunk),
        "column_question": (width, width),
        "trunk_question": (width, trunk),
        "seat_mix": (width, seat),
        "seat_context": (width, trunk),
        "seat_out": (1 + VALUES, width),
        "own_out": (_OWN_LOGITS + VALUES, trunk),
    }
    summed_into_another = ("column", "seat_mix")
    biases = {
        f"{name}_bias": shape[:1]
        for name, shape in layers.items()
        if name not in summed_into_another
    }
    return {**layers, **biases}


class Inputs(NamedTuple):
    """Features rearranged for the network. Opponents get rows only where they exist."""

    own: Any  # (10, games, OWN_INPUTS)
    table: Any  # (games, TABLE_INPUTS)
    columns: Any  # (5, opponents, COLUMN_INPUTS)
    seats: Any  # (opponents, SEAT_INPUTS)
    game: Any  # (opponents,): the game that each is in
    place: Any  # (opponents,): 0 for the next seat, and so on
    first: Any  # (games,): the row of the game's next seat
    present: Any  # (games, 6, 1): 1 where there is a seat
    neighbours: Any  # (5, 5)


def arrange(features: Array, rows: Array | None = None) -> Inputs:
    """Rearrange some rows of a C-contiguous float32 batch of features; by default, all."""
    rows = np.arange(len(features)) if rows is None else rows
    present = features[:, f.SEATS + f.SEAT_PRESENT :: f.SEAT_WIDTH][rows] > 0
    present[:, :2] = True  # whatever a caller's array holds
    game, place = (np.ascontiguousarray(each) for each in np.nonzero(present[:, 1:]))
    own = np.empty((SLOTS, len(rows), OWN_INPUTS), np.float32)
    table = np.empty((len(rows), TABLE_INPUTS), np.float32)
    columns = np.empty((COLUMNS, len(game), COLUMN_INPUTS), np.float32)
    seats = np.empty((len(game), SEAT_INPUTS), np.float32)
    _arrange(features, rows, game, place, own, table, columns, seats)
    first = np.flatnonzero(place == 0)
    seated = present[..., None].astype(np.float32)
    return Inputs(own, table, columns, seats, game, place, first, seated, _NEIGHBOURS)


@inline
def _arrange_own(seen: Array, index: int, own: Array, table: Array) -> None:
    copy(table, 0, seen, 0, f.PLACEMENTS)
    copy(table, f.PLACEMENTS, seen, f.SEATS + f.SEAT_PRESENT, _SUMMARY)
    for slot in range(SLOTS):
        out = own[slot, index]
        for half, source in enumerate((slot, partner(slot))):
            at = half * _ONE_SLOT
            copy(out, at, seen, f.SEATS + source * f.SLOT_WIDTH, f.SLOT_WIDTH)
            placement = f.PLACEMENTS + source * f.PLACEMENT_WIDTH
            copy(out, at + f.SLOT_WIDTH, seen, placement, f.PLACEMENT_WIDTH)
        copy(out, 2 * _ONE_SLOT, _POSITIONS[slot % COLUMNS], 0, _POSITION)


@inline
def _arrange_columns(seat: Array, index: int, columns: Array) -> None:
    for column in range(COLUMNS):
        top, bottom = seat[column * f.SLOT_WIDTH :], seat[(column + COLUMNS) * f.SLOT_WIDTH :]
        for value in range(f.SLOT_WIDTH):
            columns[column, index, value] = top[value] + bottom[value]
        copy(columns[column, index], 2 * f.SLOT_WIDTH, _POSITIONS[column], 0, _POSITION)
    for column in range(COLUMNS):
        for value in range(f.SLOT_WIDTH):
            left = columns[column - 1, index, value] if column > 0 else 0
            right = columns[column + 1, index, value] if column < COLUMNS - 1 else 0
            columns[column, index, f.SLOT_WIDTH + value] = left + right


@kernel
def _arrange(
    features: Array,
    rows: Array,
    game: Array,
    place: Array,
    own: Array,
    table: Array,
    columns: Array,
    seats: Array,
) -> None:
    for index in range(len(game)):
        seen = features[rows[game[index]]]
        if place[index] == 0:
            _arrange_own(seen, game[index], own, table[game[index]])
        seat = seen[f.SEATS + (place[index] + 1) * f.SEAT_WIDTH :]
        _arrange_columns(seat, index, columns)
        copy(seats[index], 0, seat, f.SEAT_PRESENT, _SUMMARY)
        seats[index, _SUMMARY] = place[index] == 0
        seats[index, _SUMMARY + 1] = index + 1 == len(game) or game[index + 1] != game[index]


class Network:
    """The forward pass in NumPy. Training overrides the four operations at the end."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        self.weights = weights

    def forward(self, x: Inputs, with_logits: bool = True) -> tuple[Any, Any]:
        """Logits (games, 18), and values (games, 6, VALUES) for the seats from the observer on.

        Without `with_logits` it is quicker, and the logits are None.
        """
        layer, relu, join = self._layer, self._relu, self._join
        games, width = len(x.table), len(self.weights["slot"])

        slots = relu(layer("slot", x.own.reshape(-1, OWN_INPUTS))).reshape(ROWS, -1, width)
        columns = slots.sum(0)
        beside = (x.neighbours @ columns.reshape(COLUMNS, -1)).reshape(-1, width)
        columns = relu(layer("column", columns, onto=layer("neighbours", beside)))
        grid = columns.reshape(COLUMNS, games, width).sum(0)

        their_columns = relu(layer("their_column", x.columns.reshape(-1, COLUMN_INPUTS)))
        their_grids = their_columns.reshape(COLUMNS, len(x.seats), -1).sum(0)
        seats = relu(layer("seat", join(their_grids, x.seats)))
        players = x.present.sum(1)
        mean_seat = self._sum_by(seats, x.game, games) / (players - 1)

        trunk = relu(layer("trunk", join(x.table, grid, seats[x.first], mean_seat)))
        trunk = trunk + relu(layer("trunk2", trunk))

        if with_logits:
            # A slot's logit is how well it answers a question that its column and the trunk pose.
            question = layer("column_question", columns).reshape(COLUMNS, games, width)
            question = question + layer("trunk_question", trunk)
            answers = (slots * question.reshape(-1, width)).sum(2)
            slot_logits = answers.reshape(SLOTS, games).T / width**0.5

        seats = relu(layer("seat_mix", seats, onto=layer("seat_context", trunk)[x.game]))
        theirs = self._sum_by(
            layer("seat_out", seats), x.game * OPPONENTS + x.place, games * OPPONENTS
        )
        theirs = theirs.reshape(games, OPPONENTS, -1)
        own = layer("own_out", trunk)

        logits = join(slot_logits, own[:, :_OWN_LOGITS], theirs[:, :, 0]) if with_logits else None
        values = join(own[:, _OWN_LOGITS:], theirs[:, :, 1:].reshape(games, -1))
        values = values.reshape(games, MAX_PLAYERS, VALUES)
        return logits, (values - (values.sum(1) / players)[:, None]) * x.present  # zero-sum

    def _layer(self, name: str, x: Any, onto: Any = None) -> Any:
        """A dense layer. One that is added `onto` another's output has no bias of its own."""
        out = x @ self.weights[name].T
        out += self.weights[f"{name}_bias"] if onto is None else onto
        return out

    def _relu(self, x: Any) -> Any:
        return np.maximum(x, np.float32(0), out=x)

    def _join(self, *parts: Any) -> Any:
        return np.concatenate(parts, axis=1)

    def _sum_by(self, x: Any, group: Any, groups: int) -> Any:
        out = np.zeros((groups, x.shape[1]), np.float32)
        _add_rows(x, group, out)
        return out


@kernel
def _add_rows(x: Array, group: Array, out: Array) -> None:
    for index in range(len(x)):
        source, target = x[index], out[group[index]]
        for unit in range(len(source)):
            target[unit] += source[unit]
