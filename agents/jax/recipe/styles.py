"""Weak play, so that the networks meet the positions that anyone's games bring.

A seat's *style* is drawn for each round. It adds biases and noise to the true values of its moves,
which gives faults of habit, such as going out early, as well as slips.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ripple_env.core.actions import ACTIONS, DISCARD, DRAW_STOCK, TAKE_PILE
from ripple_env.core.cards import MAX_PLAYERS, SLOTS
from ripple_env.engine import feature_layout as f
from ripple_env.jax.scoring import partners

_MIXED_ROUNDS = 0.55  # the share with a weak seat
_STALLED_ROUNDS = 0.03  # the share in which no one goes out before some late turn
_WEAK_SEATS = 0.3  # in a mixed round, the share of the other seats that are weak too
_ODD_OPENINGS, _GREEDY_SEATS, _BIASED_TRAITS = 0.4, 0.2, 0.25  # shares of the weak seats
_BIAS_POINTS, _NOISE_POINTS, _SLIP_ODDS = (1, 20), (0.05, 3), (0.001, 0.5)  # log-uniform ranges
_GAIN_POINTS = 20  # the unit of a placement's `gain`
_NEVER = 1000  # points


class Style(NamedTuple):
    """Each array has a row a seat."""

    weak: Array
    greedy: Array  # it values a placement by the points that it saves at once
    biases: Array  # (players, traits): the points that it adds for each trait of a move
    opening: Array  # (players, 18): and for each flip
    noise: Array
    slips: Array  # the odds of a random move
    stalls_until: Array  # a share of the turn limit


def _traits(features: Array) -> Array:
    """(traits, 18): what a biased player might care about in each move. The first is going out."""
    seats = features[f.SEATS :].reshape(MAX_PLAYERS, -1)
    slots = seats[0, : f.SEAT_PRESENT].reshape(SLOTS, -1).T
    placements = features[f.PLACEMENTS : f.SEATS].reshape(SLOTS, -1).T
    down, action = slots[f.SLOT_DOWN], np.arange(ACTIONS)
    by_slot = jnp.vstack([down * seats[0, f.SEAT_ONE_LEFT], slots, partners(slots), placements])
    tops = seats[:, f.SEAT_TOP + np.array([f.CARD_POINTS, f.CARD_MY_WANT, f.CARD_NEXT_WANT])].T
    return jnp.vstack(
        [
            jnp.pad(by_slot, ((0, 0), (0, ACTIONS - SLOTS))),
            jnp.pad(tops, ((0, 0), (TAKE_PILE, 0))),
            action == np.array([[DISCARD], [DRAW_STOCK], [TAKE_PILE]]),
        ]
    )


def draw_style(players: int, key: Array) -> Style:
    keys = iter(jax.random.split(key, 16))
    traits = len(jax.eval_shape(_traits, np.zeros(f.SIZE, np.float32)))

    def sometimes(odds: float, *shape: int) -> Array:
        return jax.random.bernoulli(next(keys), odds, shape)

    def between(low: float, high: float) -> Array:
        return low * (high / low) ** jax.random.uniform(next(keys), (players,))

    one_seat = np.arange(players) == jax.random.randint(next(keys), (), 0, players)
    biases = jax.random.normal(next(keys), (players, traits)) * between(*_BIAS_POINTS)[:, None]
    opening = jax.random.uniform(next(keys), (players, ACTIONS)) * _NEVER
    return Style(
        weak=sometimes(_MIXED_ROUNDS) & (one_seat | sometimes(_WEAK_SEATS, players)),
        greedy=sometimes(_GREEDY_SEATS, players),
        biases=biases * sometimes(_BIASED_TRAITS, players, traits),
        opening=opening * sometimes(_ODD_OPENINGS, players, 1),
        noise=between(*_NOISE_POINTS),
        slips=between(*_SLIP_ODDS),
        stalls_until=jnp.full(players, sometimes(_STALLED_ROUNDS) * jax.random.uniform(next(keys))),
    )


def act(
    style: Style, features: Array, legal: Array, logits: Array, values: Array, key: Array
) -> Array:
    """One seat's move, given the policy's logits and the moves' values in points."""
    for_noise, for_slip = jax.random.split(key)
    gumbel, traits = jax.random.gumbel(for_noise, (ACTIONS,)), _traits(features)
    gains = features[f.PLACEMENTS + f.PLACE_GAIN : f.SEATS : f.PLACEMENT_WIDTH] * _GAIN_POINTS
    is_greedy = style.greedy & (features[f.HOLDING] > 0)
    values = jnp.where(is_greedy, jnp.pad(gains, (0, ACTIONS - SLOTS)), values)
    values += style.biases @ traits + style.opening * features[f.PHASE] + style.noise * gumbel
    values = jnp.where(jax.random.bernoulli(for_slip, style.slips), gumbel, values)
    stalling = traits[0] * (features[f.TURNS_USED] < style.stalls_until) * _NEVER
    liking = jnp.where(style.weak, values, logits + gumbel) - stalling
    return jnp.where(legal, liking, -jnp.inf).argmax()
