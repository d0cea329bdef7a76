"""The "features" encoding of a table, for its first seat. `engine.feature_layout` defines it.

An array *by kind* has an entry for NO_CARD, which is 0, and then one for each rank. A *set*
of kinds is an integer with a bit for each, in the same order.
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
from .encodings import at_six_seats, face_down, is_seat, lay_out, rule_flags, shown_totals
from .scoring import block_bonus, count_links, kinds, linked, look_up, pair_kinds, partners, points
from .table import Options, Table

_RANKS = np.arange(RANKS, dtype=np.int8)
_POINT = 100  # costs are whole hundredths of a point: XLA on a CPU chooses between floats slowly
_MEAN_COST = round(MEAN_POINTS * _POINT)
_WANT_BASE, _WANT_UNIT, _EXTENSION_WANT = 20 * _POINT, 40 * _POINT, 10 * _POINT


class _Survey(NamedTuple):
    """How the cards relate."""

    kinds: Array  # (players, 10), like the next four
    pairs: Array  # the kind of the slot's pair
    costs: Array  # the card's points, or their mean if it is face down, times `_POINT`
    live: Array  # the kind, if the card is live
    pair_wants: Array  # the want for a card that would pair this one, times `_WANT_UNIT`
    wants: Array  # (players, 15): by kind
    can_ripple: Array  # (players,): the set of kinds that the seat has a ripple move with
    odds: Array  # (15,): by kind, that it is the next stock card; and the next three
    held: Array  # is it the held card's?
    tops: Array  # how many piles have it on top
    seconds: Array


def _bounded(value: Array) -> Array:
    return jnp.clip(value, -f.BOUND, f.BOUND)


def _by_kind(cards: Array) -> Array:
    """(..., cards, 15): True at each card's kind."""
    cards = cards[..., None]
    return (cards == np.arange(NO_CARD, RANKS, dtype=np.int8)) & (cards != NO_CARD)


def _highest_by_kind(grids: Array, values: Array) -> Array:
    """(players, 15): the highest value among each seat's slots of each kind, or 0."""
    highest = jnp.zeros((len(grids), 1 + RANKS), values.dtype)
    seats = np.arange(len(grids))[:, None]
    return highest.at[seats, grids - NO_CARD].max(values, mode="promise_in_bounds")


def _as_sets(cards: Array) -> Array:
    """For each card, the set of its kind alone. NO_CARD's is empty."""
    return jnp.int32(cards != NO_CARD) << (cards - NO_CARD)


def _is_in(kind_set: Array, cards: Array) -> Array:
    return kind_set & _as_sets(cards) != 0


def _repeated(cards: Array) -> Array:
    """The set of the kinds that occur more than once."""
    seen = repeated = jnp.int32(0)
    for kind in _as_sets(cards):
        seen, repeated = seen | kind, repeated | seen & kind
    return repeated


def _beside(by_slot: Array, edge: int) -> tuple[Array, Array]:
    """The values to each slot's left and right."""
    column = np.arange(SLOTS) % COLUMNS
    left, right = jnp.roll(by_slot, 1, axis=-1), jnp.roll(by_slot, -1, axis=-1)
    return jnp.where(column == 0, edge, left), jnp.where(column == COLUMNS - 1, edge, right)


def _links_beside(options: Options, pairs: Array, new_pairs: Array) -> Array:
    """The links that pairs of these kinds would have, each in its own slot's column."""
    left, right = _beside(pairs, NO_CARD)
    return jnp.int32(linked(options, left, new_pairs)) + linked(options, right, new_pairs)


def _bonus(options: Options, links: Array) -> Array:
    return block_bonus(options, links) * _POINT


def _survey(options: Options, table: Table) -> _Survey:
    grids, pairs = kinds(options, table.grids), jnp.tile(pair_kinds(options, table.grids), ROWS)
    unpaired, pool = pairs == NO_CARD, table.stock_pool
    costs = jnp.where(grids == NO_CARD, _MEAN_COST, points(table.grids) * _POINT)
    live = jnp.where(unpaired | options.same_rank_blocks, grids, NO_CARD)
    saved = costs + partners(costs) + _links_beside(options, pairs, grids) * LINK_BONUS * _POINT
    pair_wants = jnp.where(unpaired & (grids != NO_CARD), _WANT_BASE + saved, 0)
    can_grow = options.same_rank_blocks & ~unpaired & jnp.logical_or(*_beside(unpaired, False))
    wants = _highest_by_kind(grids, jnp.where(can_grow, _EXTENSION_WANT, pair_wants))
    in_stock = jnp.float32(pool) @ jnp.float32(_by_kind(kinds(options, _RANKS)))
    return _Survey(
        *(grids, pairs, costs, live, pair_wants),
        wants=wants / _WANT_UNIT,
        can_ripple=jnp.bitwise_or.reduce(_as_sets(grids) * (partners(grids) == NO_CARD), axis=1),
        odds=in_stock / jnp.maximum(pool.sum(), 1),
        held=_by_kind(kinds(options, table.held)),
        tops=_by_kind(kinds(options, table.piles[:, 0])).sum(0),
        seconds=_by_kind(kinds(options, table.piles[:, 1])).sum(0),
    )


