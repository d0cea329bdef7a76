"""Fit the policy and the critic, which are two networks of the built-in architecture."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from ripple_env.core.types import Array
from ripple_env.engine.rewards import POINTS_PER_REWARD

from ...networks.slots.compiled import Network
from ...networks.slots.in_torch import initial_layer
from ...networks.slots.layers import GOALS, NEWEST, SEAT_INPUTS, VALUES, shapes
from ..optimiser import Soap
from ..ppo import WARM_UP_STEPS
from .self_play import Samples

_BATCH = 1024
_NEW_UNIT_SCALE = 0.01
_AVERAGING = 1 / 24  # each step's share in the moving average, which smooths out its noise
_GOAL_WEIGHTS = torch.tensor([1.0, 0.3])  # the win's targets are the noisier
_IMITATION = 0.3  # the weight of a cross-entropy term, which revives good but unlikely moves
_POLICY_VALUE_WEIGHT = 0.01  # the policy's network learns values too, as a start for `--init`
_MASKED = -1e4

# Takes the logits, the values and the rest of `Samples`. Returns the loss, and a metric to log.
Loss = Callable[..., tuple[Tensor, Tensor]]


def value_loss(
    logits: Tensor, values: Tensor, tried: Tensor, advantages: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the critic's loss, and the margins' mean squared error for the log.

    Its heads for self-play and for opponents get the same targets.
    """
    errors = values.unflatten(2, (VALUES // GOALS, GOALS)) - targets[:, :, None]  # type: ignore[no-untyped-call]
    players = (targets != 0).any(dim=2).sum(dim=1, keepdim=True).clamp(min=1)
    squares = ((errors * POINTS_PER_REWARD).square().mean(dim=2).sum(dim=1) / players).mean(dim=0)
    return squares @ _GOAL_WEIGHTS, squares[0]


def policy_loss(temperature: float) -> Loss:
    """Return the policy's loss function: the expected regret, minus the entropy.

    That function also returns the regret of the likeliest move, for the log.
    """

    def loss(
        logits: Tensor, values: Tensor, tried: Tensor, advantages: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_probs = logits.where(tried, _MASKED).log_softmax(dim=1)
        target_probs = (advantages / temperature).where(tried, _MASKED).softmax(dim=1)
        regret = log_probs.exp() * (temperature * log_probs - advantages)
        total = (regret - _IMITATION * temperature * target_probs * log_probs).sum(dim=1).mean()
        total += _POLICY_VALUE_WEIGHT * value_loss(logits, values, tried, advantages, targets)[0]
        chosen = advantages.gather(1, log_probs.argmax(dim=1, keepdim=True))
        return total, advantages.amax(dim=1).mean() - chosen.mean()

    return loss


def to_newest_version(old: Network) -> Network:
    """Convert a network to the newest architecture, with very nearly the same outputs."""
    if old.version == NEWEST:
        return old
    new, old_units = Network(old.width, NEWEST), len(old["their_column"])
    for name, shape in shapes(old.width, NEWEST).items():
        if name in old and old[name].shape == shape:
            new[name] = old[name]
    # New units must be active to learn at all, but their effect on the outputs must start small.
    new["their_column"] = initial_layer("their_column", new["their_column"].shape).numpy()
    new["seat_mix2"] = initial_layer("seat_mix2", new["seat_mix2"].shape).numpy() * _NEW_UNIT_SCALE
    for name in ("their_column", "their_column_bias"):
        new[name][:old_units] = old[name]
    new["seat"][:, :old_units] = old["seat"][:, :old_units]
    new["seat"][:, old.width :][:, :SEAT_INPUTS] = old["seat"][:, old_units:]
    return new


class Learner:
    """A network in training. `average` is a moving average of its weights, and is what plays."""

    def __init__(self, initial: Mapping[str, Array]) -> None:
        self._network, self.average = Network.of(initial), Network.of(initial)
        self._layers = {name: torch.from_numpy(value) for name, value in self._network.items()}
        self._optimiser, self._steps = Soap(self._layers.values(), lr=0), 0

    def learn(self, samples: Samples, order: Array, loss: Loss, rate: float) -> float:
        """Make one pass over the samples in this order, and return the mean logged metric."""
        metrics = []
        for rows in np.array_split(order, max(len(order) // _BATCH, 1)):
            trace = self._network.trace(samples.features, rows)
            outputs = self._network.forward(samples.features, rows, trace)
            tensors = [torch.from_numpy(output).requires_grad_() for output in outputs]
            total, metric = loss(
                *tensors, *(torch.from_numpy(sample[rows]) for sample in samples[1:])
            )
            output_gradients = torch.autograd.grad(total, tensors, materialize_grads=True)
            gradient = self._network.backward(trace, *map(np.ascontiguousarray, output_gradients))
            for name, layer in self._layers.items():
                layer.grad = torch.from_numpy(gradient[name])
            self._steps += 1
            self._optimiser.param_groups[0]["lr"] = rate * min(1, self._steps / WARM_UP_STEPS)
            self._optimiser.step()
            for name, layer in self._layers.items():
                torch.from_numpy(self.average[name]).lerp_(layer, _AVERAGING)
            metrics.append(metric.item())
        return float(np.mean(metrics))
