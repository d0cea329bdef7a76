"""The record that holds one game.

Its `table` holds all that the player to move knows. It has the layout of the "cards" encoding,
with absolute seats, so observing is little more than copying. The rest of the record is hidden
or is book-keeping.
"""

from typing import Any, TypeAlias

import numpy as np

from ..core.actions import Phase
from ..core.cards import (
    COLUMNS,
    COPIES_PER_DECK,
    DECKS_BY_PLAYERS,
    MAX_PLAYERS,
    MIN_PLAYERS,
    RANKS,
    SLOTS,
)
from ..core.types import Array
from .jit import CACHE_LINE, inline, prefetch

State: TypeAlias = Any  # one record of STATE

FLIP, DRAW, PLACE, RIPPLE, OVER = map(int, Phase)
NOBODY = -1

# A table starts with one block a seat: its ten slots, and then these.
PILE_DEPTH = 3
PILE = SLOTS  # the top PILE_DEPTH cards, topmost first
PILE_SIZE, TOTAL, FACE_DOWN, SEAT_SIZE = range(PILE + PILE_DEPTH, PILE + PILE_DEPTH + 4)

UNSEEN = MAX_PLAYERS * SEAT_SIZE
STOCK_COUNTS = UNSEEN + RANKS  # zeros until a reshuffle
(
    PHASE,
    MOVER,
    CLOSER,
    OBSERVER,
    HELD,
    HELD_FROM_STOCK,
    STOCK_SIZE,
    RESHUFFLED,
    TURNS,
    ROUND,
    PLAYERS,
    TARGET,
    ROUNDS,  # 0 in a game to a target
    MATCH_BY_POINTS,
    SAME_RANK_BLOCKS,
    FIVE_PAIR_BONUS,
    ANY_RIPPLE_START,
    TURN_LIMIT,
    MAX_ROUNDS,
    TABLE_SIZE,
) = range(STOCK_COUNTS + RANKS, STOCK_COUNTS + RANKS + 20)

MAX_SHOWN_TOTAL = np.iinfo(np.int16).max
COPIES = np.outer(DECKS_BY_PLAYERS, COPIES_PER_DECK)  # (players, rank)
ALL_SLOTS = (1 << SLOTS) - 1

# The stock and the piles share the `loose` cells. The stock is the first STOCK_SIZE of them, top
# last. Each pile is a chain of the others through `below`, ending at the cardless cell BOTTOM.
# A turn takes a card from one cell, and puts its discard into that same cell.
BOTTOM = max(int(COPIES[n].sum()) - n * SLOTS for n in range(MIN_PLAYERS, MAX_PLAYERS + 1))

STATE = np.dtype(
    [
        ("seed", np.uint64),  # every deal and reshuffle of the game follows from it
        ("legal", np.int32),  # a bit for each legal action; 0 once the game is over
        ("moves", np.uint32),  # played so far in the game
        ("totals", np.int32, (MAX_PLAYERS,)),  # in full, where the table's are cut to 16 bits
        ("down", np.int16, (MAX_PLAYERS,)),  # a bit for each face-down slot
        ("pile_cell", np.uint8, (MAX_PLAYERS,)),  # the cell of each pile's top card
        ("held_cell", np.uint8),  # the cell that this turn's card came from
        ("truncated", np.uint8),  # 1 if the game ended at `max_rounds`
        ("table", np.int16, (TABLE_SIZE,)),  # all that the player to move knows
        ("grids", np.int8, (MAX_PLAYERS, SLOTS)),  # face-down cards included
        ("loose", np.int8, (BOTTOM + 1,)),  # the cards of the stock and the piles, a cell each
        ("below", np.uint8, (BOTTOM + 1,)),  # for a pile's card, the cell of the one under it
        # The last finished round, which outlives the next deal.
        ("last_grids", np.int8, (MAX_PLAYERS, SLOTS)),  # as they were scored
        ("last_scores", np.int16, (MAX_PLAYERS,)),  # its row of the score sheet
        ("last_closer", np.int8),  # NOBODY if it ended at the turn limit
        ("last_down", np.int16, (MAX_PLAYERS,)),  # the slots that were turned up for scoring
        ("last_pool", np.int16, (RANKS,)),  # the cards that those slots could have held
    ],
    align=True,
)


_STARTS = {name: field[1] for name, field in (STATE.fields or {}).items()}
# The bytes of a record that an observation reads, and those that a move may change.
OBSERVED_BYTES, STEPPED_BYTES = _STARTS["grids"] + CACHE_LINE, _STARTS["last_grids"] + CACHE_LINE
_GAMES_AHEAD = 4


@inline
def prefetch_later_game(states: Array, rows: Array, index: int, part: int) -> None:
    """Prefetch the first `part` bytes of a game that the loop over `rows` reaches soon.

    A large batch's observations push the records out of the processor's cache.
    """
    prefetch(states, rows[min(index + _GAMES_AHEAD, len(rows) - 1)], part)


@inline
def partner(slot: int) -> int:
    """Return the other slot in the same column."""
    return slot + COLUMNS if slot < COLUMNS else slot - COLUMNS


@inline
def seat_after(table: Array, seat: int, steps: int) -> Any:
    """Return the seat that is `steps` places to the left, up to one lap. It avoids a slow `%`."""
    ahead = seat + steps
    return ahead - table[PLAYERS] if ahead >= table[PLAYERS] else ahead


@inline
def stock_pool_start(table: Array) -> int:
    """Return the index in the table of the counts that the next stock card is drawn from."""
    return STOCK_COUNTS if table[RESHUFFLED] else UNSEEN


@inline
def stock_pool(table: Array, rank: int) -> Any:
    """Count the cards of this rank among those that could be on top of the stock."""
    return table[stock_pool_start(table) + rank]


@inline
def face_down_pool(table: Array, rank: int) -> Any:
    """Count the cards of this rank among those that could lie in a face-down slot."""
    return table[UNSEEN + rank] - table[STOCK_COUNTS + rank]
