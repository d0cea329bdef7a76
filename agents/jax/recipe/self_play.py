"""Playing games, and making the targets of the policy and the critic from them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS, DRAW_STOCK
from ripple_env.core.cards import MAX_PLAYERS, SLOTS
from ripple_env.engine import feature_layout as f
from ripple_env.engine.rewards import POINTS_PER_REWARD
from ripple_env.jax.branches import choose
from ripple_env.jax.features import encode_features
from ripple_env.jax.moves import cards_that_could_come, legal_actions, pick, play
from ripple_env.jax.rounds import finish
from ripple_env.jax.table import Options, Table, new_game

from ...network.architecture import MARGIN_GOAL, WIN_GOAL
from ..network import Weights, forward
from .backups import back_up, critic_values
from .styles import Style, act, draw_style

STEPS = 16  # in each game, between updates
_LENGTHS = (0, 0, 0, 1, 1, 1, 1, 3)  # of the games, in rounds; 0 plays to the target
_LAMBDA = 0.9
_NEAR_BEST = 0.5  # points: a move that loses more ends the trace, since it is not the policy's
_LATE_STARTS = 0.02  # the share of rounds whose count of turns starts anywhere below the limit
# A loop of moves agrees with any value, so backups alone never rule it out. From this share of the
# turn limit on, a move that brings a card to light earns a bonus, which grows to so many points.
_PATIENCE, _HASTE = 0.4, 6.0


class Games(NamedTuple):
    """Games at one table size, with a leading axis for the game."""

    options: Options
    table: Table
    style: Style


class Samples(NamedTuple):
    features: Array  # (n, 788)
    legal: Array  # (n, 18)
    advantages: Array  # (n, 18): in points, beside the policy's own choice
    values: Array  # (n, 6, GOALS): the critic's targets, from the mover leftwards
    usable: Array  # (n,)


@functools.partial(jax.jit, static_argnames=("players", "games"))
def start(options: Options, players: int, games: int, key: Array) -> Games:
    def one(rounds: Array, key: Array) -> Games:
        return Games(options._replace(rounds=rounds), new_game(players), draw_style(players, key))

    started: Games = jax.vmap(one)(np.resize(_LENGTHS, games), jax.random.split(key, games))
    return started


@jax.jit
def collect(policy: Weights, critic: Weights, games: Games, key: Array) -> tuple[Games, Samples]:
    """Play `STEPS` moves in each game. The critic's targets are exact backups, summed by TD(λ)."""
    players, rows = games.table.players, np.arange(len(games.table.mover))

    def step(games: Games, key: Array) -> tuple[Games, tuple[Array, ...]]:
        for_backups, for_acting, for_cards = jax.random.split(key, (3, len(rows)))
        options, table = games.options, games.table
        features = jax.vmap(encode_features)(options, table)
        legal = jax.vmap(legal_actions)(options, table)
        logits = forward(policy, features, players)[0]
        best = jnp.where(legal, logits, -jnp.inf).argmax(1)
        backups, usable = back_up(critic, options, table, for_backups)
        values = critic_values(critic, table, features)
        errors = (backups[rows, best] - values) * usable[:, None, None]

        own = backups[rows, :, table.mover] * POINTS_PER_REWARD
        # Only a game to a target is played for the win too. Any other is played for points.
        points = own[..., MARGIN_GOAL] + own[..., WIN_GOAL] * (options.rounds == 0)[:, None]
        points += _haste(features)
        advantages = (points - points[rows, best, None]) * legal
        style = jax.tree.map(lambda by_seat: by_seat[rows, table.mover], games.style)
        preferences = jnp.where(usable[:, None], advantages, logits)
        actions = jax.vmap(act)(style, features, legal, logits, preferences, for_acting)
        games, goes_on = jax.vmap(_advance)(games, actions, for_cards)
        traces = _LAMBDA * goes_on * (abs(advantages[rows, actions]) < _NEAR_BEST)[:, None, None]
        return games, (features, legal, advantages, usable, table.mover, values, errors, traces)

    def add_later_errors(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        errors, traces = step
        return (errors + traces * later,) * 2

    games, steps = jax.lax.scan(step, games, jax.random.split(key, STEPS))
    features, legal, advantages, usable, movers, values, errors, traces = steps
    _, errors = jax.lax.scan(add_later_errors, errors[0] * 0, (errors, traces), reverse=True)
    seats = (movers[..., None] + np.arange(players)) % players
    targets = jnp.take_along_axis(values + errors, seats[..., None], axis=2)
    targets = jnp.pad(targets, ((0, 0), (0, 0), (0, MAX_PLAYERS - players), (0, 0)))
    samples = Samples(features, legal, advantages, targets, usable)
    return games, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), samples)


def _haste(features: Array) -> Array:
    """(n, 18): the bonus against stalling."""
    face_down = features[:, f.SEATS + f.SLOT_DOWN + np.arange(SLOTS) * f.SLOT_WIDTH]
    reveals = jnp.pad(face_down, ((0, 0), (0, ACTIONS - SLOTS))).at[:, DRAW_STOCK].set(1)
    lateness = jnp.maximum(features[:, f.TURNS_USED, None] - _PATIENCE, 0) / (1 - _PATIENCE)
    return reveals * lateness * _HASTE


def _advance(games: Games, action: Array, key: Array) -> tuple[Games, Array]:
    """Move in one game. Also give (1, GOALS): whether each goal is still open."""
    options, table, style = games
    for_cards, for_style, for_start, for_turns = jax.random.split(key, 4)
    card = pick(cards_that_could_come(table, action), for_cards)
    table, round_ends = play(options, table, action, card)
    table, ending = finish(options, table, round_ends, for_cards)
    over = ending.terminated | ending.truncated
    table = choose(over, new_game(table.players), table)
    late = jax.random.randint(for_turns, (), 0, Rules.turn_limit) * table.players
    starts_late = round_ends & jax.random.bernoulli(for_start, _LATE_STARTS)
    table = table._replace(turns=jnp.where(starts_late, late, table.turns))
    style = choose(round_ends, draw_style(table.players, for_style), style)
    return Games(options, table, style), jnp.array([[~round_ends, ~over]])
