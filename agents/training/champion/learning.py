"""Fitting the policy and the critic, which are two networks of the built-in architecture."""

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
_QUIET = 0.01
_AVERAGING = 1 / 24  # each step's share in the weights that play, which smooths out its noise
_GOAL_WEIGHTS = torch.tensor([1.0, 0.3])  # the win's targets are the noisier
_IMITATION = 0.3  # the cross-entropy's weight: it reaches a good move that has become unlikely
_POLICYS_VALUES = 0.01  # the policy's network learns values too, as a start for `--init`
_MASKED = -1e4

# From the logits, the values, and the rest of `Samples`, to the loss and a figure for the log.
Loss = Callable[..., tuple[Tensor, Tensor]]


def value_loss(
    logits: Tensor, values: Tensor, tried: Tensor, advantages: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss, and for the log, the margins' squared error. Both pairs of heads learn alike."""
    errors = values.unflatten(2, (VALUES // GOALS, GOALS)) - targets[:, :, None]  # type: ignore[no-untyped-call]
    players = (targets != 0).any(dim=2).sum(dim=1, keepdim=True).clamp(min=1)
    squares = ((errors * POINTS_PER_REWARD).square().mean(dim=2).sum(dim=1) / players).mean(dim=0)
    return squares @ _GOAL_WEIGHTS, squares[0]


def policy_loss(temperature: float) -> Loss:
    """The expected regret minus the entropy, and for the log, the likeliest move's regret."""

    def loss(
        logits: Tensor, values: Tensor, tried: Tensor, advantages: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_odds = logits.where(tried, _MASKED).log_softmax(dim=1)
        wanted = (advantages / temperature).where(tried, _MASKED).softmax(dim=1)
        regret = log_odds.exp() * (temperature * log_odds - advantages)
        total = (regret - _IMITATION * temperature * wanted * log_odds).sum(dim=1).mean()
        total += _POLICYS_VALUES * value_loss(logits, values, tried, advantages, targets)[0]
        chosen = advantages.gather(1, log_odds.argmax(dim=1, keepdim=True))
        return total, advantages.amax(dim=1).mean() - chosen.mean()

    return loss


def widened(old: Network) -> Network:
    """A network of the newest version that starts with the same outputs, very nearly."""
    if old.version == NEWEST:
        return old
    new, theirs = Network(old.width, NEWEST), len(old["their_column"])
    for name, shape in shapes(old.width, NEWEST).items():
        if name in old and old[name].shape == shape:
            new[name] = old[name]
    # New units must be active to learn at all, and nothing may hear much of them yet.
    new["their_column"] = initial_layer("their_column", new["their_column"].shape).numpy()
    new["seat_mix2"] = initial_layer("seat_mix2", new["seat_mix2"].shape).numpy() * _QUIET
    for name in ("their_column", "their_column_bias"):
        new[name][:theirs] = old[name]
    new["seat"][:, :theirs] = old["seat"][:, :theirs]
    new["seat"][:, old.width :][:, :SEAT_INPUTS] = old["seat"][:, theirs:]
    return new


class Student:
    """A network that learns. `average` follows its weights, and is what plays."""

    def __init__(self, first: Mapping[str, Array]) -> None:
        self._network, self.average = Network.of(first), Network.of(first)
        self._layers = {name: torch.from_numpy(value) for name, value in self._network.items()}
        self._optimiser, self._steps = Soap(self._layers.values(), lr=0), 0

    def learn(self, samples: Samples, order: Array, loss: Loss, rate: float) -> float:
        """One pass over the samples in this order. It returns the mean of the logged value."""
        figures = []
        for rows in np.array_split(order, max(len(order) // _BATCH, 1)):
            trace = self._network.trace(samples.features, rows)
            outputs = self._network.forward(samples.features, rows, trace)
            tensors = [torch.from_numpy(output).requires_grad_() for output in outputs]
            total, figure = loss(
                *tensors, *(torch.from_numpy(sample[rows]) for sample in samples[1:])
            )
            slopes = torch.autograd.grad(total, tensors, materialize_grads=True)
            gradient = self._network.backward(trace, *map(np.ascontiguousarray, slopes))
            for name, layer in self._layers.items():
                layer.grad = torch.from_numpy(gradient[name])
            self._steps += 1
            self._optimiser.param_groups[0]["lr"] = rate * min(1, self._steps / WARM_UP_STEPS)
            self._optimiser.step()
            for name, layer in self._layers.items():
                torch.from_numpy(self.average[name]).lerp_(layer, _AVERAGING)
            figures.append(figure.item())
        return float(np.mean(figures))
