"""The network in torch, for any device. On one core of a CPU, the kernels are used instead."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, ROWS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout

from .. import trainable
from ..trainable import OUTPUT_GAIN, Outputs, Trainable
from .compiled import Backpropagation, LossFunction, Network
from .inputs import Inputs, arrange
from .layers import COLUMN_INPUTS, OPPONENTS, OWN_INPUTS, OWN_LOGITS, VALUES, shapes, version_of


class Slots(Trainable):
    """The network `slots-v0`, as the trainer uses it. `width` is the units for each slot."""

    takes_cpu_inputs = True  # they are sorted into slots and seats there
    version = 0
    _is_single_threaded, _packed = True, None

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = initial_layers(width, self.version)

    @property
    def network(self) -> Any:
        return self

    def layers_by_name(self) -> dict[str, Any]:
        return dict(self.layers._parameters)  # ParameterDict's own lookups slow a short run by 3%

    @property
    def hidden_size(self) -> int:
        return len(self.layers["trunk"])

    def run(self, inputs: trainable.Inputs) -> Outputs:
        return Outputs(*self(inputs.observation))

    def hidden(self, inputs: trainable.Inputs) -> Tensor:
        features = np.ascontiguousarray(inputs.observation.cpu(), np.float32)
        arranged = on_device(arrange(features), self.layers["slot"].device)
        return TorchNetwork(dict(self.layers)).body(arranged)[-1]

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Draw the initial weights again, from a generator that no other thread uses."""
        for name, shape in shapes(len(self.layers["slot"]), self.version).items():
            self.layers[name].copy_(initial_layer(name, shape, generator))

    def use_threads(self, threads: int) -> None:
        self._is_single_threaded = threads == 1

    @contextmanager
    def frozen_weights(self) -> Iterator[None]:
        self._packed = self._pack()  # once, and not for each move
        try:
            yield
        finally:
            self._packed = None

    @property
    def is_compiled(self) -> bool:
        """Whether the kernels run it, which they do on one thread of a CPU."""
        return self._is_single_threaded and self.layers["slot"].is_cpu

    def _pack(self) -> Network | None:
        """Return a copy of the weights packed for the kernels, or None if those are not in use."""
        if not self.is_compiled:
            return None
        layers = self.layers_by_name()
        return Network.of({name: layer.detach().numpy() for name, layer in layers.items()})

    def backpropagation(self, features: Array) -> Callable[[Array, LossFunction], None]:
        """Return a function that sets each layer's `grad` for some rows, without autograd.

        The layers must keep their present `grad` tensors while it is in use.
        """
        layers = self.layers_by_name()
        grads = {
            name: layer.grad.numpy() for name, layer in layers.items() if layer.grad is not None
        }
        passes = Backpropagation(len(layers["slot"]), self.version, features)

        def set_gradients(rows: Array, loss: LossFunction) -> None:
            weights = {name: layer.numpy(force=True) for name, layer in layers.items()}
            gradients = passes.gradients(weights, rows, loss)
            for name, grad in grads.items():
                grad[...] = gradients[name]

        return set_gradients

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits (n, 18), and values (n, 6, VALUES) by seat from the observer on."""
        if observation.shape[1:] != (feature_layout.SIZE,):  # the kernels check nothing
            raise ValueError(
                f"the network takes (n, {feature_layout.SIZE}), not {tuple(observation.shape)}"
            )
        features = np.ascontiguousarray(observation.cpu(), np.float32)
        rows = np.arange(len(observation))
        packed = None if torch.is_grad_enabled() else self._packed
        packed = packed or self._pack()
        if packed is None:
            return run_in_torch(self.layers, features)
        if not torch.is_grad_enabled():
            logits, values = packed.forward(features, rows)
            return torch.from_numpy(logits), torch.from_numpy(values)
        layers = (self.layers[name] for name in packed)
        outputs: tuple[Tensor, Tensor] = CompiledNetwork.apply(packed, features, rows, *layers)  # type: ignore[no-untyped-call]
        return outputs


class SlotsV1(Slots):
    """The network `slots-v1`, which also knows the opponents' turn order."""

    version = 1


def initial_layer(
    name: str, shape: tuple[int, ...], generator: torch.Generator | None = None
) -> Tensor:
    """Draw the initial values of one of the network's arrays."""
    if name.endswith("_bias"):
        return torch.zeros(shape)
    weights: Tensor = torch.randn(shape, generator=generator) / shape[1] ** 0.5
    if name == "trunk":
        # A rule that training never varies then has no effect at all, rather than a random one.
        weights[:, feature_layout.MATCH_BY_POINTS : feature_layout.PLACEMENTS] = 0
    return weights * OUTPUT_GAIN if name.endswith(("_out", "_question")) else weights


def initial_layers(width: int, version: int) -> nn.ParameterDict:
    """Draw the initial values of all the network's parameters."""
    return nn.ParameterDict(
        {name: initial_layer(name, shape) for name, shape in shapes(width, version).items()}
    )


