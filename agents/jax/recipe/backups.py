"""What each legal move is worth: the critic's mean over every card that it could reveal.

Values are by seat and goal, with shape (..., players, GOALS), in the units of the rewards.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import NO_CARD, RANKS
from ripple_env.engine.rewards import POINTS_PER_REWARD
from ripple_env.jax.branches import rarely, rows_of
from ripple_env.jax.features import encode_features
from ripple_env.jax.moves import cards_that_could_come, legal_actions, play
from ripple_env.jax.rounds import finish, margins, pay, turn_up
from ripple_env.jax.scoring import score
from ripple_env.jax.table import Options, Table

from ...network.architecture import GOALS, WIN_WEIGHT
from ..network import Weights, forward

_OUTCOMES_PER_GAME = 56  # room for the batch's mean; one position has up to 141
_SCORINGS = 16  # deals of the face-down cards, whose mean stands for a round's result


def critic_values(critic: Weights, tables: Table, features: Array) -> Array:
    values = forward(critic, features, tables.players)[1][:, : tables.players, :GOALS]
    return jax.vmap(Table.by_seat)(tables, values)


def back_up(critic: Weights, options: Options, tables: Table, keys: Array) -> tuple[Array, Array]:
    """The values (games, 18, players, GOALS), and the games whose outcomes all found room."""
    games = len(keys)
    odds = jax.vmap(_odds)(options, tables)
    counts = jnp.cumsum(odds.ravel() > 0)
    room = games * _OUTCOMES_PER_GAME
    outcomes = rows_of(counts, jnp.arange(room))
    game, action, card = jnp.unravel_index(outcomes, odds.shape)
    # A game's moves share one key, so that the luck of the scoring does not tell them apart.
    parents = jax.tree.map(lambda x: x[game], (options, tables, keys))
    children, features, paid, goes_on = jax.vmap(_outcome)(*parents, action, card)
    values = paid + goes_on * critic_values(critic, children, features)
    weights = odds.ravel().at[outcomes].get(mode="fill", fill_value=0)[:, None, None]
    means = jax.ops.segment_sum(
        values * weights, game * ACTIONS + action, games * ACTIONS, indices_are_sorted=True
    )
    return means.reshape(games, ACTIONS, -1, GOALS), counts.reshape(games, -1)[:, -1] <= room


def _odds(options: Options, table: Table) -> Array:
    """(18, 15): for each legal action, the odds of each rank, and then that no card shows."""
    pools = jax.vmap(functools.partial(cards_that_could_come, table))(np.arange(ACTIONS))
    sizes = pools.sum(1, keepdims=True)
    odds = jnp.hstack([pools / jnp.maximum(sizes, 1), sizes == 0])
    return odds * legal_actions(options, table)[:, None]


def _outcome(
    options: Options, table: Table, key: Array, action: Array, card: Array
) -> tuple[Table, Array, Array, Array]:
    """The next position, its features, the rewards, and for each goal whether it is still open."""
    table, round_ends = play(options, table, action, jnp.int8(jnp.where(card < RANKS, card, NO_CARD)))
    unscored = options, table.grids, table.face_down_pool, key
    scores = table.by_seat(rarely(round_ends, _mean_scores, unscored, jnp.zeros(table.players)))
    table, ending = finish(options, table, round_ends, key)
    paid = jnp.stack([margins(scores) / POINTS_PER_REWARD, pay("win", ending) * WIN_WEIGHT], axis=1)
    goes_on = jnp.array([[~round_ends, ~(ending.terminated | ending.truncated)]])
    return table, encode_features(options, table), paid, goes_on


def _mean_scores(options: Options, grids: Array, pool: Array, key: Array) -> Array:
    deals = jax.vmap(functools.partial(turn_up, grids, pool))(jax.random.split(key, _SCORINGS))
    return score(options, deals).mean(0)
