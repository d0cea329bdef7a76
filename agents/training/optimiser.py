"""SOAP (arXiv 2409.11321): Adam, run in the eigenbasis of each layer's gradient statistics.

The features are strongly correlated, and Adam alone crawls along the directions that tell them
apart. Torch ships no such optimiser.
"""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_BETA1, _BETA2, _BASIS_BETA = 0.9, 0.99, 0.99
_STEPS_PER_BASIS = 40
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


def _renew_bases(state: dict[str, Tensor]) -> None:
    """Move to the current eigenvectors, and carry Adam's moments over to them."""
    for side in (side for side in ("left", "right") if side in state):
        exact = (state[side].cpu() if state[side].is_mps else state[side]).double()  # mps has none
        basis = torch.linalg.eigh(exact).eigenvectors.float().contiguous().to(state[side].device)
        turn, state[f"{side}_basis"] = state[f"{side}_basis"].T @ basis, basis
        for moment, by in (("mean", turn), ("square", turn.square())):
            state[moment] = by.T @ state[moment] if side == "left" else state[moment] @ by