def run_in_torch(layers: nn.ParameterDict, features: Array) -> tuple[Tensor, Tensor]:
    """Return the logits and values for a batch of features, by torch's own operations."""
    return TorchNetwork(dict(layers)).forward(on_device(arrange(features), layers["slot"].device))


class TorchNetwork:
    """The network's computation in torch's operations, on inputs from `arrange`."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights

    def body(self, x: Inputs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the hidden features of the observer's slots and columns, opponents and trunk."""
        layer, hidden = self._layer, self._hidden
        games, width = len(x.table), len(self.weights["slot"])

        slots = hidden("slot", x.own.reshape(-1, OWN_INPUTS)).reshape(ROWS, -1, width)
        columns = slots.sum(0)
        beside = (x.neighbours @ columns.reshape(COLUMNS, -1)).reshape(-1, width)
        columns = hidden("column", columns, onto=layer("neighbours", beside))
        grid = columns.reshape(COLUMNS, games, width).sum(0)

        their_columns = hidden("their_column", x.columns.reshape(-1, COLUMN_INPUTS))
        their_grids = their_columns.reshape(COLUMNS, len(x.seats), -1).sum(0)
        order = [x.order] if version_of(self.weights) else []
        seats = hidden("seat", _join(their_grids, x.seats, *order))
        players = x.present.sum(1)
        mean_seat = _sum_by(seats, x.game, games) / (players - 1)

        trunk = hidden("trunk", _join(x.table, grid, seats[x.first], mean_seat))
        return slots, columns, seats, trunk + hidden("trunk2", trunk)

    def forward(self, x: Inputs) -> tuple[Tensor, Tensor]:
        """Return logits (games, 18), and values (games, 6, VALUES) from the observer on."""
        layer, hidden = self._layer, self._hidden
        games, width = len(x.table), len(self.weights["slot"])
        players, knows_order = x.present.sum(1), version_of(self.weights)
        slots, columns, seats, trunk = self.body(x)

        # A slot's logit is how well it answers a question that its column and the trunk pose.
        question = layer("column_question", columns).reshape(COLUMNS, games, width)
        question = question + layer("trunk_question", trunk)
        answers = (slots * question.reshape(-1, width)).sum(2)
        slot_logits = answers.reshape(SLOTS, games).T / width**0.5

        context = layer("seat_context", trunk)[x.game]
        if knows_order:
            before = (_by_place(seats, x).cumsum(1)[x.game, x.place] - seats) / (
                players[x.game] - 1
            )
            context = layer("seats_before", before, onto=context)
        mixed = hidden("seat_mix", seats, onto=context)
        if knows_order:
            mixed = mixed + hidden("seat_mix2", mixed)
        theirs = _by_place(layer("seat_out", mixed), x)
        own = layer("own_out", trunk)

        logits = _join(slot_logits, own[:, :OWN_LOGITS], theirs[:, :, 0])
        values = _join(own[:, OWN_LOGITS:], theirs[:, :, 1:].reshape(games, -1))
        values = values.reshape(games, MAX_PLAYERS, VALUES)
        return logits, (values - (values.sum(1) / players)[:, None]) * x.present  # zero-sum

    def _layer(self, name: str, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """Apply a dense layer. One that is added `onto` another's output has no bias of its own."""
        if onto is None:
            return torch.addmm(self.weights[f"{name}_bias"], x, self.weights[name].T)
        return onto.addmm_(x, self.weights[name].T)

    def _hidden(self, name: str, x: Tensor, onto: Tensor | None = None) -> Tensor:
        return self._layer(name, x, onto).relu_()


def _join(*parts: Tensor) -> Tensor:
    return torch.cat(parts, dim=1)


def _sum_by(x: Tensor, group: Tensor, groups: int) -> Tensor:
    """Sum the rows of `x` within each group."""
    return x.new_zeros(groups, x.shape[1]).index_add_(0, group, x)


def _by_place(opponents: Tensor, x: Inputs) -> Tensor:
    """Arrange the opponents' rows as (games, 5, units), with zeros for empty seats."""
    places = _sum_by(opponents, x.game * OPPONENTS + x.place, len(x.table) * OPPONENTS)
    return places.reshape(len(x.table), OPPONENTS, -1)


def on_device(inputs: Inputs, device: torch.device) -> Inputs:
    """Convert the arrays of `Inputs` to tensors on a device."""
    return Inputs(*(torch.as_tensor(array, device=device) for array in inputs))


class CompiledNetwork(torch.autograd.Function):
    """The compiled passes as an autograd function. They take half of torch's time on one core."""

    @staticmethod
    def forward(
        context: Any, network: Network, features: Array, rows: Array, *layers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the kernels. `network` holds the values of `layers`, in the same order."""
        context.network, context.trace = network, network.trace(features, rows)
        logits, values = network.forward(features, rows, context.trace)
        return torch.from_numpy(logits), torch.from_numpy(values)

    @staticmethod
    def backward(context: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradient = context.network.backward(context.trace, *map(np.ascontiguousarray, outputs))
        return None, None, None, *map(torch.from_numpy, gradient.values())
