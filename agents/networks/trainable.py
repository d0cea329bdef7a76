"""The interface that the trainer needs of a network."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array
from ripple_env.policies import feed

from .signature import PLAIN, Signature

OUTPUT_GAIN = 0.01  # the scale of an output layer's initial weights


class Inputs(NamedTuple):
    """A batch for a network.

    For a network with memory, the rows may be whole sequences, ordered by time as in torch's
    `PackedSequence`: first every sequence's first step, then the second steps, and so on.

    Attributes:
        observation: A float32 tensor, or a dict of them.
        opponent_moves: A float32 tensor, if the network takes them.
        state: Each sequence's memory before its first step. By default, the initial state.
        starts: Which sequences begin a game, and so take the initial state.
        batch_sizes: The number of rows at each time. By default, each row is a sequence.
    """

    observation: Any
    opponent_moves: Tensor | None = None
    state: Tensor | None = None
    starts: Tensor | None = None
    batch_sizes: list[int] | None = None


class Outputs(NamedTuple):
    """A network's outputs for a batch."""

    logits: Tensor  # (n, 18)
    values: Tensor  # (n, 6, VALUES), for the seats from the observer on
    state: Tensor | None = None  # after the last step, if the network has memory


class Trainable(nn.Module):
    """A policy network together with its value heads."""

    network: Any  # the module without the value heads that we add
    signature: Signature = PLAIN
    takes_cpu_inputs = False

    def run(self, inputs: Inputs) -> Outputs:
        """Return the logits, the values and any new recurrent state."""
        raise NotImplementedError

    def hidden(self, inputs: Inputs) -> Tensor:
        """Return the last hidden layer, of shape (n, hidden_size)."""
        raise NotImplementedError

    @property
    def hidden_size(self) -> int:
        raise NotImplementedError

    def to_inputs(self, observations: Mapping[str, Any], rows: Array | None = None) -> Inputs:
        """Convert a batch of observations, or some of its rows, to tensors on the right device."""
        device = "cpu" if self.takes_cpu_inputs else next(self.parameters(), torch.empty(0)).device

        def convert(key: str) -> Tensor:
            array = observations[key] if rows is None else observations[key].take(rows, axis=0)
            return torch.as_tensor(array, device=device).float()

        keys, table = self.signature.dict_keys, self.signature.moves_table
        observation = {key: convert(key) for key in keys} if keys else convert("observation")
        if table is None:
            return Inputs(observation)
        moves = convert(feed.OPPONENT_MOVES_KEY)
        missing = max(0, feed.empty_moves(0, table).shape[1] - moves.shape[1])
        return Inputs(observation, nn.functional.pad(moves, (0, 0, 0, missing)))

    def layers_by_name(self) -> dict[str, nn.Parameter]:
        """Return its parameters, by their names in a policy file."""
        return dict(self.named_parameters())

    def to_arrays(self) -> dict[str, Array]:
        """Return a copy of its parameters, and of its buffers as bytes, since their types vary."""
        layers = {name: layer.detach().cpu() for name, layer in self.layers_by_name().items()}
        buffers = {name: _as_bytes(buffer) for name, buffer in self.named_buffers()}
        return {name: tensor.numpy().copy() for name, tensor in (layers | buffers).items()}

    @torch.no_grad()
    def load_arrays(self, weights: Any) -> None:
        """Load weights from `to_arrays`, after checking that their names and shapes fit."""
        current = self.to_arrays()
        for name in sorted(current.keys() | weights.keys()):
            shapes = [
                np.shape(side[name]) if name in side else "absent" for side in (weights, current)
            ]
            if shapes[0] != shapes[1]:
                raise RippleValueError(
                    f"the weights do not fit the network: {name} is {shapes[0]} in them, "
                    f"and {shapes[1]} in the network"
                )
        for name, layer in self.layers_by_name().items():
            layer.copy_(torch.tensor(weights[name]))
        for name, buffer in self.named_buffers():
            if buffer.numel():
                buffer.copy_(torch.tensor(weights[name]).view(buffer.dtype).view(buffer.shape))

    def frozen_weights(self) -> AbstractContextManager[Any]:
        """Return a context in which the weights will not change, so that they can be cached."""
        return nullcontext()

    def use_threads(self, threads: int) -> None:
        """Tell it how many threads torch will have, so that it can choose how to run."""


def _as_bytes(tensor: Tensor) -> Tensor:
    """Return a tensor's content as a flat tensor of bytes."""
    if not tensor.numel():
        return torch.empty(0, dtype=torch.uint8)
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
