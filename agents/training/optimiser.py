"""SOAP (arXiv 2409.11321): Adam, run in the eigenbasis of each layer's gradient statistics.

The features are strongly correlated, and Adam alone crawls along the directions that tell them
apart. Torch ships no such optimiser.
"""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ripple_env.core.types import Array

_BETA1, _BETA2, _BASIS_BETA = 0.9, 0.99, 0.99
_STEPS_PER_BASIS, _STEPS_PER_SAMPLE = 40, 4
_EPSILON = 1e-8


def fresh_state(layer: Tensor, largest_side: int | None) -> dict[str, Tensor]:
    state = {
        "step": torch.zeros(()),  # on the CPU, so that reading it never waits for a device
        "mean": torch.zeros_like(layer),
        "square": torch.zeros_like(layer),
    }
    if layer.ndim == 2:
        for side, size in zip(("left", "right"), layer.shape, strict=True):
            if largest_side is None or size <= largest_side:
                state[side] = layer.new_zeros(size, size)
                state[f"{side}_basis"] = torch.eye(size, device=layer.device)
    return state


class Soap(torch.optim.Optimizer):
    """The SOAP optimiser, for SB3's `policy_kwargs={"optimizer_class": Soap}`.

    Args:
        layers: The parameters, or groups of them. Any that is not a matrix gets plain Adam.
        lr: The learning rate.
        largest_side: A longer side of a matrix keeps its own basis, which saves time and memory.
    """

    # Torch wraps these to hide them from its compiler, and the wrapper takes a second to import it.
    add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)
    zero_grad = inspect.unwrap(torch.optim.Optimizer.zero_grad)

    def __init__(self, layers: Iterable[Any], lr: float, largest_side: int | None = None) -> None:
        super().__init__(layers, {"lr": lr, "largest_side": largest_side})

    def state_of(self, layer: Tensor) -> dict[str, Tensor]:
        # It is made on first use, because SB3 moves a policy to its device after building it.
        if not self.state[layer]:
            self.state[layer] = fresh_state(layer, self.defaults.get("largest_side"))
        state: dict[str, Tensor] = self.state[layer]
        return state

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            for layer in group["params"]:
                if layer.grad is not None:
                    self._move(layer, layer.grad, group["lr"])
        return loss

    def _move(self, layer: Tensor, gradient: Tensor, rate: float) -> None:
        state = self.state_of(layer)
        step = int(state["step"].add_(1))
        if "left" in state:
            state["left"].addmm_(gradient, gradient.T, beta=_BASIS_BETA)
        if "right" in state:
            state["right"].addmm_(gradient.T, gradient, beta=_BASIS_BETA)
        if step % _STEPS_PER_BASIS == 0:
            _renew_bases(state)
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
    """SOAP for layers on a CPU, in a few calls of NumPy for them all.

    Its statistics take only one gradient in a few. So `Soap`, which frozen references use, stays.
    """

    _flats: "list[_FlatState] | None" = None
    _layout: list[list[int]] | None = None  # the layers that `_flats` were made for, by group

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = [
            [layer for layer in group["params"] if layer.requires_grad]
            for group in self.param_groups
        ]
        if not all(layer.is_cpu for layers in groups for layer in layers):
            return super().step(closure)
        with torch.enable_grad():
            loss = closure and closure()
        for flat in self._flat_states(groups):
            self._move_all(flat, self.param_groups[flat.group]["lr"])
        return loss

    def _flat_states(self, groups: list[list[Tensor]]) -> "list[_FlatState]":
        """They are made again if a layer is added, frozen or unfrozen, or the state is loaded."""
        layout = [list(map(id, layers)) for layers in groups]
        if (
            self._flats is None
            or layout != self._layout
            or not all(flat.first is self.state_of(flat.layers[0])["mean"] for flat in self._flats)
        ):
            alike: dict[tuple[int, int], list[Tensor]] = {}  # by group, and by steps taken
            for index, layers in enumerate(groups):
                for layer in layers:
                    alike.setdefault((index, int(self.state_of(layer)["step"])), []).append(layer)
            self._flats = [
                _FlatState(index, layers, list(map(self.state_of, layers)))
                for (index, _), layers in alike.items()
            ]
            self._layout = layout
        return self._flats

    def _move_all(self, flat: "_FlatState", learning_rate: float) -> None:
        layers: list[Any] = flat.layers
        states, step = flat.states, int(flat.steps[0]) + 1
        flat.steps[:] = step
        for layer, state, sides, turned in zip(layers, states, flat.sides, flat.parts, strict=True):
            gradient = layer.grad.numpy()
            for side, statistics in sides.statistics() if step % _STEPS_PER_SAMPLE == 0 else ():
                statistics *= _BASIS_BETA**_STEPS_PER_SAMPLE
                statistics += gradient @ gradient.T if side == "left" else gradient.T @ gradient
            if step % _STEPS_PER_BASIS == 0:
                _renew_bases(renewed := dict(state))
                for name, tensor in renewed.items():
                    state[name].copy_(tensor)
            turned[...] = sides.into_basis(gradient)
        flat.mean += (flat.work - flat.mean) * (1 - _BETA1)
        flat.square += (np.square(flat.work) - flat.square) * (1 - _BETA2)
        rate = learning_rate * (1 - _BETA2**step) ** 0.5 / (1 - _BETA1**step)
        np.divide(flat.mean * rate, np.sqrt(flat.square) + _EPSILON, out=flat.work)
        for layer, sides, change in zip(layers, flat.sides, flat.parts, strict=True):
            layer.detach().numpy()[...] -= sides.out_of_basis(change)


