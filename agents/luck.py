"""The luck of the cards: a correction with a mean of zero, for any policy (AIVAT, arXiv 1612.06915).

Each time a hidden card comes to light, its luck is its value less the mean value of the cards
that could have come, at their true odds. The value of a card in play comes from a small fixed
network over how it relates to the table; it sees only what the mover knew. The cards turned up
for scoring are valued one by one, by the grid's expected score.

A poor value function only removes less noise. It can never bias a result.
"""

from pathlib import Path
from typing import Any

import numpy as np

from ripple_env.actions import DRAW_STOCK
from ripple_env.cards import COLUMNS, MAX_PLAYERS, MEAN_POINTS, NO_CARD, RANKS, SLOTS
from ripple_env.engine import state as s
from ripple_env.engine.jit import Array, copy, inline, kernel, scratch, subroutine
from ripple_env.engine.moves import allows_ripple, card_revealed_by
from ripple_env.engine.rewards import margin
from ripple_env.engine.scoring import ALL_LINKS, LINK_BONUS, block_bonus, kind, pair_kind, points
from ripple_env.engine.sight import encode_cards
from ripple_env.engine.state import TABLE_SIZE

from .archive import read_archive

VERSION = "luck-v0"
WEIGHTS = Path(__file__).with_name("weights") / f"{VERSION}.npz"
LANES = 16  # RANKS, rounded up so that loops over ranks fill whole vector registers
HIDDEN, DEEP = 32, 16
POINTS_PER_OUTPUT = 10

# What holds whatever card comes. Each `_GRID` group has _GRID_WIDTH values.
_DOWN, _PAIRS, _MISMATCHES, _LINKS, _ONE_LEFT, _NONE_LEFT, _MEAN_WANT, _TOP_WANT, _GRID_WIDTH = range(9)
(_FLIPPED, _DRAWN, _MAY_RIPPLE, _DISCARDED, _CLOSED, _NEXT_IS_DONE, _CROWD, _SAME, _COVERED_MINE,
 _COVERED_NEXT, _MY_GRID) = range(11)  # fmt: skip
_NEXT_GRID = _MY_GRID + _GRID_WIDTH
SETTING_SIZE = _NEXT_GRID + _GRID_WIDTH
# What depends on the card: rows of an array by rank. Each `_WANTS` group has _WANTS_WIDTH rows.
_WANT, _SAVED, _RIPPLES, _COPIES, _PAIRED, _WANTS_WIDTH = range(6)
_POINTS, _ODDS, _ON_TOP, _SECOND, _LATER_WANT, _PAIRS_FLIP, _MY_WANTS = range(7)
_NEXT_WANTS = _MY_WANTS + _WANTS_WIDTH
CARD_SIZE = _NEXT_WANTS + _WANTS_WIDTH

_OPEN_ODDS = 0.45  # that a column which is no pair yet ends as one
_ODDS_SCALE = 8
_WANTS_SIZE, _CARDS_SIZE = _WANTS_WIDTH * LANES, CARD_SIZE * LANES
_HIDDEN_SIZE, _DEEP_SIZE = HIDDEN * LANES, DEEP * LANES
_POOL_ODDS_SIZE = COLUMNS * RANKS
LAYERS = ("setting", "card", "bias", "deep", "deep_bias", "out")


class Luck:
    """Measures luck in points of margin, as an array of (games, seats)."""

    def __init__(self) -> None:
        arrays = read_archive(WEIGHTS, "luck").arrays
        self._layers = tuple(arrays[name] for name in LAYERS)

    def of_moves(self, states: Array, rows: Array, actions: Array, seats: int) -> Array:
        """The luck of the cards that these legal actions are about to reveal."""
        out = np.zeros((len(rows), seats))
        _luck_of_moves(states, rows, actions, self._layers, out)
        return out


def luck_of_scoring(states: Array, rows: Array, seats: int) -> Array:
    """The luck of the cards turned up in the rounds that have just ended."""
    out = np.zeros((len(rows), seats))
    _luck_of_scoring(states, rows, out)
    return out


@subroutine
def _survey(cards: Array, place: int, summary: Array, wants: Array) -> None:
    """Sum up one seat's grid, and say by rank what a card would do for it."""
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
                    odds = 1.0 if pair_kind(cards, grid, near) >= 0 else _OPEN_ODDS * (not last_turn)
                    beside = kind(cards, grid[near]), kind(cards, grid[near + COLUMNS])
                    links += odds * (not cards[s.SAME_RANK_BLOCKS] or kind(cards, card) in beside)
            saved = links + (points(top) + points(bottom) + down * MEAN_POINTS) / LINK_BONUS
            at = kind(cards, card)
            wants[_WANT * LANES + at] = 1
            wants[_SAVED * LANES + at] = max(wants[_SAVED * LANES + at], saved)
            wants[_RIPPLES * LANES + at] += other == NO_CARD
            wants[_COPIES * LANES + at] += 1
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
    stock = pool = 0
    for rank in range(RANKS):
        odds[rank] = s.stock_pool(cards, rank) if action == DRAW_STOCK else s.face_down_pool(cards, rank)
        pool += int(odds[rank])
        stock += s.stock_pool(cards, rank)
    for rank in range(RANKS):
        odds[rank] /= pool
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

    _survey(cards, 0, setting[_MY_GRID:], by_rank[_MY_WANTS * LANES :])
    _survey(cards, 1, setting[_NEXT_GRID:], by_rank[_NEXT_WANTS * LANES :])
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
        setting[_COVERED_NEXT] = by_rank[(_NEXT_WANTS + _SAVED) * LANES + kind(cards, cards[s.PILE])]
    for rank in range(RANKS):
        for row in range(CARD_SIZE if kind(cards, rank) != rank else 0):
            by_rank[row * LANES + rank] = by_rank[row * LANES + kind(cards, rank)]
        by_rank[_POINTS * LANES + rank] = points(rank) / POINTS_PER_OUTPUT
        setting[_MY_GRID + _MEAN_WANT] += odds[rank] * by_rank[(_MY_WANTS + _SAVED) * LANES + rank]
        setting[_NEXT_GRID + _MEAN_WANT] += (
            odds[rank] * by_rank[(_NEXT_WANTS + _SAVED) * LANES + rank]
        )


