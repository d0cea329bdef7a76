"""The inputs of the luck correction's network: a chance event, as the mover sees it.

`setting` holds the features that are the same whichever card comes, and `by_rank` those that depend
on the card.
"""

import numpy as np

from ripple_env.core.actions import DRAW_STOCK
from ripple_env.core.cards import COLUMNS, MEAN_POINTS, NO_CARD, RANKS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import state as s
from ripple_env.engine.chance import card_revealed_by, write_odds
from ripple_env.engine.jit import kernel, scratch, subroutine
from ripple_env.engine.lanes import LANES
from ripple_env.engine.moves import allows_ripple
from ripple_env.engine.scoring import ALL_LINKS, LINK_BONUS, kind, pair_kind, points
from ripple_env.engine.sight import encode_cards
from ripple_env.engine.state import TABLE_SIZE

POINTS_PER_UNIT = 10

# The fields of `setting`. Each `_GRID` group has _GRID_WIDTH values.
_DOWN, _PAIRS, _MISMATCHES, _LINKS, _ONE_LEFT, _NONE_LEFT, _MEAN_WANT, _TOP_WANT, _GRID_WIDTH = (
    range(9)
)
(_FLIPPED, _DRAWN, _MAY_RIPPLE, _DISCARDED, _CLOSED, _NEXT_IS_DONE, _CROWD, _SAME, _COVERED_MINE,
 _COVERED_NEXT, _MY_GRID) = range(11)  # fmt: skip
_NEXT_GRID = _MY_GRID + _GRID_WIDTH
SETTING_SIZE = _NEXT_GRID + _GRID_WIDTH
# The rows of `by_rank`, each with a lane for every rank. A `_WANTS` group has _WANTS_WIDTH rows.
_WANT, _SAVED, _RIPPLES, _COPIES, _PAIRED, _WANTS_WIDTH = range(6)
_POINTS, _ODDS, _ON_TOP, _SECOND, _LATER_WANT, _PAIRS_FLIP, _MY_WANTS = range(7)
_NEXT_WANTS = _MY_WANTS + _WANTS_WIDTH
CARD_SIZE = _NEXT_WANTS + _WANTS_WIDTH

_OPEN_ODDS = 0.45  # the probability that a column that is not yet a pair ends as one
_ODDS_SCALE = 8


@subroutine
def _describe_grid(cards: Array, place: int, summary: Array, wants: Array) -> None:
    """Write a summary of one seat's grid, and what a card of each rank would do for it."""
    grid = cards[place * s.SEAT_SIZE :]
    last_turn = cards[s.CLOSER] != s.NOBODY
    for column in range(COLUMNS):
        top, bottom = grid[column], grid[column + COLUMNS]
        down = (top == NO_CARD) + (bottom == NO_CARD)
        summary[_DOWN] += down / COLUMNS
        pair = pair_kind(cards, grid, column)
        if pair != NO_CARD:
            summary[_PAIRS] += 1 / COLUMNS
            summary[_LINKS] += (column > 0 and pair_kind(cards, grid, column - 1) >= 0) / ALL_LINKS
            wants[_PAIRED * LANES + pair] = 1
            continue
        summary[_MISMATCHES] += (down == 0) / COLUMNS
        for card, other in ((top, bottom), (bottom, top)):
            if card == NO_CARD:
                continue
            links = 0.0
            for near in (column - 1, column + 1):
                if 0 <= near < COLUMNS:
                    odds = (
                        1.0 if pair_kind(cards, grid, near) >= 0 else _OPEN_ODDS * (not last_turn)
                    )
                    beside = kind(cards, grid[near]), kind(cards, grid[near + COLUMNS])
                    links += odds * (not cards[s.SAME_RANK_BLOCKS] or kind(cards, card) in beside)
            saved = links + (points(top) + points(bottom) + down * MEAN_POINTS) / LINK_BONUS
            lane = kind(cards, card)
            wants[_WANT * LANES + lane] = 1
            wants[_SAVED * LANES + lane] = max(wants[_SAVED * LANES + lane], saved)
            wants[_RIPPLES * LANES + lane] += other == NO_CARD
            wants[_COPIES * LANES + lane] += 1
    summary[_ONE_LEFT] = grid[s.FACE_DOWN] == 1
    summary[_NONE_LEFT] = grid[s.FACE_DOWN] == 0
    for pile in range(cards[s.PLAYERS]):
        top = cards[pile * s.SEAT_SIZE + s.PILE]
        if top != NO_CARD:
            summary[_TOP_WANT] = max(summary[_TOP_WANT], wants[_SAVED * LANES + kind(cards, top)])


