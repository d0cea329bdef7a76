"""SOAP (arXiv 2409.11321): Adam, run in the eigenbasis of each layer's gradient statistics.

The input features are strongly correlated, and Adam alone is slow along the directions that tell
them apart. Torch has no such optimiser.
"""

import functools
import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ripple_env.core.types import Array
from ripple_env.engine.jit import kernel

_BETA1, _BETA2, _BASIS_BETA = 0.9, 0.99, 0.99
_EPSILON = 1e-8
_STEPS_PER_BASIS = 40  # for `Soap`; the constants below are for `FlatSoap`
_STEPS_PER_SAMPLE = 4
_MIN_STEPS_PER_BASIS, _MAX_STEPS_PER_BASIS = 8, 256
# The moments of a dead unit would decay into subnormal numbers, on which some processors are slow.
_NEGLIGIBLE = np.float32(1e-25)
_CAUTIOUS_GAIN = 1.5  # multiplies the rate, to make up for the entries that a cautious step skips


class Soap(torch.optim.Optimizer):
    """The SOAP optimiser, for SB3's `policy_kwargs={"optimizer_class": Soap}`.

    Args:
        layers: The parameters, or groups of them. Any that is not a matrix gets plain Adam.
        lr: The learning rate.
        largest_side: A side of a matrix that is longer is not rotated, to save time and memory.
    """

    # Torch wraps these to hide them from its compiler, and the wrapper takes a second to import it.
    add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)
    zero_grad = inspect.unwrap(torch.optim.Optimizer.zero_grad)

    def __init__(self, layers: Iterable[Any], lr: float, largest_side: int | None = None) -> None:
        super().__init__(layers, {"lr": lr, "largest_side": largest_side})

    def state_of(self, layer: Tensor) -> dict[str, Tensor]:
        """Return a parameter's optimiser state, creating it on first use.

        It is not created earlier, because SB3 moves a policy to its device after building it.
        """
        # It is made on first use, because SB3 moves a policy to its device after building it.
        state: dict[str, Tensor] = self.state[layer]
        if not state:
            state["step"] = torch.zeros(())  # on the CPU, so that reading it never waits
            state["mean"], state["square"] = torch.zeros_like(layer), torch.zeros_like(layer)
            for side, size in self._rotated_sides(layer):
                state[side] = layer.new_zeros(size, size)
                state[f"{side}_basis"] = torch.eye(size, dtype=layer.dtype, device=layer.device)
        return state

    def _rotated_sides(self, layer: Tensor) -> list[tuple[str, int]]:
        """Return the sides of a layer that get a basis of their own, with their lengths."""
        if layer.ndim != 2:
            return []
        largest = self.defaults.get("largest_side")
        sides = zip(("left", "right"), layer.shape, strict=True)
        return [(side, size) for side, size in sides if largest is None or size <= largest]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            for layer in group["params"]:
                if layer.grad is not None:
                    self._update_parameter(layer, layer.grad, group["lr"])
        return loss

    def _update_parameter(self, layer: Tensor, gradient: Tensor, rate: float) -> None:
        """Take one step: rotate the gradient, apply Adam, and rotate the result back."""
        state = self.state_of(layer)
        step = int(state["step"].add_(1))
        if "left" in state:
            state["left"].addmm_(gradient, gradient.T, beta=_BASIS_BETA)
        if "right" in state:
            state["right"].addmm_(gradient.T, gradient, beta=_BASIS_BETA)
        if step % _STEPS_PER_BASIS == 0:
            _update_bases(state)
        left, right = state.get("left_basis"), state.get("right_basis")
        gradient = gradient if left is None else left.T @ gradient
        gradient = gradient if right is None else gradient @ right
        state["mean"].lerp_(gradient, 1 - _BETA1)
        state["square"].lerp_(gradient.square(), 1 - _BETA2)
        change = state["mean"] / state["square"].sqrt().add_(_EPSILON)
        change = change if left is None else left @ change
        change = change if right is None else change @ right.T
        bias_correction = (1 - _BETA2**step) ** 0.5 / (1 - _BETA1**step)
        layer.sub_(change, alpha=rate * bias_correction)


