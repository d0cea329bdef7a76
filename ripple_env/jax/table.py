"""A position. It has no hidden cards: each is sampled from the unseen ones as it is revealed."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.cards import NO_CARD, RANKS, SLOTS
from ..core.rules import Rules
from ..engine.state import COPIES, FLIP, NOBODY


class Options(NamedTuple):
    """`Rules` as numbers, named as in the "cards" encoding. The arrays' shapes give the players."""

    target: Any
    rounds: Any  # 0 in a game to a target
    match_by_points: Any
    same_rank_blocks: Any
    five_pair_bonus: Any
    any_ripple_start: Any
    turn_limit: Any
    max_rounds: Any

    @classmethod
    def of(cls, rules: Rules) -> "Options":
        return cls(
            rules.target,
            rules.rounds or 0,
            rules.match_by == "points",
            rules.block_party == "same",
            rules.five_pair_bonus,
            rules.ripple_start == "any",
            rules.turn_limit,
            rules.max_rounds,
        )


class Table(NamedTuple):
    """A position. Arrays with a row for each seat start at `first_seat`, normally the mover."""

    grids: Array  # (players, 10): ranks, or NO_CARD where face down
    piles: Array  # (players, cards): topmost first, and then NO_CARD
    pile_sizes: Array  # (players,)
    totals: Array  # (players,)
    unseen: Array  # (14,): the cards in the stock or face down, by rank
    stock_counts: Array  # (14,): the stock by rank; zeros until a reshuffle
    discarded: Array  # (14,): the cards in the piles, by rank
    stock_size: Array
    reshuffled: Array
    phase: Array
    first_seat: Array
    mover: Array
    closer: Array  # NOBODY until someone goes out
    held: Array
    held_from_stock: Array
    turns: Array  # finished in this round
    round: Array

    @property
    def players(self) -> int:
        return int(self.grids.shape[-2])

    @property
    def stock_pool(self) -> Array:
        """The cards that could be on top of the stock, by rank."""
        return jnp.where(self.reshuffled, self.stock_counts, self.unseen)

    @property
    def face_down_pool(self) -> Array:
        """The cards that could lie in a face-down slot, by rank."""
        return self.unseen - self.stock_counts

    def rotated(self, seats: Any) -> "Table":
        """Return the same position, with its rows starting this many seats further to the left."""
        rows = ("grids", "piles", "pile_sizes", "totals")
        moved = {name: jnp.roll(getattr(self, name), -seats, axis=0) for name in rows}
        return self._replace(first_seat=(self.first_seat + seats) % self.players, **moved)

    def by_seat(self, rows: Array) -> Array:
        """Reorder an array from the table's rows to absolute seats."""
        return rows[(jnp.arange(self.players) - self.first_seat) % self.players]


def deal(totals: Array, number: Any) -> Table:
    """Return the start of the round with this number, given the totals by seat."""
    players = len(totals)
    stock_size = int(COPIES[players].sum()) - players * SLOTS
    starter, no_cards = jnp.int32(number % players), jnp.zeros(RANKS, jnp.int8)
    return Table(
        grids=jnp.full((players, SLOTS), NO_CARD, jnp.int8),
        piles=jnp.full((players, stock_size), NO_CARD, jnp.int8),
        pile_sizes=jnp.zeros(players, jnp.int8),
        totals=totals[(jnp.arange(players) + starter) % players],
        unseen=jnp.asarray(COPIES[players], jnp.int8),
        stock_counts=no_cards,
        discarded=no_cards,
        stock_size=jnp.int32(stock_size),
        reshuffled=jnp.bool_(False),
        phase=jnp.int32(FLIP),
        first_seat=starter,
        mover=starter,
        closer=jnp.int32(NOBODY),
        held=jnp.int8(NO_CARD),
        held_from_stock=jnp.bool_(False),
        turns=jnp.int32(0),
        round=jnp.int32(number),
    )


def new_game(players: int) -> Table:
    return deal(jnp.zeros(players, jnp.int32), 0)


def count_ranks(cards: Array) -> Array:
    """Count the cards of each rank, as an array of shape (14,). NO_CARD is ignored."""
    return (jnp.ravel(cards)[:, None] == np.arange(RANKS, dtype=np.int8)).sum(0, dtype=jnp.int8)


def seen_by(table: Table, seat: Any) -> Table:
    """Return the table as a seat sees it, without a card that another has drawn from the stock."""
    hidden = table.held_from_stock & (seat != table.mover)
    card = count_ranks(table.held) * hidden
    return table.rotated(seat - table.first_seat)._replace(
        held=jnp.where(hidden, NO_CARD, table.held),
        unseen=table.unseen + card,
        stock_counts=table.stock_counts + card * table.reshuffled,
    )