@subroutine
def describe(state: s.State, action: int, setting: Array, by_rank: Array, odds: Array) -> None:
    """Describe the chance event that an action leads to, into zeroed arrays."""
    cards = scratch(TABLE_SIZE, np.int16)
    encode_cards(state, state["table"][s.MOVER], cards)
    write_odds(cards, action, odds)
    stock = 0
    for rank in range(RANKS):
        stock += s.stock_pool(cards, rank)
    for rank in range(RANKS):
        by_rank[_ODDS * LANES + kind(cards, rank)] += (
            _ODDS_SCALE * s.stock_pool(cards, rank) / max(stock, 1)
        )

    if action == DRAW_STOCK:
        setting[_DRAWN] = 1
    elif cards[s.PHASE] == s.FLIP:
        setting[_FLIPPED] = 1
        if cards[s.partner(action)] != NO_CARD:
            by_rank[_PAIRS_FLIP * LANES + kind(cards, cards[s.partner(action)])] = 1
    else:
        setting[_MAY_RIPPLE if allows_ripple(cards, 0, action, cards[s.HELD]) else _DISCARDED] = 1
        cards[action] = cards[s.HELD]
        cards[s.FACE_DOWN] -= 1
    setting[_CLOSED] = cards[s.CLOSER] != s.NOBODY
    setting[_NEXT_IS_DONE] = cards[s.CLOSER] == 1
    setting[_CROWD] = 1 - 1 / (cards[s.PLAYERS] - 1)
    setting[_SAME] = cards[s.SAME_RANK_BLOCKS]

    _describe_grid(cards, 0, setting[_MY_GRID:], by_rank[_MY_WANTS * LANES :])
    _describe_grid(cards, 1, setting[_NEXT_GRID:], by_rank[_NEXT_WANTS * LANES :])
    for place in range(cards[s.PLAYERS]):
        grid = cards[place * s.SEAT_SIZE :]
        for depth, row in enumerate((_ON_TOP, _SECOND)):
            if grid[s.PILE + depth] != NO_CARD:
                by_rank[row * LANES + kind(cards, grid[s.PILE + depth])] = 1
        for slot in range(SLOTS if place > 1 else 0):
            if grid[slot] != NO_CARD and pair_kind(cards, grid, slot % COLUMNS) == NO_CARD:
                by_rank[_LATER_WANT * LANES + kind(cards, grid[slot])] = 1
    if cards[s.PILE] != NO_CARD:  # the discard will cover the mover's own pile
        setting[_COVERED_MINE] = by_rank[(_MY_WANTS + _SAVED) * LANES + kind(cards, cards[s.PILE])]
        setting[_COVERED_NEXT] = by_rank[
            (_NEXT_WANTS + _SAVED) * LANES + kind(cards, cards[s.PILE])
        ]
    for rank in range(RANKS):
        for row in range(CARD_SIZE if kind(cards, rank) != rank else 0):
            by_rank[row * LANES + rank] = by_rank[row * LANES + kind(cards, rank)]
        by_rank[_POINTS * LANES + rank] = points(rank) / POINTS_PER_UNIT
        setting[_MY_GRID + _MEAN_WANT] += odds[rank] * by_rank[(_MY_WANTS + _SAVED) * LANES + rank]
        setting[_NEXT_GRID + _MEAN_WANT] += (
            odds[rank] * by_rank[(_NEXT_WANTS + _SAVED) * LANES + rank]
        )


@kernel
def describe_all(
    states: Array,
    rows: Array,
    actions: Array,
    setting: Array,
    by_rank: Array,
    odds: Array,
    revealed: Array,
) -> None:
    """Describe the event that each game's action leads to, and write the card that comes."""
    for index in range(len(rows)):
        revealed[index] = card_revealed_by(states[rows[index]], actions[index])
        if revealed[index] != NO_CARD:
            describe(
                states[rows[index]], actions[index], setting[index], by_rank[index], odds[index]
            )
