"""`RipplePPO.loss` and its gradient by hand, for the compiled network, where autograd is the cost.

A test holds it to the loss in torch, which serves every other network and any subclass's loss.
"""

from typing import NamedTuple

import numpy as np

from ripple_env.core.types import Array

EPSILON = 1e-8
_MASKED_LOGIT, _LEAST_DRAW = np.float32(-1e8), 1e-6


class Coefficients(NamedTuple):
    clip: float
    value: float
    entropy: float
    barrier: float
    normalize_advantage: bool


def log_softmax(logits: Array, masks: Array) -> Array:
    """Of shape (18, n), since NumPy is slow over short rows."""
    masked = np.where(np.ascontiguousarray(masks.T), np.ascontiguousarray(logits.T), _MASKED_LOGIT)
    masked -= masked.max(axis=0)
    masked -= np.log(np.exp(masked).sum(axis=0))
    return masked


def sample(logits: Array, masks: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """Legal actions, and their log-probabilities."""
    log_probs = log_softmax(logits, masks)
    passed = np.tri(len(log_probs), dtype=np.float32) @ np.exp(log_probs)
    # Rounding must not let a draw fall beyond the last legal action, or before the first.
    draws = passed[-1] * generator.uniform(_LEAST_DRAW, 1 - _LEAST_DRAW, len(logits))
    actions = (passed < draws).sum(axis=0)
    return actions, log_probs[actions, np.arange(len(actions))]


def values_in_use(values: Array, in_self_play: Array) -> Array:
    """The critic has one set of outputs for self-play, and another for games against opponents."""
    halves = by_seat(np.ascontiguousarray(values))
    chosen = np.where(in_self_play[:, None], halves[..., 0], halves[..., 1])
    return chosen[..., None].view(np.float32)


def by_seat(values: Array) -> Array:
    """A view in which a seat's two goals are one item, which NumPy moves far faster than a pair."""
    return values.view(np.complex64)


def loss_and_gradients(
    outputs: tuple[Array, Array], batch: tuple[Array, ...], weight: Coefficients
) -> tuple[Array, Array, Array]:
    """The loss with its logged parts, and its gradients for the logits and for the values.

    `batch` is a `Minibatch` in NumPy, from `actions` to `in_self_play`.
    """
    (logits, values), rows = outputs, np.arange(len(outputs[0]))
    actions, masks, advantages, _, old_log_prob, seat_returns, in_self_play = batch
    log_probs, legal = log_softmax(logits, masks), np.ascontiguousarray(masks.T, np.float32)
    probabilities, log_ratio = np.exp(log_probs), log_probs[actions, rows] - old_log_prob
    log_probs *= legal

    if weight.normalize_advantage:
        advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + EPSILON)
    ratio = np.exp(log_ratio)
    clipped = ratio.clip(1 - weight.clip, 1 + weight.clip)
    gains = np.minimum(advantages * ratio, advantages * clipped)
    d_chosen = -gains * (advantages * ratio <= gains)  # a clipped gain has no gradient
    entropy, share = -(probabilities * log_probs).sum(axis=0), 1 / legal.sum(axis=0)
    bonus = entropy + weight.barrier * share * log_probs.sum(axis=0)
    d_bonus = weight.barrier * (legal * share - probabilities) - probabilities * (
        log_probs + entropy
    )
    d_logits = -weight.entropy * d_bonus - d_chosen * probabilities
    d_logits[actions, rows] += d_chosen

    errors, d_values = values_in_use(values, in_self_play) - seat_returns, np.zeros_like(values)
    slopes = by_seat(errors * (2 * weight.value / errors.size))[..., 0]
    for half, is_used in enumerate((in_self_play, ~in_self_play)):
        np.copyto(by_seat(d_values)[..., half], slopes, where=is_used[:, None])
    parts = [-gains.mean(), np.square(errors).mean(), -bonus.mean()]
    loss = parts[0] + weight.value * parts[1] + weight.entropy * parts[2]
    figures = [loss, *parts, (ratio - 1 - log_ratio).mean(), (ratio != clipped).mean()]
    return np.array(figures, np.float32), np.ascontiguousarray(d_logits.T) / len(rows), d_values