@inline
def _layer(inputs: Array, sources: int, weights: Array, bias: Array, out: Array) -> None:
    """A dense layer with ReLU. Inputs and outputs have a row a unit and a lane a rank."""
    for unit in range(len(weights)):
        for lane in range(LANES):
            total = bias[unit]
            for source in range(sources):
                total += weights[unit, source] * inputs[source * LANES + lane]
            out[unit * LANES + lane] = max(total, np.float32(0))


@subroutine
def _add_luck(state: s.State, action: int, layers: Any, saved: Array) -> None:
    """Add the points that the card to come saves the mover and the next seat, over its rivals."""
    on_setting, on_card, bias, deep, deep_bias, out = layers
    setting, by_rank = scratch(SETTING_SIZE, np.float32), scratch(_CARDS_SIZE, np.float32)
    odds, shared = scratch(RANKS, np.float64), scratch(HIDDEN, np.float32)
    hidden, deeper = scratch(_HIDDEN_SIZE, np.float32), scratch(_DEEP_SIZE, np.float32)
    describe(state, action, setting, by_rank, odds)
    for unit in range(HIDDEN):
        total = bias[unit]
        for source in range(SETTING_SIZE):
            total += on_setting[unit, source] * setting[source]
        shared[unit] = total
    _layer(by_rank, CARD_SIZE, on_card, shared, hidden)
    _layer(hidden, HIDDEN, deep, deep_bias, deeper)
    odds[card_revealed_by(state, action)] -= 1
    table = state["table"]
    for unit in range(DEEP):
        surprise = 0.0
        for rank in range(RANKS):
            surprise -= odds[rank] * deeper[unit * LANES + rank] * POINTS_PER_OUTPUT
        saved[table[s.MOVER]] += out[0, unit] * surprise
        saved[s.seat_after(table, table[s.MOVER], 1)] += out[1, unit] * surprise


@inline
def _as_margins(saved: Array, players: int, out: Array) -> None:
    for seat in range(players):
        out[seat] = -margin(saved, players, seat)


@kernel
def _luck_of_moves(states: Array, rows: Array, actions: Array, layers: Any, out: Array) -> None:
    for index in range(len(rows)):
        state = states[rows[index]]
        if state["legal"] and card_revealed_by(state, actions[index]) != NO_CARD:
            saved = scratch(MAX_PLAYERS, np.float64)
            _add_luck(state, actions[index], layers, saved)
            _as_margins(saved, state["table"][s.PLAYERS], out[index])


@subroutine
def _expected_score(table: Array, grid: Array, pool: Array) -> float:
    """A grid's mean score, if each face-down card were drawn from the pool independently."""
    share = scratch(RANKS, np.float64)  # by kind
    pairs = scratch(_POOL_ODDS_SIZE, np.float64)  # (column, kind): the odds of that pair
    size = max(pool.sum(), 1)
    mean_points = total = 0.0
    for rank in range(RANKS):
        share[kind(table, rank)] += pool[rank] / size
        mean_points += points(rank) * pool[rank] / size
    every_link, previous = 1.0, 0.0
    for column in range(COLUMNS):
        top, bottom = kind(table, grid[column]), kind(table, grid[column + COLUMNS])
        total += points(top) + points(bottom) + mean_points * ((top < 0) + (bottom < 0))
        paired = alike = 0.0
        for rank in range(RANKS):
            odds = share[rank] if top == NO_CARD else 1.0 * (top == rank)
            odds *= share[rank] if bottom == NO_CARD else 1.0 * (bottom == rank)
            pairs[column * RANKS + rank] = odds
            total -= odds * 2 * points(rank)
            paired += odds
            alike += odds * pairs[(column - 1) * RANKS + rank] if column else 0.0
        link = alike if table[s.SAME_RANK_BLOCKS] else paired * previous
        total -= LINK_BONUS * link
        every_link *= link if column else 1.0
        previous = paired
    return float(total + every_link * (LINK_BONUS * ALL_LINKS - block_bonus(table, ALL_LINKS)))


@kernel
def _luck_of_scoring(states: Array, rows: Array, out: Array) -> None:
    grid, pool = scratch(SLOTS, np.int8), scratch(RANKS, np.int16)
    for index in range(len(rows)):
        state = states[rows[index]]
        table = state["table"]
        saved = scratch(MAX_PLAYERS, np.float64)
        copy(pool, 0, state["last_pool"], 0, RANKS)
        for seat in range(table[s.PLAYERS]):
            cards, down = state["last_grids"][seat], state["last_down"][seat]
            for slot in range(SLOTS):
                grid[slot] = NO_CARD if down >> slot & 1 else cards[slot]
            for slot in range(SLOTS):
                if not down >> slot & 1:
                    continue
                size = pool.sum()
                for rank in range(RANKS):
                    if pool[rank]:
                        grid[slot] = rank
                        weight = pool[rank] / size - (rank == cards[slot])
                        saved[seat] += weight * _expected_score(table, grid, pool)
                grid[slot] = cards[slot]
                pool[cards[slot]] -= 1
        _as_margins(saved, table[s.PLAYERS], out[index])
