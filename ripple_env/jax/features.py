"""The "features" encoding of a table, for its first seat. `engine.feature_layout` defines it.

A card's *kind* is what decides its matches: its rank, or its points under that rule. An array *by
kind* has an entry for NO_CARD, which is 0, and then one for each rank. A *bitmask* of kinds is an
integer with a bit for each, in the same order.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.actions import Phase
from ..core.cards import COLUMNS, MAX_PLAYERS, MEAN_POINTS, MIN_PLAYERS, NO_CARD, RANKS, ROWS, SLOTS
from ..core.rules import Rules
from ..engine import feature_layout as f
from ..engine.scoring import LINK_BONUS
from ..engine.state import MAX_SHOWN_TOTAL, NOBODY, OVER
from .encodings import (
    clipped_totals,
    concatenate_fields,
    count_face_down,
    is_seat,
    pad_to_six_seats,
    rule_flags,
)
from .scoring import block_bonus, count_links, kinds, linked, look_up, pair_kinds, partners, points
from .table import Options, Table

_RANKS = np.arange(RANKS, dtype=np.int8)
_POINT = 100  # costs are whole hundredths of a point: XLA on a CPU chooses between floats slowly
_MEAN_COST = round(MEAN_POINTS * _POINT)
_WANT_BASE, _WANT_UNIT, _EXTENSION_WANT = 20 * _POINT, 40 * _POINT, 10 * _POINT


class _Survey(NamedTuple):
    """The relations between the cards, which several groups of features need."""

    kinds: Array  # (players, 10), like the next four
    pairs: Array  # the kind of the slot's pair
    costs: Array  # the card's points, or their mean if it is face down, times `_POINT`
    live: Array  # the kind, if the card is live
    pair_wants: Array  # the want for a card that would pair this one, times `_WANT_UNIT`
    wants: Array  # (players, 15): by kind
    can_ripple: Array  # (players,): a bitmask of the kinds that the seat has a ripple move with
    odds: Array  # (15,), like the next three: the chance that the next stock card has each kind
    held: Array  # is it the held card's?
    tops: Array  # how many piles have it on top
    seconds: Array


def _clip(value: Array) -> Array:
    return jnp.clip(value, -f.BOUND, f.BOUND)


def _one_hot_kinds(cards: Array) -> Array:
    """Return each card's kind as 15 booleans, which are all false for NO_CARD."""
    cards = cards[..., None]
    return (cards == np.arange(NO_CARD, RANKS, dtype=np.int8)) & (cards != NO_CARD)


def _highest_by_kind(grids: Array, values: Array) -> Array:
    """Return the highest value among each seat's slots of each kind, as (players, 15)."""
    highest = jnp.zeros((len(grids), 1 + RANKS), values.dtype)
    seats = np.arange(len(grids))[:, None]
    return highest.at[seats, grids - NO_CARD].max(values, mode="promise_in_bounds")


def _as_bitmasks(cards: Array) -> Array:
    """Return an integer for each card, with only the bit of its kind set, or 0 for NO_CARD."""
    return jnp.int32(cards != NO_CARD) << (cards - NO_CARD)


def _is_in(bitmask: Array, cards: Array) -> Array:
    """Return whether each card's kind has its bit set in `bitmask`."""
    return bitmask & _as_bitmasks(cards) != 0


def _repeated_kinds(cards: Array) -> Array:
    """Return a bitmask of the kinds that occur more than once among these cards."""
    once = repeated = jnp.int32(0)
    for bit in _as_bitmasks(cards):
        repeated = repeated | (once & bit)
        once = once | bit
    return repeated


def _beside(by_slot: Array, edge: int) -> tuple[Array, Array]:
    """Return the values to each slot's left and right, with `edge` beyond the grid."""
    column = np.arange(SLOTS) % COLUMNS
    left, right = jnp.roll(by_slot, 1, axis=-1), jnp.roll(by_slot, -1, axis=-1)
    return jnp.where(column == 0, edge, left), jnp.where(column == COLUMNS - 1, edge, right)


def _links_beside(options: Options, pairs: Array, new_pairs: Array) -> Array:
    """Count, for each slot, the Block Party links that a pair of this kind would have there."""
    left, right = _beside(pairs, NO_CARD)
    return jnp.int32(linked(options, left, new_pairs)) + linked(options, right, new_pairs)


