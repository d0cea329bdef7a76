"""The "cards" and "onehot" encodings of a table, for its first seat."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.actions import Phase
from ..core.cards import MAX_PLAYERS, NO_CARD, RANKS
from ..encodings import onehot
from ..engine.feature_layout import Field
from ..engine.scoring import ALL_LINKS, LINK_BONUS
from ..engine.state import (
    MAX_SHOWN_TOTAL,
    NOBODY,
    OVER,
    PILE_DEPTH,
    PILE_SIZE,
    SEAT_SIZE,
    TABLE_SIZE,
    TARGET,
)
from .table import Options, Table


def concatenate_fields(
    fields: Sequence[Field], shape: tuple[int, ...], values: Mapping[str, Any]
) -> Array:
    """Concatenate named values in the order of an encoding's fields, as (*shape, size)."""
    columns = []
    for field in fields:
        value = jnp.asarray(values[field.name], jnp.float32)
        value = jnp.broadcast_to(value, shape) if field.size == 1 else value
        columns.append(value.reshape(*shape, field.size))
    return jnp.concatenate(columns, axis=-1)


def pad_to_six_seats(rows: Array) -> Array:
    """Flatten one row for each seat, and append zeros for each empty seat."""
    others = np.zeros((MAX_PLAYERS - len(rows), rows.shape[1]), rows.dtype)
    return jnp.concatenate([rows.ravel(), others.ravel()])


def is_seat(table: Table, seat: Array) -> Array:
    """Return booleans of shape (players,), which are true in this seat's row."""
    return (table.first_seat + np.arange(table.players)) % table.players == seat


def count_face_down(table: Table) -> Array:
    """Return the number of face-down cards in each seat's grid."""
    return (table.grids == NO_CARD).sum(1)


def clipped_totals(table: Table) -> Array:
    """Return the totals, clipped to the 16 bits that the "cards" encoding has for them."""
    return jnp.clip(table.totals, -MAX_SHOWN_TOTAL, MAX_SHOWN_TOTAL)


def rule_flags(options: Options) -> dict[str, Any]:
    """Return the flags for the rule options, which "onehot" and "features" share."""
    return {
        "match_by_points": options.match_by_points,
        "same_rank_blocks": options.same_rank_blocks,
        "capped_bonus": options.five_pair_bonus < ALL_LINKS * LINK_BONUS,
        "any_ripple_start": options.any_ripple_start,
    }


def observation_mask(table: Table) -> Array:
    return pad_to_six_seats(table.grids != NO_CARD)


def encode_cards(options: Options, table: Table) -> Array:
    """Return the "cards" observation of the table's first seat."""
    in_table = options[: TABLE_SIZE - TARGET]  # the layout is frozen, so a later option stays out
    counters = jnp.stack([table.pile_sizes, clipped_totals(table), count_face_down(table)], axis=1)
    seats = zip(table.grids, table.piles[:, :PILE_DEPTH], counters, strict=True)
    empty_seat = np.where(np.arange(SEAT_SIZE) < PILE_SIZE, NO_CARD, 0)
    mover, closer = (
        (seat - table.first_seat) % table.players for seat in (table.mover, table.closer)
    )
    turn = (
        *(table.phase, mover, jnp.where(table.closer == NOBODY, NOBODY, closer), table.first_seat),
        *(table.held, table.held_from_stock, table.stock_size, table.reshuffled),
        *(table.turns, table.round),
    )
    entries = (
        *itertools.chain(*seats),
        np.tile(empty_seat, MAX_PLAYERS - table.players),
        *(table.unseen, table.stock_counts, *turn, np.array([table.players, *in_table])),
    )
    return jnp.hstack(entries, dtype=jnp.int16)


def encode_onehot(options: Options, table: Table) -> Array:
    """Return the "onehot" observation of the table's first seat."""
    seats = {
        "present": 1,
        "to_move": is_seat(table, table.mover) & (table.phase != OVER),
        "closer": is_seat(table, table.closer),
        "face_down": count_face_down(table) / 8,
        "pile_size": table.pile_sizes / 32,
        "total": table.totals / 128,
    }
    values = rule_flags(options) | {
        "unseen": table.unseen / 8,
        "stock_counts": table.stock_counts / 8,
        "phase": table.phase == np.arange(len(Phase)),
        "held_from_stock": table.held_from_stock,
        "stock_size": table.stock_size / 128,
        "reshuffled": table.reshuffled,
        "turns": table.turns / 128,
        "rounds_left": jnp.maximum(options.rounds - table.round, 0) / 8,
        "target": options.target / 128,
        "turn_limit": options.turn_limit / 128,
        "seats": pad_to_six_seats(concatenate_fields(onehot.SEAT_FIELDS, (table.players,), seats)),
    }
    cards = jnp.hstack([table.held, jnp.hstack([table.grids, table.piles[:, :PILE_DEPTH]]).ravel()])
    planes = (
        jnp.asarray(np.eye(1 + RANKS, RANKS, -1, np.float16)).at[cards - NO_CARD].get(mode="clip")
    )
    empty_seats = np.zeros(onehot.PLANES - planes.size, np.float16)
    rest = jnp.clip(concatenate_fields(onehot.FIELDS[1:], (), values), -onehot.BOUND, onehot.BOUND)
    return jnp.hstack([planes.ravel(), empty_seats, rest], dtype=jnp.float16)
