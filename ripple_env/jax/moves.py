"""The moves of a round: flip, draw, place, ripple and discard. Row 0 of a table is the mover's."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.actions import DISCARD, DRAW_STOCK, TAKE_PILE
from ..core.cards import MAX_PLAYERS, NO_CARD, OPENING_FLIPS, RANKS, SLOTS
from ..engine.state import DRAW, FLIP, NOBODY, PLACE, RIPPLE
from .branches import tree_where
from .scoring import kinds, partners
from .table import Options, Table, count_ranks

_SLOTS = np.arange(SLOTS)


def ripple_moves(options: Options, grid: Array, card: Array) -> Array:
    """Return a mask of the face-down slots whose partner is face up and matches the card."""
    return (grid == NO_CARD) & (kinds(options, partners(grid)) == kinds(options, card))


def legal_actions(options: Options, table: Table) -> Array:
    """Return the mover's action mask, which is all false once the game is over."""
    grid, phase = table.grids[0], table.phase
    slots = (
        (phase == FLIP) & (grid == NO_CARD)
        | (phase == PLACE)
        | (phase == RIPPLE) & ripple_moves(options, grid, table.held)
    )
    piles = jnp.pad((phase == DRAW) & (table.pile_sizes > 0), (0, MAX_PLAYERS - table.players))
    return jnp.hstack([slots, (phase == PLACE) | (phase == RIPPLE), phase == DRAW, piles])


def possible_cards(table: Table, action: Array) -> Array:
    """Count by rank the cards that a legal action could reveal, or zeros if it reveals none."""
    turns_up = ((action == _SLOTS) & (table.grids[0] == NO_CARD)).any()
    return jnp.where(action == DRAW_STOCK, table.stock_pool, table.face_down_pool * turns_up)


def sample_card(pool: Array, key: Array) -> Array:
    """Sample a card from counts by rank, or return NO_CARD if they are all zero."""
    size = pool.sum(dtype=jnp.uint32)
    index = jax.random.bits(key, dtype=jnp.uint32) % jnp.maximum(size, 1)
    return jnp.where(size > 0, rank_at(pool, jnp.int32(index)), NO_CARD)


def rank_at(pool: Array, index: Array) -> Array:
    """Return the rank of the card at `index`, if the pool's cards were sorted by rank."""
    # This is a cumulative sum as a matrix product, since XLA on a CPU is slow at `cumsum`.
    passed = jnp.float32(pool) @ np.tri(RANKS, dtype=np.float32).T
    return (passed <= index[..., None]).sum(-1, dtype=jnp.int8)


def play(options: Options, table: Table, action: Array, card: Array) -> tuple[Table, Array]:
    """Play a legal action that reveals `card`. Return the table, and whether the round ends."""
    table = table._replace(unseen=table.unseen - count_ranks(card))
    flips, draws = table.phase == FLIP, action >= DRAW_STOCK
    flipped, has_flipped_all = _flip(table, action, card)
    placed, ripples_on = _place(options, table, action, card)
    discarded, round_ends = _end_turn(options, placed)

    turn_ends = ~flips & ~draws & ~ripples_on
    table = tree_where(draws, _draw(table, action, card), tree_where(turn_ends, discarded, placed))
    table = tree_where(flips, flipped, table)
    passes = jnp.where(flips, has_flipped_all, turn_ends & ~round_ends)
    following = table.rotated(1)
    table = tree_where(passes, following._replace(mover=following.first_seat), table)
    return table, turn_ends & round_ends


def _put(table: Table, slot: Array, card: Array) -> Array:
    """Return the grids with `card` in the mover's slot. Other actions change nothing."""
    is_mover = np.arange(table.players)[:, None] == 0
    return jnp.where(is_mover & (slot == _SLOTS), card, table.grids)


def _flip(table: Table, slot: Array, card: Array) -> tuple[Table, Array]:
    """Turn up an opening card. Return the table, and whether that was the mover's last flip."""
    done = (table.grids[0] != NO_CARD).sum() == OPENING_FLIPS - 1
    back_at_starter = done & (table.mover == (table.round - 1) % table.players)
    phase = jnp.int32(jnp.where(back_at_starter, DRAW, FLIP))
    return table._replace(grids=_put(table, slot, card), phase=phase), done


def _draw(table: Table, action: Array, card: Array) -> Table:
    """Give the mover `card` from the stock, or the top card of a pile."""
    from_stock, owner = action == DRAW_STOCK, np.arange(table.players) == action - TAKE_PILE
    top = jnp.where(owner, table.piles[:, 0], NO_CARD).max()
    popped = jnp.pad(table.piles[:, 1:], ((0, 0), (0, 1)), constant_values=NO_CARD)
    return table._replace(
        piles=jnp.where(owner[:, None], popped, table.piles),
        pile_sizes=table.pile_sizes - owner,
        discarded=table.discarded - count_ranks(top),
        stock_counts=table.stock_counts - count_ranks(card) * table.reshuffled,
        stock_size=table.stock_size - from_stock,
        held=jnp.where(from_stock, card, top),
        held_from_stock=from_stock,
        phase=jnp.int32(PLACE),
    )


def _place(options: Options, table: Table, action: Array, card: Array) -> tuple[Table, Array]:
    """Swap the held card into a slot. Return the table, and whether the freed card can ripple."""
    grid, chosen = table.grids[0], action == _SLOTS
    starts = ripple_moves(options, grid, table.held) | options.any_ripple_start & (grid == NO_CARD)
    came_out = jnp.where(chosen, grid, NO_CARD).max()
    held = jnp.where(action == DISCARD, table.held, jnp.maximum(came_out, card))
    grids = _put(table, action, table.held)
    ripples_on = (chosen & starts).any() & ripple_moves(options, grids[0], held).any()
    changes = {"held_from_stock": jnp.bool_(False), "phase": jnp.int32(RIPPLE)}
    return table._replace(grids=grids, held=held, **changes), ripples_on


def _end_turn(options: Options, table: Table) -> tuple[Table, Array]:
    """Discard the held card. Return the table, and whether that ends the round."""
    is_mover, turns = np.arange(table.players) == 0, table.turns + 1
    goes_out = (table.closer == NOBODY) & (table.grids[0] != NO_CARD).all()
    closer = jnp.where(goes_out, table.mover, table.closer)
    round_ends = jnp.where(
        closer == NOBODY,
        turns == options.turn_limit * table.players,
        closer == (table.mover + 1) % table.players,
    )
    pushed = jnp.hstack([jnp.full((table.players, 1), table.held), table.piles[:, :-1]])
    table = table._replace(
        piles=jnp.where(is_mover[:, None], pushed, table.piles),
        pile_sizes=table.pile_sizes + is_mover,
        discarded=table.discarded + count_ranks(table.held),
        held=jnp.int8(NO_CARD),
        phase=jnp.int32(DRAW),
        closer=closer,
        turns=turns,
    )
    return tree_where((table.stock_size == 0) & ~round_ends, _reshuffle(table), table), round_ends


def _reshuffle(table: Table) -> Table:
    """Make a new stock from every pile but its top card."""
    tops = count_ranks(table.piles[:, 0])
    stock = table.discarded - tops
    return table._replace(
        piles=jnp.where(np.arange(table.piles.shape[1]) == 0, table.piles, NO_CARD),
        pile_sizes=jnp.minimum(table.pile_sizes, 1),
        unseen=table.unseen + stock,
        stock_counts=stock,
        discarded=tops,
        stock_size=stock.sum(dtype=jnp.int32),
        reshuffled=jnp.bool_(True),
    )