def _bonus(options: Options, links: Array) -> Array:
    """Return the Block Party bonus for this many links, in hundredths of a point."""
    return block_bonus(options, links) * _POINT


def _make_survey(options: Options, table: Table) -> _Survey:
    """Compute the pairs, wants and odds of a table."""
    grids, pairs = kinds(options, table.grids), jnp.tile(pair_kinds(options, table.grids), ROWS)
    unpaired, pool = pairs == NO_CARD, table.stock_pool
    costs = jnp.where(grids == NO_CARD, _MEAN_COST, points(table.grids) * _POINT)
    live = jnp.where(unpaired | options.same_rank_blocks, grids, NO_CARD)
    saved = costs + partners(costs) + _links_beside(options, pairs, grids) * LINK_BONUS * _POINT
    pair_wants = jnp.where(unpaired & (grids != NO_CARD), _WANT_BASE + saved, 0)
    can_grow = options.same_rank_blocks & ~unpaired & jnp.logical_or(*_beside(unpaired, False))
    wants = _highest_by_kind(grids, jnp.where(can_grow, _EXTENSION_WANT, pair_wants))
    in_stock = jnp.float32(pool) @ jnp.float32(_one_hot_kinds(kinds(options, _RANKS)))
    return _Survey(
        *(grids, pairs, costs, live, pair_wants),
        wants=wants / _WANT_UNIT,
        can_ripple=jnp.bitwise_or.reduce(
            _as_bitmasks(grids) * (partners(grids) == NO_CARD), axis=1
        ),
        odds=in_stock / jnp.maximum(pool.sum(), 1),
        held=_one_hot_kinds(kinds(options, table.held)),
        tops=_one_hot_kinds(kinds(options, table.piles[:, 0])).sum(0),
        seconds=_one_hot_kinds(kinds(options, table.piles[:, 1])).sum(0),
    )


def _describe_cards(options: Options, survey: _Survey, cards: Array) -> Array:
    """Return the *card* group of features for each of these cards."""
    by_kind = {
        "odds": _clip(survey.odds * 8),
        "my_want": survey.wants[0],
        "next_want": survey.wants[1],
        "later_want": survey.wants[2:].max(0, initial=0),
        "twins": jnp.maximum(survey.held + survey.tops + survey.seconds - 1, 0) / 4,
    }
    card_kinds = kinds(options, cards)
    values = {
        name: look_up(table_by_kind, card_kinds) for name, table_by_kind in by_kind.items()
    } | {
        "points": points(cards) / 10,
        "my_ripple": _is_in(survey.can_ripple[0], card_kinds),
        "next_ripple": _is_in(survey.can_ripple[1], card_kinds),
    }
    return concatenate_fields(f.CARD_FIELDS, cards.shape, values)


def _describe_slots(table: Table, survey: _Survey) -> Array:
    """Return the *slot* group of features for each slot of each seat."""

    def want_of(seat: int) -> Array:
        # A seat's want for its own card counts only if another live card is behind it.
        live = survey.live[seat]
        alone = (live != NO_CARD) & ~_is_in(_repeated_kinds(live), live)
        is_own = np.arange(table.players)[:, None] == seat
        return look_up(survey.wants[seat], jnp.where(is_own & alone, NO_CARD, survey.kinds))

    values = {
        "face_down": survey.kinds == NO_CARD,
        "paired": survey.pairs != NO_CARD,
        "points": points(table.grids) / 10,
        "odds": look_up(_clip(survey.odds * 8), survey.live),
        "held_matches": look_up(survey.held, survey.live),
        "top_matches": look_up(survey.tops, survey.live) > 0,
        "my_want": want_of(0),
        "next_want": want_of(1),
    }
    return concatenate_fields(f.SLOT_FIELDS, table.grids.shape, values)