class FlatSoap(Soap):
    """The trainer's faster variant of `Soap`. Stored zips name this class.

    It rotates only one side of each matrix, adds only every few gradients to its statistics, and
    recomputes its bases less often as training goes on. `_adam` has its other differences.
    """

    def _rotated_sides(self, layer: Tensor) -> list[tuple[str, int]]:
        return super()._rotated_sides(layer)[-1:]  # the left side only if the right is too long

    def _update_parameter(self, layer: Tensor, gradient: Tensor, rate: float) -> None:
        state = self.state_of(layer)
        # On one core of a CPU, NumPy's calls cost far less than torch's.
        if layer.is_cpu and layer.dtype == torch.float32 and torch.get_num_threads() == 1:
            weights = layer.numpy()
            weights -= _flat_update(state, self._numpy_views(state), gradient.numpy(), rate)
        else:
            layer -= _flat_update(state, state, gradient, rate)

    @functools.cached_property
    def _views(self) -> dict[int, tuple[Tensor, dict[str, Array]]]:
        return {}

    def _numpy_views(self, state: dict[str, Tensor]) -> dict[str, Array]:
        """Return NumPy views of a parameter's state, made again if a new state was loaded."""
        mean, views = self._views.get(id(state), (None, {}))
        if mean is not state["mean"]:
            state.update({name: tensor.contiguous() for name, tensor in state.items()})
            views = {name: tensor.numpy() for name, tensor in state.items()}
            self._views[id(state)] = state["mean"], views
        return views


def _flat_update(
    tensors: dict[str, Tensor], state: dict[str, Any], gradient: Any, rate: float
) -> Any:
    """Update a layer's state with its gradient, and return what to subtract from its weights.

    `state` is either `tensors`, or views of them in NumPy. `gradient` is of the same kind.
    """
    step = int(state["step"]) + 1
    state["step"][...] = step
    if step % _STEPS_PER_SAMPLE == 0:
        for side in state.keys() & ("left", "right"):
            state[side] *= _BASIS_BETA**_STEPS_PER_SAMPLE
            state[side] += gradient @ gradient.T if side == "left" else gradient.T @ gradient
    if step % _steps_per_basis(step) == 0:
        renewed = dict(tensors)
        _update_bases(renewed)
        for name, tensor in renewed.items():
            tensors[name].copy_(tensor)
    left, right = state.get("left_basis"), state.get("right_basis")
    gradient = gradient if left is None else left.T @ gradient
    gradient = gradient if right is None else gradient @ right
    rate *= _CAUTIOUS_GAIN * (1 - _BETA2**step) ** 0.5 / (1 - _BETA1**step)
    change = _adam(gradient, state["mean"], state["square"], rate)
    change = change if left is None else left @ change
    return change if right is None else change @ right.T


def _steps_per_basis(step: int) -> int:
    """Return the steps between updates of the bases: four updates as the steps double."""
    next_power_of_two = 2 ** step.bit_length()
    return min(max(next_power_of_two // 8, _MIN_STEPS_PER_BASIS), _MAX_STEPS_PER_BASIS)


def _adam(gradient: Any, mean: Any, square: Any, rate: float) -> Any:
    """Update Adam's moments, and return its step.

    The step has Nesterov's momentum. It is also cautious: it is 0 wherever that momentum and the
    present gradient have opposite signs.
    """
    if isinstance(gradient, np.ndarray):
        change = np.empty_like(mean)
        _adam_kernel(gradient.ravel(), mean.ravel(), square.ravel(), rate, change.ravel())
        return change
    mean.lerp_(gradient, 1 - _BETA1)
    square.lerp_(gradient.square(), 1 - _BETA2)
    momentum = mean.lerp(gradient, 1 - _BETA1)
    return (momentum * gradient >= 0) * rate * momentum / (square.sqrt() + _EPSILON)


@kernel
def _adam_kernel(gradient: Array, mean: Array, square: Array, rate: float, change: Array) -> None:
    """Do what `_adam` does, on flat NumPy arrays, and write the step into `change`."""
    zero, epsilon = np.float32(0), np.float32(_EPSILON)
    mean_share, square_share = np.float32(1 - _BETA1), np.float32(1 - _BETA2)
    for index in range(len(gradient)):
        value = gradient[index]
        new_mean = mean[index] + (value - mean[index]) * mean_share
        new_square = square[index] + (value * value - square[index]) * square_share
        mean[index] = zero if abs(new_mean) < _NEGLIGIBLE else new_mean
        square[index] = zero if new_square < _NEGLIGIBLE else new_square
        momentum = new_mean + (value - new_mean) * mean_share
        step = np.float32(rate) * momentum / (np.sqrt(new_square) + epsilon)
        change[index] = zero if momentum * value < zero else step


def _update_bases(state: dict[str, Tensor]) -> None:
    """Recompute the eigenvector bases, and rotate Adam's moments into them."""
    for side in ("left", "right"):
        if side not in state:
            continue
        statistics = state[side].cpu() if state[side].is_mps else state[side]  # mps has no float64
        basis = torch.linalg.eigh(statistics.double()).eigenvectors.contiguous().to(state[side])
        rotation = state[f"{side}_basis"].T @ basis
        state[f"{side}_basis"] = basis
        for moment, matrix in (("mean", rotation), ("square", rotation.square())):
            state[moment] = matrix.T @ state[moment] if side == "left" else state[moment] @ matrix
