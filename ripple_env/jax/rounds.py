"""The end of a round: turning the cards up, scoring them, paying, and dealing again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.cards import MAX_CARDS, NO_CARD
from ..engine.rewards import POINTS_PER_REWARD
from ..engine.state import COPIES, OVER
from .branches import sparse_cond, tree_where
from .moves import rank_at
from .scoring import score
from .table import Options, Table, count_ranks, deal

_CARD_BITS = MAX_CARDS.bit_length()


class Ending(NamedTuple):
    """The scores and flags that a move produced. All are zero or false unless it ended a round."""

    scores: Array  # (players,), by seat
    totals: Array  # (players,), by seat
    terminated: Array
    truncated: Array


def turn_up(grids: Array, pool: Array, key: Array) -> Array:
    """Shuffle the pool, which counts cards by rank, and deal it to the face-down slots."""
    cards, face_down = np.arange(COPIES[len(grids)].sum(), dtype=np.uint32), grids == NO_CARD
    # Each card gets a distinct random sort key. Counting the lower keys is far quicker than a sort.
    # The first random number is skipped, since it chose the move's own card.
    sort_keys = jax.random.bits(key, (1 + len(cards),), jnp.uint32)[1:] << _CARD_BITS | cards
    slot_keys = sort_keys[jnp.cumsum(face_down).reshape(grids.shape) - 1]
    dealt = ((sort_keys < slot_keys[..., None]) & (cards < pool.sum())).sum(-1)
    return jnp.where(face_down, rank_at(pool, dealt), grids)


def _score_round(key: Array, options: Options, grids: Array, pool: Array) -> tuple[Array, ...]:
    """Return the grids face up, their scores, and the counts by rank of the cards turned up."""
    shown = turn_up(grids, pool, key)
    return shown, score(options, shown), count_ranks(jnp.where(grids == NO_CARD, shown, NO_CARD))


def finish_round(
    options: Options, table: Table, round_ends: Array, key: Array
) -> tuple[Table, Ending]:
    """If the round ends, score it, and then deal again or end the game."""
    # The key is passed as data, because it enters a loop over chunks.
    key_impl = jax.random.key_impl(key)
    grids, scores, turned_up = sparse_cond(
        round_ends,
        lambda bits, rest: _score_round(jax.random.wrap_key_data(bits, impl=key_impl), *rest),
        (jax.random.key_data(key), (options, table.grids, table.face_down_pool)),
        (table.grids, jnp.zeros_like(table.totals), jnp.zeros_like(table.unseen)),
    )
    table = table._replace(
        grids=grids, unseen=table.unseen - turned_up, totals=table.totals + scores
    )
    totals, played = table.by_seat(table.totals), table.round + 1
    to_target = jnp.equal(options.rounds, 0)
    decided = jnp.where(to_target, abs(totals).max() >= options.target, played == options.rounds)
    terminated = round_ends & decided
    truncated = round_ends & ~decided & to_target & (played == options.max_rounds)
    ending = Ending(table.by_seat(scores), totals * round_ends, terminated, truncated)
    over = terminated | truncated
    table = table._replace(phase=jnp.where(over, OVER, table.phase))
    return tree_where(round_ends & ~over, deal(totals, played), table), ending


def margins(scores: Array) -> Array:
    """Return, for each seat, the mean of the others' scores minus its own."""
    return (scores.sum() - scores) / (len(scores) - 1) - scores


def compute_rewards(reward: str, ending: Ending) -> Array:
    """Return each seat's reward for a move, of shape (players,)."""
    if reward != "win":
        points = margins(ending.scores) if reward == "margin" else -ending.scores
        return jnp.float32(points / POINTS_PER_REWARD)
    won = ending.totals == ending.totals.min()
    shares = jnp.where(won, 1 / won.sum(), -1 / jnp.maximum((~won).sum(), 1))
    return jnp.float32(jnp.where((ending.terminated | ending.truncated) & ~won.all(), shares, 0))