def _describe_placements(options: Options, table: Table, survey: _Survey) -> Array:
    """Return the *placement* group of features for each of the observer's slots."""
    grid, pairs, costs = survey.kinds[0], survey.pairs[0], survey.costs[0]
    held, unpaired = kinds(options, table.held), pairs == NO_CARD
    links = count_links(options, pairs[:COLUMNS])
    other_links = links - _links_beside(options, pairs, pairs)
    now = unpaired * (costs + partners(costs)) - _bonus(options, links)
    after = jnp.where(
        partners(grid) == held,
        -_bonus(options, other_links + _links_beside(options, pairs, held)),
        partners(costs) + points(table.held) * _POINT - _bonus(options, other_links),
    )
    around = jnp.stack([*_beside(grid, NO_CARD), *_beside(partners(grid), NO_CARD)])
    can_place = (held != NO_CARD) & (table.mover == table.first_seat)
    values = {
        "gain": can_place * (now - after) / (20 * _POINT),
        "pair_want": partners(survey.pair_wants[0]) / _WANT_UNIT,
        "second_matches": unpaired & (look_up(survey.seconds, partners(grid)) > 0),
        "card_beside": (around == grid).sum(0) * (grid != NO_CARD) / 2,
        "held_beside": (around == held).sum(0) * (held != NO_CARD) / 2,
        "pairs_beside": jnp.stack(_beside(~unpaired, False)).sum(0) / 2,
    }
    return concatenate_fields(f.PLACEMENT_FIELDS, (SLOTS,), values)


def _describe_seats(options: Options, table: Table, survey: _Survey, piles: Array) -> Array:
    """Return each seat's features. `piles` has the *card* groups of its top two cards."""
    totals, pairs = clipped_totals(table), survey.pairs[:, :COLUMNS]
    rivals = jnp.where(np.eye(table.players, dtype=bool), MAX_SHOWN_TOTAL, totals).min(1)
    bonuses = _bonus(options, count_links(options, pairs))
    values = {
        "slots": _describe_slots(table, survey),
        "present": 1,
        "to_move": is_seat(table, table.mover) & (table.phase != OVER),
        "closer": is_seat(table, table.closer),
        "face_down": count_face_down(table) / COLUMNS,
        "one_left": count_face_down(table) == 1,
        "pairs": (pairs != NO_CARD).sum(1) / COLUMNS,
        "score": ((survey.costs * (survey.pairs == NO_CARD)).sum(1) - bonuses) / (50 * _POINT),
        "total": _clip(totals / options.target),
        "lead": _clip((rivals - totals) / 100),
        "draw_odds": (survey.odds * (survey.wants > 0)).sum(1) * 2,
        "draw_want": _clip((survey.odds * survey.wants).sum(1) * 2),
        "held_want": (survey.wants * survey.held).max(1),
        "held_ripple": _is_in(survey.can_ripple, kinds(options, table.held)),
        "top_want": (survey.wants * (survey.tops > 0)).max(1),
        "has_top": table.piles[:, 0] != NO_CARD,
        "has_second": table.piles[:, 1] != NO_CARD,
        "top": piles[:, 0],
        "second": piles[:, 1],
    }
    return concatenate_fields(f.SEAT_FIELDS, (table.players,), values)


def encode_features(options: Options, table: Table) -> Array:
    """Return the "features" observation of the table's first seat."""
    survey, pool = _make_survey(options, table), table.stock_pool
    # One call for all the cards is quicker to compile, and to run, than one for each.
    cards = _describe_cards(options, survey, jnp.append(table.held, table.piles[:, :2]))
    piles = cards[1:].reshape(table.players, 2, -1)
    values = rule_flags(options) | {
        "phase": table.phase == np.arange(len(Phase)),
        "holding": table.held != NO_CARD,
        "held": cards[0],
        "closed": table.closer != NOBODY,
        "fewest_down": count_face_down(table)[1:].min() / COLUMNS,
        "players": (table.players - MIN_PLAYERS) / (MAX_PLAYERS - MIN_PLAYERS),
        "draw_points": (pool * points(_RANKS)).sum() / jnp.maximum(pool.sum(), 1) / 10,
        "turns_used": table.turns / (options.turn_limit * table.players),
        "stock_size": table.stock_size / 100,
        "reshuffled": table.reshuffled,
        "unseen": table.unseen / 8,
        "stock_counts": table.stock_counts / 8,
        "rounds_left": (options.rounds > 0) / jnp.maximum(options.rounds - table.round, 1),
        "target": _clip((options.target - Rules.target) / Rules.target),
        "turn_limit": _clip((options.turn_limit - Rules.turn_limit) / Rules.turn_limit),
        "placements": _describe_placements(options, table, survey),
        "seats": pad_to_six_seats(_describe_seats(options, table, survey, piles)),
    }
    return concatenate_fields(f.FIELDS, (), values)