def _describe_cards(options: Options, found: _Survey, cards: Array) -> Array:
    by_kind = {
        "odds": _bounded(found.odds * 8),
        "my_want": found.wants[0],
        "next_want": found.wants[1],
        "later_want": found.wants[2:].max(0, initial=0),
        "twins": jnp.maximum(found.held + found.tops + found.seconds - 1, 0) / 4,
    }
    card_kinds = kinds(options, cards)
    values = {name: look_up(each, card_kinds) for name, each in by_kind.items()} | {
        "points": points(cards) / 10,
        "my_ripple": _is_in(found.can_ripple[0], card_kinds),
        "next_ripple": _is_in(found.can_ripple[1], card_kinds),
    }
    return lay_out(f.CARD_FIELDS, cards.shape, values)


def _describe_slots(table: Table, found: _Survey) -> Array:
    def want_of(seat: int) -> Array:
        # A seat's want for its own card counts only if another live card is behind it.
        live = found.live[seat]
        alone = (live != NO_CARD) & ~_is_in(_repeated(live), live)
        is_own = np.arange(table.players)[:, None] == seat
        return look_up(found.wants[seat], jnp.where(is_own & alone, NO_CARD, found.kinds))

    values = {
        "face_down": found.kinds == NO_CARD,
        "paired": found.pairs != NO_CARD,
        "points": points(table.grids) / 10,
        "odds": look_up(_bounded(found.odds * 8), found.live),
        "held_matches": look_up(found.held, found.live),
        "top_matches": look_up(found.tops, found.live) > 0,
        "my_want": want_of(0),
        "next_want": want_of(1),
    }
    return lay_out(f.SLOT_FIELDS, table.grids.shape, values)


def _describe_placements(options: Options, table: Table, found: _Survey) -> Array:
    grid, pairs, costs = found.kinds[0], found.pairs[0], found.costs[0]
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
        "pair_want": partners(found.pair_wants[0]) / _WANT_UNIT,
        "second_matches": unpaired & (look_up(found.seconds, partners(grid)) > 0),
        "card_beside": (around == grid).sum(0) * (grid != NO_CARD) / 2,
        "held_beside": (around == held).sum(0) * (held != NO_CARD) / 2,
        "pairs_beside": jnp.stack(_beside(~unpaired, False)).sum(0) / 2,
    }
    return lay_out(f.PLACEMENT_FIELDS, (SLOTS,), values)


def _describe_seats(options: Options, table: Table, found: _Survey, piles: Array) -> Array:
    """`piles`, of shape (players, 2, 8), describes the top two cards of each."""
    totals, pairs = shown_totals(table), found.pairs[:, :COLUMNS]
    rivals = jnp.where(np.eye(table.players, dtype=bool), MAX_SHOWN_TOTAL, totals).min(1)
    bonuses = _bonus(options, count_links(options, pairs))
    values = {
        "slots": _describe_slots(table, found),
        "present": 1,
        "to_move": is_seat(table, table.mover) & (table.phase != OVER),
        "closer": is_seat(table, table.closer),
        "face_down": face_down(table) / COLUMNS,
        "one_left": face_down(table) == 1,
        "pairs": (pairs != NO_CARD).sum(1) / COLUMNS,
        "score": ((found.costs * (found.pairs == NO_CARD)).sum(1) - bonuses) / (50 * _POINT),
        "total": _bounded(totals / options.target),
        "lead": _bounded((rivals - totals) / 100),
        "draw_odds": (found.odds * (found.wants > 0)).sum(1) * 2,
        "draw_want": _bounded((found.odds * found.wants).sum(1) * 2),
        "held_want": (found.wants * found.held).max(1),
        "held_ripple": _is_in(found.can_ripple, kinds(options, table.held)),
        "top_want": (found.wants * (found.tops > 0)).max(1),
        "has_top": table.piles[:, 0] != NO_CARD,
        "has_second": table.piles[:, 1] != NO_CARD,
        "top": piles[:, 0],
        "second": piles[:, 1],
    }
    return lay_out(f.SEAT_FIELDS, (table.players,), values)


def encode_features(options: Options, table: Table) -> Array:
    found, pool = _survey(options, table), table.stock_pool
    # One call for all the cards is quicker to compile, and to run, than one for each.
    cards = _describe_cards(options, found, jnp.append(table.held, table.piles[:, :2]))
    piles = cards[1:].reshape(table.players, 2, -1)
    values = rule_flags(options) | {
        "phase": table.phase == np.arange(len(Phase)),
        "holding": table.held != NO_CARD,
        "held": cards[0],
        "closed": table.closer != NOBODY,
        "fewest_down": face_down(table)[1:].min() / COLUMNS,
        "players": (table.players - MIN_PLAYERS) / (MAX_PLAYERS - MIN_PLAYERS),
        "draw_points": (pool * points(_RANKS)).sum() / jnp.maximum(pool.sum(), 1) / 10,
        "turns_used": table.turns / (options.turn_limit * table.players),
        "stock_size": table.stock_size / 100,
        "reshuffled": table.reshuffled,
        "unseen": table.unseen / 8,
        "stock_counts": table.stock_counts / 8,
        "rounds_left": (options.rounds > 0) / jnp.maximum(options.rounds - table.round, 1),
        "target": _bounded((options.target - Rules.target) / Rules.target),
        "turn_limit": _bounded((options.turn_limit - Rules.turn_limit) / Rules.turn_limit),
        "placements": _describe_placements(options, table, found),
        "seats": at_six_seats(_describe_seats(options, table, found, piles)),
    }
    return lay_out(f.FIELDS, (), values)
