"""The "onehot" encoding: the raw table, ready for a network. It must never change.

    card planes | counts by rank | the turn | the rules | six seats

No relation between cards is precomputed. `observation[..., :PLANES].reshape(..., CARDS, RANKS)` has
a row for each place that a card can lie in, which is all 0 if the card is face down or absent.

Values are float16, which halves the time spent on writing them and the size of a replay buffer.
Each is a whole number of 128ths from -4 to 4, so none is rounded.
"""

from typing import Any

import numpy as np

from ..core.actions import Phase
from ..core.cards import MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from ..core.types import Array
from ..engine import state as s
from ..engine.feature_layout import Field, field_offsets
from ..engine.jit import copy, inline, kernel, prefetch, scratch, subroutine
from ..engine.scoring import ALL_LINKS, LINK_BONUS
from ..engine.sight import observe
from ..engine.state import TABLE_SIZE
from .encoding import Encoding

BOUND = 4

# The rows of the card planes: the held card, and then each seat's slots and the top of its pile.
HELD_CARD, FIRST_SEAT_CARD = 0, 1
CARDS_PER_SEAT = SLOTS + s.PILE_DEPTH
CARDS = FIRST_SEAT_CARD + MAX_PLAYERS * CARDS_PER_SEAT
PLANES = CARDS * RANKS

SEAT_FIELDS = (
    Field("present", "1 if someone sits here; all of an empty seat is 0"),
    Field("to_move", "1 for the player to move"),
    Field("closer", "1 for the closer"),
    Field("face_down", "face-down cards / 8"),
    Field("pile_size", "cards in its pile / 32"),
    Field("total", "its total / 128"),
)
(
    SEAT_PRESENT,
    SEAT_TO_MOVE,
    SEAT_CLOSER,
    SEAT_FACE_DOWN,
    SEAT_PILE_SIZE,
    SEAT_TOTAL,
    SEAT_WIDTH,
) = field_offsets(SEAT_FIELDS)

FIELDS = (
    Field("planes", f"{CARDS} cards of {RANKS} one-hot ranks", PLANES),
    Field("unseen", "unseen cards by rank / 8", RANKS),
    Field("stock_counts", "the stock by rank / 8 after a reshuffle, else 0", RANKS),
    Field("phase", "one-hot: FLIP, DRAW, PLACE, RIPPLE, OVER", len(Phase)),
    Field("held_from_stock", "1 while the mover holds a card from the stock"),
    Field("stock_size", "cards in the stock / 128"),
    Field("reshuffled", "1 after a reshuffle in this round"),
    Field("turns", "finished turns in this round / 128"),
    Field("rounds_left", "rounds left, this one included, / 8; 0 in a game to a target"),
    Field("target", "the target / 128"),
    Field("turn_limit", "the turn limit / 128"),
    Field("match_by_points", '1 for `match_by="points"`'),
    Field("same_rank_blocks", '1 for `block_party="same"`'),
    Field("capped_bonus", "1 for `five_pair_bonus=60`"),
    Field("any_ripple_start", '1 for `ripple_start="any"`'),
    Field("seats", "six *seat* groups, from the observer leftwards", MAX_PLAYERS * SEAT_WIDTH),
)
(
    _,
    UNSEEN,
    STOCK_COUNTS,
    PHASE,
    HELD_FROM_STOCK,
    STOCK_SIZE,
    RESHUFFLED,
    TURNS,
    ROUNDS_LEFT,
    TARGET,
    TURN_LIMIT,
    MATCH_BY_POINTS,
    SAME_RANK_BLOCKS,
    CAPPED_BONUS,
    ANY_RIPPLE_START,
    SEATS,
    SIZE,
) = field_offsets(FIELDS)

# Numba has no float16, so the kernels write its bits, which they look up by the number of 128ths.
_WHOLE, _PER_8, _PER_32, _PER_128 = 128, 16, 4, 1
_MAX_UNITS = BOUND * _WHOLE
_BITS = (np.arange(-_MAX_UNITS, _MAX_UNITS + 1) / _WHOLE).astype(np.float16).view(np.uint16)
_ONE = _BITS[_MAX_UNITS + _WHOLE]
_ZEROS = np.zeros(SIZE, np.uint16)
_HALF, _HALF_IN_BYTES = SIZE // 2, _ZEROS.nbytes // 2
_ROWS_AHEAD = 3


@inline
def _scaled(count: int, unit: int) -> Any:
    """Return the float16 bits of `count * unit / 128`, clipped to the encoding's bounds."""
    return _BITS[np.uintp(min(max(count * unit, -_MAX_UNITS), _MAX_UNITS) + _MAX_UNITS)]


@inline
def _set_card(card: int, row: int, out: Array) -> None:
    """Write a card's one-hot rank into its row. For no card it writes a 0, to avoid a branch."""
    out[np.uintp(row * RANKS + max(card, 0))] = _ONE * (card != NO_CARD)


