"""Kernels that sample actions, and that compute `RipplePPO.loss` and its gradient without autograd.

A test holds them to the loss in torch, which serves every other network and any subclass's loss.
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
    """List the legal actions and their probabilities.

    Returns how many there are, and the amount by which a logit exceeds its log-probability.
    """
    count = 0
    for action in range(ACTIONS):
        legal[count] = action
        count += mask[action]
    highest, total = np.float32(-np.inf), 0.0
    for index in range(count):
        highest = max(highest, logits[legal[index]])
    for index in range(count):
        probabilities[index] = math.exp(logits[legal[index]] - highest)
        total += probabilities[index]
    for index in range(ACTIONS):
        probabilities[index] *= 1 / total
    return count, highest + math.log(total)


@inline
def _first_value(in_self_play: bool) -> int:
    """The critic has one set of outputs for self-play, and then one for games against opponents."""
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
    """Write legal actions, their log-probabilities and the values in use. Say if all are finite."""
    checksum = 0.0
    for row in range(len(logits)):
        legal, probabilities = scratch(ACTIONS, np.uint32), scratch(ACTIONS, np.float64)
        count, shift = _softmax(logits[row], masks[row], legal, probabilities)
        chosen, passed = legal[0], 0.0
        for index in range(count):
            if probabilities[index] > 0 and passed <= draws[row]:
                chosen = legal[index]
            passed += probabilities[index]
        actions[row], log_probs[row] = chosen, logits[row, chosen] - shift
        checksum += shift
        for seat in range(MAX_PLAYERS):
            for goal in range(GOALS):
                value = values[row, seat, _first_value(in_self_play[row]) + goal]
                seat_values[row, seat, goal] = value
                checksum += value
    return math.isfinite(checksum)


@inline
def _policy_gradient(logits: Array, samples: Any, row: int, weight: Any, metrics: Array) -> None:
    """Overwrite one step's logits with the gradient of the clipped loss and the entropy bonus."""
    legal, probabilities = scratch(ACTIONS, np.uint32), scratch(ACTIONS, np.float64)
    count, shift = _softmax(logits, samples.masks[row], legal, probabilities)

    log_ratio = logits[samples.actions[row]] - shift - samples.old_log_probs[row]
    ratio = math.exp(log_ratio)
    clipped_ratio = min(max(ratio, 1.0 - weight.clip), 1.0 + weight.clip)
    advantage = (samples.advantages[row] - weight.advantage_mean) * weight.advantage_scale
    gain = min(advantage * ratio, advantage * clipped_ratio)
    d_log_prob = -gain if advantage * ratio <= gain else 0.0  # a clipped gain has no gradient

    log_probs, entropy, mean_log_prob = scratch(ACTIONS, np.float64), 0.0, 0.0
    for index in range(count):
        log_probs[index] = logits[legal[index]] - shift
        entropy -= probabilities[index] * log_probs[index]
        mean_log_prob += log_probs[index] * (1 / count)
    for action in range(ACTIONS):
        logits[action] = 0
    for index in range(count):
        probability = probabilities[index]
        d_policy = d_log_prob * ((legal[index] == samples.actions[row]) - probability)
        d_entropy = -probability * (log_probs[index] + entropy)
        d_bonus = d_entropy + weight.barrier * (1 / count - probability)
        logits[legal[index]] = (d_policy - weight.entropy * d_bonus) * weight.sample_weight

    metrics[POLICY_LOSS] -= gain
    metrics[ENTROPY_LOSS] -= entropy + weight.barrier * mean_log_prob
    metrics[APPROX_KL] += ratio - 1.0 - log_ratio
    metrics[CLIP_FRACTION] += ratio != clipped_ratio


@inline
def _value_gradient(values: Array, samples: Any, row: int, weight: Any, metrics: Array) -> None:
    """Overwrite one step's values with the gradient of the critic's mean squared error."""
    first, share = _first_value(samples.in_self_play[row]), 1 / (MAX_PLAYERS * GOALS)
    slope, squares = 2 * share * weight.value * weight.sample_weight, 0.0
    for seat in range(MAX_PLAYERS):
        for goal in range(GOALS):
            error = values[seat, first + goal] - samples.seat_returns[row, seat, goal]
            values[seat, goal] = values[seat, GOALS + goal] = 0
            values[seat, first + goal] = slope * error
            squares += error * error
    metrics[VALUE_LOSS] += squares * share


@kernel
def loss_gradients(
    samples: Samples,
    weight: Coefficients,
    metrics: Array,
    rows: Array,
    logits: Array,
    values: Array,
) -> None:
    """Overwrite some steps' outputs with the loss's gradients, and add to the sums of `metrics`."""
    for index in range(len(rows)):
        _policy_gradient(logits[index], samples, rows[index], weight, metrics)
        _value_gradient(values[index], samples, rows[index], weight, metrics)
