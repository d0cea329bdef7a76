"""What the trainer needs of a network."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array

OUTPUT_GAIN = 0.01  # of a last layer's first weights


class Trainable(nn.Module):
    """Its `forward` gives logits (n, 18) and values (n, 6, VALUES)."""

    network: Any  # the module that a user would know
    takes_cpu_inputs = False

    def layers_by_name(self) -> dict[str, nn.Parameter]:
        """By their names in a policy file."""
        return dict(self.named_parameters())

    def export(self) -> dict[str, Array]:
        """Its parameters, and its buffers as bytes, since those may be of any type."""
        layers = {name: layer.detach().cpu() for name, layer in self.layers_by_name().items()}
        buffers = {name: _as_bytes(buffer) for name, buffer in self.named_buffers()}
        return {name: tensor.numpy().copy() for name, tensor in (layers | buffers).items()}

    @torch.no_grad()
    def adopt(self, weights: Any) -> None:
        own = self.export()
        for name in sorted(own.keys() | weights.keys()):
            shapes = [np.shape(side[name]) if name in side else "absent" for side in (weights, own)]
            if shapes[0] != shapes[1]:
                raise BadValue(
                    f"the weights do not fit the network: {name} is {shapes[0]} in them, "
                    f"and {shapes[1]} in the network"
                )
        for name, layer in self.layers_by_name().items():
            layer.copy_(torch.tensor(weights[name]))
        for name, buffer in self.named_buffers():
            if buffer.numel():
                buffer.copy_(torch.tensor(weights[name]).view(buffer.dtype).view(buffer.shape))

    def fixed(self) -> AbstractContextManager[Any]:
        """Within this, its weights stay as they are."""
        return nullcontext()

    def use_threads(self, threads: int) -> None:
        """Is told how many torch will have."""

    def compile_now(self) -> None:
        """Compile whatever the first update would wait for."""


def _as_bytes(tensor: Tensor) -> Tensor:
    if not tensor.numel():
        return torch.empty(0, dtype=torch.uint8)
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
