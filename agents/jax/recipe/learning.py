"""Fitting the policy and the critic. They have one architecture, and are stacked in that order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ripple_env.engine.rewards import POINTS_PER_REWARD

from ...network.architecture import GOALS, UNBIASED, VALUES
from ..network import Weights, forward
from .self_play import Samples
from .soap import Moments, direction, fresh_moments, renew_bases

_BATCH, _EPOCHS, _WARM_UP_STEPS = 2048, 2, 200
# The policy's network learns values too, a little, so that `--init` has a critic to start from.
_POLICY_WEIGHTS, _VALUE_WEIGHTS = np.array([1.0, 0.0]), np.array([0.01, 1.0])
_GOAL_WEIGHTS = np.array([1.0, 0.3])  # the win's targets are the noisier
_IMITATION = 0.3  # the cross-entropy's weight: it reaches a good move that has become unlikely
_MASKED = -1e4


class Learner(NamedTuple):
    layers: dict[str, Array]  # (2, units, inputs + 1): each with its bias as the last column
    moments: dict[str, Moments]
    steps: Array


def learner_from(weights: Weights) -> Learner:
    layers = {
        name: jnp.stack([np.column_stack([matrix, *_bias(weights, name)])] * 2)
        for name, matrix in weights.items()
        if np.ndim(matrix) == 2
    }
    moments = {name: jax.vmap(fresh_moments)(each) for name, each in layers.items()}
    return Learner(layers, moments, jnp.int32(0))


def _bias(weights: Weights, name: str) -> list[Array]:
    return [weights[f"{name}_bias"]] if f"{name}_bias" in weights else []


def _weights(layers: dict[str, Array]) -> dict[str, Array]:
    weights = dict(layers)
    for name in set(layers) - set(UNBIASED):
        weights[name], weights[f"{name}_bias"] = layers[name][:, :-1], layers[name][:, -1]
    return weights


@jax.jit
def networks(learner: Learner) -> list[dict[str, Array]]:
    """The policy's weights, and the critic's."""
    return [_weights({name: x[index] for name, x in learner.layers.items()}) for index in range(2)]


def _loss(
    layers: dict[str, Array], shares: tuple[Array, Array], batch: Samples, temperature: Array
) -> tuple[Array, Array]:
    """Also the points that the likeliest move gives up, and the margins' squared error."""
    logits, values = forward(_weights(layers), batch.features)
    log_odds = jax.nn.log_softmax(jnp.where(batch.legal, logits, _MASKED))
    target = jax.nn.softmax(jnp.where(batch.legal, batch.advantages / temperature, _MASKED))
    regret = (jnp.exp(log_odds) * (temperature * log_odds - batch.advantages)).sum(1)
    policy_loss = regret - _IMITATION * temperature * (target * log_odds).sum(1)
    # Both pairs of heads learn the same values: see `architecture.VALUES`.
    errors = values.reshape(len(values), -1, VALUES // GOALS, GOALS) - batch.values[:, :, None]
    players = (batch.values[..., 0] != 0).sum(1).clip(1)
    squares = ((errors * POINTS_PER_REWARD) ** 2).mean(2).sum(1) / players[:, None]
    loss = shares[0] * policy_loss + shares[1] * (squares @ _GOAL_WEIGHTS)
    chosen = jnp.take_along_axis(batch.advantages, log_odds.argmax(1, keepdims=True), 1)[:, 0]
    figures = jnp.stack([batch.advantages.max(1) - chosen, squares[:, 0]])
    return (loss * batch.usable).mean(), (figures * batch.usable).mean(1)


@jax.jit
def learn(
    learner: Learner, parts: list[Samples], rate: Array, temperature: Array, key: Array
) -> tuple[Learner, Array]:
    """Also give the policy's mean regret and the critic's RMS error, in points."""
    samples = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)
    count = len(samples.usable)
    batch = min(_BATCH, count)
    orders = [jax.random.permutation(each, count) for each in jax.random.split(key, _EPOCHS)]
    batches = jnp.stack(orders)[:, : count // batch * batch].reshape(-1, batch)

    def step(learner: Learner, rows: Array) -> tuple[Learner, Array]:
        gradients, figures = jax.vmap(jax.grad(_loss, has_aux=True), (0, 0, None, None))(
            learner.layers,
            (_POLICY_WEIGHTS, _VALUE_WEIGHTS),
            jax.tree.map(lambda x: x[rows], samples),
            temperature,
        )
        steps, layers, moments = learner.steps + 1, {}, {}
        for name, gradient in gradients.items():
            moments[name], change = jax.vmap(direction, (0, 0, None))(
                learner.moments[name], gradient, steps
            )
            layers[name] = learner.layers[name] - rate * jnp.minimum(steps / _WARM_UP_STEPS, 1) * change
        return Learner(layers, moments, steps), jnp.diagonal(figures)

    learner, figures = jax.lax.scan(step, learner, batches)
    regret, squared_error = figures[: len(figures) // _EPOCHS].mean(0)
    return learner, jnp.stack([regret, squared_error**0.5])


@jax.jit
def with_new_bases(learner: Learner) -> Learner:
    with jax.default_matmul_precision("highest"):
        moments = {name: jax.vmap(renew_bases)(each) for name, each in learner.moments.items()}
    return learner._replace(moments=moments)
