"""The network in JAX, as a pure function of its weights."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, ROWS, SLOTS
from ripple_env.engine import feature_layout as f

from .inputs import ALL_DOWN, COLUMN_POSITIONS
from .layers import OWN_LOGITS, PLACES, version_of

Weights = Mapping[str, Any]


def forward(weights: Weights, features: Array) -> tuple[Array, Array]:
    """Map features (n, 788) to logits (n, 18), and values (n, 6, VALUES) from the observer on."""

    def layer(name: str, x: Array) -> Array:
        return x @ weights[name].T + weights.get(f"{name}_bias", 0)

    relu, games, width = jax.nn.relu, len(features), len(weights["slot"])
    by_seat = features[:, f.SEATS :].reshape(games, MAX_PLAYERS, f.SEAT_WIDTH)
    grids = by_seat[..., : f.SEAT_PRESENT].reshape(games, MAX_PLAYERS, ROWS, COLUMNS, f.SLOT_WIDTH)
    summaries = by_seat[..., f.SEAT_PRESENT :]
    present = by_seat[..., f.SEAT_PRESENT, None]
    players = present.sum(1, keepdims=True)

    placements = features[:, f.PLACEMENTS : f.SEATS].reshape(
        games, ROWS, COLUMNS, f.PLACEMENT_WIDTH
    )
    own = _join(grids[:, 0], placements)
    slots = relu(layer("slot", _join(own, own[:, ::-1], COLUMN_POSITIONS)))
    columns = slots.sum(1)
    columns = relu(layer("column", columns) + layer("neighbours", _neighbours(columns)))

    theirs = grids[:, 1:].sum(2)
    theirs = relu(layer("their_column", _join(theirs, _neighbours(theirs), COLUMN_POSITIONS)))
    place = np.arange(1, MAX_PLAYERS)[:, None]
    opponents = _join(theirs.sum(2), summaries[:, 1:], place == 1, place == players - 1)
    if version_of(weights):
        opponents = _join(opponents, _turn_order(by_seat, players))
    opponents = relu(layer("seat", opponents)) * present[:, 1:]
    mean_opponent = opponents.sum(1) / (players[:, 0] - 1)

    table = features[:, : f.PLACEMENTS], summaries[:, 0]
    trunk = relu(layer("trunk", _join(*table, columns.sum(1), opponents[:, 0], mean_opponent)))
    trunk += relu(layer("trunk2", trunk))

    # A slot's logit is how well it answers a question that its column and the trunk pose.
    question = layer("column_question", columns) + layer("trunk_question", trunk)[:, None]
    slot_logits = (slots * question[:, None]).sum(-1).reshape(games, SLOTS) / width**0.5

    mixed = layer("seat_mix", opponents) + layer("seat_context", trunk)[:, None]
    if version_of(weights):
        mixed += layer("seats_before", (opponents.cumsum(1) - opponents) / (players - 1))
    mixed = relu(mixed)
    if version_of(weights):
        mixed += relu(layer("seat_mix2", mixed))
    their_outputs, own_outputs = layer("seat_out", mixed) * present[:, 1:], layer("own_out", trunk)
    values = jnp.concatenate([own_outputs[:, None, OWN_LOGITS:], their_outputs[..., 1:]], axis=1)
    values = (values - values.sum(1, keepdims=True) / players) * present  # zero-sum
    return _join(slot_logits, own_outputs[:, :OWN_LOGITS], their_outputs[..., 0]), values


def _turn_order(by_seat: Array, players: Array) -> Array:
    """Describe each opponent's place in the turn order, with shape (n, 5, ORDER_INPUTS)."""
    face_up = by_seat[..., f.SEAT_PRESENT] * (1 - by_seat[..., f.SEAT_FACE_DOWN] / ALL_DOWN)
    urgency = jnp.stack([by_seat[..., f.SEAT_CLOSER], by_seat[..., f.SEAT_ONE_LEFT], face_up], -1)
    before = jax.lax.cummax(urgency[:, :-1], axis=1)
    after = jnp.pad(jax.lax.cummax(urgency[:, 2:], axis=1, reverse=True), [(0, 0), (0, 1), (0, 0)])
    place = np.arange(1, MAX_PLAYERS)[:, None]
    following = (players - 1 - place) / PLACES
    one_hot = jnp.broadcast_to(jnp.eye(PLACES + 1)[:, 1:], (*following.shape[:2], PLACES))
    return _join(one_hot, following, before, after)


def _join(first: Array, *others: Any) -> Array:
    """Concatenate on the last axis, broadcasting the others to the first's leading axes."""
    widened = (jnp.broadcast_to(other, (*first.shape[:-1], other.shape[-1])) for other in others)
    return jnp.concatenate([first, *widened], axis=-1, dtype=first.dtype)


def _neighbours(columns: Array) -> Array:
    """Return the sum of each column's left and right neighbours, for an array (..., 5, width)."""
    padded = jnp.pad(columns, [(0, 0)] * (columns.ndim - 2) + [(1, 1), (0, 0)])
    return padded[..., :-2, :] + padded[..., 2:, :]