@inline
def _encode_seat(cards: Array, place: int, out: Array) -> None:
    """Write the cards and counters of the seat that is `place` seats left of the observer."""
    block, group = cards[place * s.SEAT_SIZE :], out[SEATS + place * SEAT_WIDTH :]
    for card in range(CARDS_PER_SEAT):
        _set_card(block[card], FIRST_SEAT_CARD + place * CARDS_PER_SEAT + card, out)
    group[SEAT_PRESENT] = _ONE
    group[SEAT_TO_MOVE] = _ONE * ((cards[s.MOVER] == place) & (cards[s.PHASE] != s.OVER))
    group[SEAT_CLOSER] = _ONE * (cards[s.CLOSER] == place)
    group[SEAT_FACE_DOWN] = _scaled(block[s.FACE_DOWN], _PER_8)
    group[SEAT_PILE_SIZE] = _scaled(block[s.PILE_SIZE], _PER_32)
    group[SEAT_TOTAL] = _scaled(block[s.TOTAL], _PER_128)


@inline
def _clear_half(out: Array, start: int) -> None:
    """Zero half of a row, and prefetch a later row. Two halves are faster than one whole row."""
    copy(out, start, _ZEROS, 0, _HALF)
    prefetch(out, _ROWS_AHEAD * SIZE + start, _HALF_IN_BYTES)


@subroutine
def _encode(cards: Array, out: Array) -> None:
    """Convert one "cards" observation to "onehot", written as float16 bits."""
    _clear_half(out, 0)
    _clear_half(out, _HALF)
    _set_card(cards[s.HELD], HELD_CARD, out)
    for place in range(cards[s.PLAYERS]):
        _encode_seat(cards, place, out)
    for rank in range(RANKS):
        out[UNSEEN + rank] = _scaled(cards[s.UNSEEN + rank], _PER_8)
    for rank in range(RANKS if cards[s.RESHUFFLED] else 0):
        out[STOCK_COUNTS + rank] = _scaled(cards[s.STOCK_COUNTS + rank], _PER_8)
    out[PHASE + cards[s.PHASE]] = _ONE
    out[HELD_FROM_STOCK] = _ONE * cards[s.HELD_FROM_STOCK]
    out[STOCK_SIZE] = _scaled(cards[s.STOCK_SIZE], _PER_128)
    out[RESHUFFLED] = _ONE * cards[s.RESHUFFLED]
    out[TURNS] = _scaled(cards[s.TURNS], _PER_128)
    out[ROUNDS_LEFT] = _scaled(max(cards[s.ROUNDS] - cards[s.ROUND], 0), _PER_8)
    out[TARGET] = _scaled(cards[s.TARGET], _PER_128)
    out[TURN_LIMIT] = _scaled(cards[s.TURN_LIMIT], _PER_128)
    out[MATCH_BY_POINTS] = _ONE * cards[s.MATCH_BY_POINTS]
    out[SAME_RANK_BLOCKS] = _ONE * cards[s.SAME_RANK_BLOCKS]
    out[CAPPED_BONUS] = _ONE * (cards[s.FIVE_PAIR_BONUS] < ALL_LINKS * LINK_BONUS)
    out[ANY_RIPPLE_START] = _ONE * cards[s.ANY_RIPPLE_START]


@kernel
def _observe_bits(
    states: Array, rows: Array, seats: Array, out: Array, face_up: Array, legal: Array
) -> None:
    cards = scratch(TABLE_SIZE, np.int16)
    for index in range(len(rows)):
        s.prefetch_later_game(states, rows, index, s.OBSERVED_BYTES)
        observe(states[rows[index]], seats[index], cards, face_up[index], legal[index])
        _encode(cards, out[index])


@kernel
def _observe_one_bits(states: Array, seat: int, out: Array, face_up: Array, legal: Array) -> None:
    cards = scratch(TABLE_SIZE, np.int16)
    observe(states[0], seat, cards, face_up, legal)
    _encode(cards, out)


@kernel
def _convert_bits(cards: Array, out: Array) -> None:
    for index in range(len(cards)):
        _encode(cards[index], out[index])


def _observe_one(states: Array, seat: int, out: Array, *masks: Array) -> None:
    _observe_one_bits(states, seat, out.view(np.uint16), *masks)


def _observe_many(states: Array, rows: Array, seats: Array, out: Array, *masks: Array) -> None:
    _observe_bits(states, rows, seats, out.view(np.uint16), *masks)


def _convert(cards: Array, out: Array) -> None:
    _convert_bits(cards, out.view(np.uint16))


ONEHOT = Encoding(SIZE, np.float16, -BOUND, BOUND, _observe_one, _observe_many, _convert)
