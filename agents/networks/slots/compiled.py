"""A network's weights, packed for the kernels, and the calls that run them."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout
from ripple_env.engine.jit import CACHE_LINE
from ripple_env.engine.lanes import LANES

from .activations import BLOCK, space_for
from .backward import backward
from .forward import forward
from .layers import VALUES, layer_shapes, shapes, version_of

# Takes some rows with their logits and values, and overwrites those two with their gradients.
LossFunction: TypeAlias = Callable[[Array, Array, Array], None]

_ROWS_AT_ONCE = 4 * BLOCK  # few enough that their activations stay in the processor's cache


class Trace(NamedTuple):
    """What a forward pass leaves for the backward pass."""

    features: Array
    rows: Array
    spaces: Array


@functools.cache
def _lay_out(width: int, version: int) -> tuple[dict[str, tuple[int, tuple[int, ...]]], Array, int]:
    """Return each array's offset and shape when packed, the kernels' layout, and the total size."""
    places: dict[str, tuple[int, tuple[int, ...]]] = {}
    layout, size = [], 0
    for name, (units, inputs) in layer_shapes(width, version).items():
        layout.append((units, inputs, size))
        places[name] = size, (inputs, units)
        places[f"{name}_bias"] = size + inputs * units, (units,)
        size += -(-(inputs + 1) * units // LANES) * LANES
    return {name: places[name] for name in shapes(width, version)}, np.array(layout), size


class Network(Mapping[str, Array]):
    """A network's weights in one packed array, which the kernels run.

    As a mapping, it gives writable views, by the names in `layers.shapes`.
    """

    def __init__(self, width: int, version: int) -> None:
        self.width = width
        self._places, self._layout, size = _lay_out(width, version)
        self._packed = _aligned_zeros(size)

    @classmethod
    def of(cls, weights: Mapping[str, Array]) -> "Network":
        """Pack a copy of these weights."""
        network = cls(len(weights["slot"]), version_of(weights))
        for name in network:
            network[name] = weights[name]
        return network

    @property
    def version(self) -> int:
        return version_of(self._places)

    def __getitem__(self, name: str) -> Array:
        start, shape = self._places[name]
        return np.ndarray(shape, np.float32, self._packed, start * self._packed.itemsize).T

    def __setitem__(self, name: str, array: Array) -> None:
        self[name][...] = array

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    @staticmethod
    def outputs_for(rows: int) -> tuple[Array, Array]:
        """Allocate the logits and the values for this many rows."""
        return np.empty((rows, ACTIONS), np.float32), np.empty(
            (rows, MAX_PLAYERS, VALUES), np.float32
        )

    def forward(
        self, features: Array, rows: Array, trace: Trace | None = None
    ) -> tuple[Array, Array]:
        """Return logits (rows, 18), and values (rows, 6, VALUES) by seat from the observer on.

        `features` must be C-contiguous float32. A `trace` keeps the activations for `backward`.
        """
        logits, values = self.outputs_for(len(rows))
        if trace is None:
            spaces = np.empty(
                (1, space_for(self.width, self.version, min(len(rows), BLOCK))), np.float32
            )
        else:
            spaces = trace.spaces
        forward(self._packed, self._layout, features, rows, spaces, logits, values)
        return logits, values

    def trace(self, features: Array, rows: Array) -> Trace:
        """Allocate the memory in which `forward` keeps the activations of these rows."""
        blocks = -(-len(rows) // BLOCK) + 1
        return Trace(
            features,
            rows,
            np.empty((blocks, space_for(self.width, self.version, BLOCK)), np.float32),
        )

    def backward(self, trace: Trace, d_logits: Array, d_values: Array) -> dict[str, Array]:
        """Return the gradient of each array, given the gradients of the traced pass's outputs."""
        weights, gradient = _RowMajor(self), _RowMajor(self)
        for name, array in self.items():
            weights.arrays[name][...] = array
        backward(weights.packed, self._layout, *trace, d_logits, d_values, gradient.packed)
        return gradient.arrays


class _RowMajor:
    """Zeroed arrays with a network's shapes, packed untransposed, as `backward` takes them."""

    def __init__(self, network: Network) -> None:
        self.packed = _aligned_zeros(len(network._packed))
        self.arrays = {
            name: self.packed[start : start + math.prod(shape)].reshape(shape[::-1])
            for name, (start, shape) in network._places.items()
        }


class Backpropagation:
    """Computes gradients for one minibatch after another, in memory that it reuses."""

    def __init__(self, width: int, version: int, features: Array) -> None:
        self._network = Network(width, version)
        self._forward_weights = dict(self._network)
        self._backward_weights, self._gradient = _RowMajor(self._network), _RowMajor(self._network)
        self._trace = self._network.trace(features, np.arange(_ROWS_AT_ONCE))

    def gradients(
        self, weights: Mapping[str, Array], rows: Array, loss: LossFunction
    ) -> dict[str, Array]:
        """Return the gradient of each array, summed over these rows. The next call reuses them."""
        for name, array in weights.items():
            self._forward_weights[name][...] = self._backward_weights.arrays[name][...] = array
        packed, gradient = self._backward_weights.packed, self._gradient.packed
        gradient.fill(0)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            trace = self._trace._replace(rows=rows[start : start + _ROWS_AT_ONCE])
            logits, values = self._network.forward(trace.features, trace.rows, trace)
            loss(trace.rows, logits, values)
            backward(packed, self._network._layout, *trace, logits, values, gradient)
        return self._gradient.arrays


def compile_forward() -> None:
    """Compile the forward pass now, and not at its first use."""
    Network(2, 0).forward(np.zeros((0, feature_layout.SIZE), np.float32), np.arange(0))


def compile_backward() -> None:
    """Compile the backward pass now, and not at its first use."""
    network = Network(2, 0)
    trace = network.trace(np.zeros((0, feature_layout.SIZE), np.float32), np.arange(0))
    network.backward(trace, *network.outputs_for(0))


def _aligned_zeros(size: int) -> Array:
    """Return a zeroed float32 array that starts on a cache line."""
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data % CACHE_LINE // spare.itemsize :][:size]
