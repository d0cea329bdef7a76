"""Matching, pairs, Block Parties and the score of a grid. A grid's last axis has the slots."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ..core.cards import COLUMNS, NO_CARD, POINTS
from ..engine.scoring import ALL_LINKS, KINDS, LINK_BONUS
from .table import Options


def look_up(by_card: Any, cards: Array) -> Array:
    """Return each card's entry in a table that starts with the entry for NO_CARD."""
    return jnp.asarray(by_card).at[cards - NO_CARD].get(mode="clip")


def points(cards: Array) -> Array:
    return look_up([0, *POINTS], cards)


def kinds(options: Options, cards: Array) -> Array:
    """Return each card's kind. Two face-up cards match if their kinds are equal."""
    return jnp.where(options.match_by_points, look_up(KINDS[1], cards), cards)


def partners(by_slot: Array) -> Array:
    """Return, for each slot, the value of the other slot in its column."""
    return jnp.roll(by_slot, COLUMNS, axis=-1)


def pair_kinds(options: Options, grids: Array) -> Array:
    """Return the kind of each column's pair, or NO_CARD if it shows none."""
    tops, bottoms = jnp.split(kinds(options, grids), [COLUMNS], axis=-1)
    return jnp.where(tops == bottoms, tops, NO_CARD)


def linked(options: Options, pair: Array, neighbour: Array) -> Array:
    """Return whether adjacent columns with these pair kinds belong to one Block Party."""
    alike = (pair == neighbour) | jnp.logical_not(options.same_rank_blocks)
    return (pair != NO_CARD) & (neighbour != NO_CARD) & alike


def count_links(options: Options, pairs: Array) -> Array:
    """Count the adjacent pairs of columns that belong to one Block Party."""
    return linked(options, pairs[..., :-1], pairs[..., 1:]).sum(-1)


def block_bonus(options: Options, links: Array) -> Array:
    """Return the points that a grid's Block Parties subtract, given their number of links."""
    return jnp.where(links == ALL_LINKS, options.five_pair_bonus, LINK_BONUS * links)


def score(options: Options, grids: Array) -> Array:
    """Return the score of each grid's face-up cards."""
    pairs, by_slot = pair_kinds(options, grids), points(grids)
    unpaired = (by_slot[..., :COLUMNS] + by_slot[..., COLUMNS:]) * (pairs == NO_CARD)
    return jnp.int32(unpaired.sum(-1) - block_bonus(options, count_links(options, pairs)))