class _Sides:
    """A layer's statistics and bases, as NumPy views of its state."""

    def __init__(self, state: dict[str, Tensor]) -> None:
        self._arrays = {name: tensor.numpy() for name, tensor in state.items()}
        self._left, self._right = self._arrays.get("left_basis"), self._arrays.get("right_basis")

    def statistics(self) -> list[tuple[str, Array]]:
        return [(side, self._arrays[side]) for side in ("left", "right") if side in self._arrays]

    def into_basis(self, matrix: Array) -> Array:
        matrix = matrix if self._left is None else self._left.T @ matrix
        return matrix if self._right is None else matrix @ self._right

    def out_of_basis(self, matrix: Array) -> Array:
        matrix = matrix if self._left is None else self._left @ matrix
        return matrix if self._right is None else matrix @ self._right.T


class _FlatState:
    """It moves the layers' moments into one array each, of which their states then hold views."""

    def __init__(self, group: int, layers: list[Tensor], states: list[dict[str, Tensor]]) -> None:
        self.group, self.layers, self.states = group, layers, states
        shapes, flat = [state["mean"].shape for state in states], {}
        for name in ("step", "mean", "square"):
            flat[name] = torch.cat([state[name].flatten() for state in states])
            parts = torch.split(flat[name], [state[name].numel() for state in states])
            for state, part in zip(states, parts, strict=True):
                state[name] = part.view_as(state[name])
        self.steps, self.mean, self.square = (tensor.numpy() for tensor in flat.values())
        self.first, self.sides = states[0]["mean"], list(map(_Sides, states))
        self.work = np.empty_like(self.mean)
        ends = np.cumsum([shape.numel() for shape in shapes])[:-1]
        self.parts = [
            part.reshape(shape)
            for part, shape in zip(np.split(self.work, ends), shapes, strict=True)
        ]


def _renew_bases(state: dict[str, Tensor]) -> None:
    """Move to the current eigenvectors, and carry Adam's moments over to them."""
    for side in (side for side in ("left", "right") if side in state):
        exact = (state[side].cpu() if state[side].is_mps else state[side]).double()  # mps has none
        basis = torch.linalg.eigh(exact).eigenvectors.float().contiguous().to(state[side].device)
        turn, state[f"{side}_basis"] = state[f"{side}_basis"].T @ basis, basis
        for moment, by in (("mean", turn), ("square", turn.square())):
            state[moment] = by.T @ state[moment] if side == "left" else state[moment] @ by
