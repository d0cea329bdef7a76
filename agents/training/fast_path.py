"""Kernels that sample actions, and that compute `RipplePPO.loss` and its gradient without autograd.

A test checks them against the loss in torch, which is used for every other network and for any
subclass's loss.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.types import Array
from ripple_env.engine.jit import inline, kernel, scratch, subroutine

from ..networks.slots.layers import GOALS

POLICY_LOSS, VALUE_LOSS, ENTROPY_LOSS, APPROX_KL, CLIP_FRACTION, METRICS = range(6)


class Samples(NamedTuple):
    """What the loss needs of a rollout. Each array has a row for each step."""

    actions: Array
    masks: Array
    advantages: Array
    old_log_probs: Array
    seat_returns: Array
    in_self_play: Array


class Coefficients(NamedTuple):
    """The loss's settings for one minibatch."""

    clip: float
    value: float
    entropy: float
    barrier: float
    advantage_mean: float
    advantage_scale: float
    sample_weight: float  # one over the minibatch's size


@subroutine
def _softmax(logits: Array, mask: Array, legal: Array, probabilities: Array) -> tuple[int, Any]:
    """Write the legal actions into `legal`, and their probabilities into `probabilities`.

    Returns their number, and the log-sum-exp of their logits.
    """
    count = 0
    for action in range(ACTIONS):
        legal[count] = action
        count += mask[action]
    max_logit, total = np.float32(-np.inf), 0.0
    for index in range(count):
        max_logit = max(max_logit, logits[legal[index]])
    for index in range(count):
        probabilities[index] = math.exp(logits[legal[index]] - max_logit)
        total += probabilities[index]
    for index in range(ACTIONS):
        probabilities[index] *= 1 / total
    return count, max_logit + math.log(total)


@inline
def _value_offset(in_self_play: bool) -> int:
    """Return the index of the critic's first output for this kind of game.

    Its outputs for self-play come first, and then those for games against opponents.
    """
    return 0 if in_self_play else GOALS


@kernel
def sample_actions(
    logits: Array,
    values: Array,
    masks: Array,
    in_self_play: Array,
    draws: Array,  # uniform, from 0 to 1
    actions: Array,
    log_probs: Array,
    seat_values: Array,
) -> bool:
    """Sample a legal action for each row, and write it with its log-probability and values.

    Returns False if any of the network's outputs is not finite.
    """
    checksum = 0.0
    for row in range(len(logits)):
        legal, probabilities = scratch(ACTIONS, np.uint32), scratch(ACTIONS, np.float64)
        count, log_total = _softmax(logits[row], masks[row], legal, probabilities)
        chosen, cumulative = legal[0], 0.0
        for index in range(count):
            if probabilities[index] > 0 and cumulative <= draws[row]:
                chosen = legal[index]
            cumulative += probabilities[index]
        actions[row], log_probs[row] = chosen, logits[row, chosen] - log_total
        checksum += log_total
        for seat in range(MAX_PLAYERS):
            for goal in range(GOALS):
                value = values[row, seat, _value_offset(in_self_play[row]) + goal]
                seat_values[row, seat, goal] = value
                checksum += value
    return math.isfinite(checksum)


@inline
def _policy_gradient(
    logits: Array, samples: Any, row: int, coefficients: Any, metrics: Array
) -> None:
    """Overwrite one step's logits with the gradient of the clipped loss and the entropy bonus."""
    legal, probabilities = scratch(ACTIONS, np.uint32), scratch(ACTIONS, np.float64)
    count, log_total = _softmax(logits, samples.masks[row], legal, probabilities)

    log_ratio = logits[samples.actions[row]] - log_total - samples.old_log_probs[row]
    ratio = math.exp(log_ratio)
    clipped_ratio = min(max(ratio, 1.0 - coefficients.clip), 1.0 + coefficients.clip)
    advantage = (
        samples.advantages[row] - coefficients.advantage_mean
    ) * coefficients.advantage_scale
    objective = min(advantage * ratio, advantage * clipped_ratio)
    # Clipping stops the gradient.
    d_log_prob = -objective if advantage * ratio <= objective else 0.0

    log_probs, entropy, mean_log_prob = scratch(ACTIONS, np.float64), 0.0, 0.0
    for index in range(count):
        log_probs[index] = logits[legal[index]] - log_total
        entropy -= probabilities[index] * log_probs[index]
        mean_log_prob += log_probs[index] * (1 / count)
    for action in range(ACTIONS):
        logits[action] = 0
    for index in range(count):
        probability = probabilities[index]
        d_policy = d_log_prob * ((legal[index] == samples.actions[row]) - probability)
        d_entropy = -probability * (log_probs[index] + entropy)
        d_bonus = d_entropy + coefficients.barrier * (1 / count - probability)
        logits[legal[index]] = (
            d_policy - coefficients.entropy * d_bonus
        ) * coefficients.sample_weight

    metrics[POLICY_LOSS] -= objective
    metrics[ENTROPY_LOSS] -= entropy + coefficients.barrier * mean_log_prob
    metrics[APPROX_KL] += ratio - 1.0 - log_ratio
    metrics[CLIP_FRACTION] += ratio != clipped_ratio


@inline
def _value_gradient(
    values: Array, samples: Any, row: int, coefficients: Any, metrics: Array
) -> None:
    """Overwrite one step's values with the gradient of the critic's mean squared error."""
    offset, share = _value_offset(samples.in_self_play[row]), 1 / (MAX_PLAYERS * GOALS)
    slope, squares = 2 * share * coefficients.value * coefficients.sample_weight, 0.0
    for seat in range(MAX_PLAYERS):
        for goal in range(GOALS):
            error = values[seat, offset + goal] - samples.seat_returns[row, seat, goal]
            values[seat, goal] = values[seat, GOALS + goal] = 0
            values[seat, offset + goal] = slope * error
            squares += error * error
    metrics[VALUE_LOSS] += squares * share


@kernel
def loss_gradients(
    samples: Samples,
    coefficients: Coefficients,
    metrics: Array,
    rows: Array,
    logits: Array,
    values: Array,
) -> None:
    """Overwrite the logits and values with the loss's gradients, and add to `metrics`."""
    for index in range(len(rows)):
        _policy_gradient(logits[index], samples, rows[index], coefficients, metrics)
        _value_gradient(values[index], samples, rows[index], coefficients, metrics)
