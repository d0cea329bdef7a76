"""The value heads that the trainer puts on a module, and the checks of what the module returns."""

import functools
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ripple_env import BatchGame
from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.errors import BadValue
from ripple_env.encodings import onehot
from ripple_env.engine import state
from ripple_env.game.supervisor import counting_other_moves

from ..user_code.errors import user_code
from .slots.layers import PRESENT, VALUES
from .trainable import OUTPUT_GAIN, Trainable

_PRESENT = {
    "features": PRESENT,
    "onehot": slice(onehot.SEATS + onehot.SEAT_PRESENT, None, onehot.SEAT_WIDTH),
}
_SAMPLE_GAMES, _SAMPLE_MOVES = 5, 30
_ROUNDING = 1e-3, 1e-3  # relative, and absolute


class WithValues(Trainable):
    """A module that gives logits and hidden features, with a value head on those features."""

    def __init__(self, network: nn.Module, encoding: str, name: str) -> None:
        """It tries the module on a few positions, to check it and to size the head."""
        super().__init__()
        self.network, self.encoding, self.name = network, encoding, name
        hidden = self.checked(sample(encoding))[1]
        self.head = nn.Linear(hidden.shape[-1], VALUES * (MAX_PLAYERS if hidden.ndim == 2 else 1))
        nn.init.normal_(self.head.weight, std=OUTPUT_GAIN / hidden.shape[-1] ** 0.5)
        nn.init.zeros_(self.head.bias)
        for part, layer in self.named_parameters():
            if layer.dtype != torch.float32:
                raise BadValue(f"{name} must have float32 weights, but {part} is {layer.dtype}")

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (n, 18), and values (n, 6, VALUES) for the seats from the observer on."""
        if self.encoding == "cards":
            seats = torch.arange(MAX_PLAYERS, device=observation.device)
            present = (seats < observation[:, state.PLAYERS, None])[..., None]
        else:
            present = observation[:, _PRESENT[self.encoding], None] > 0
        logits, hidden = self.network(observation)
        values = self.head(hidden).reshape(-1, MAX_PLAYERS, VALUES)
        mean = (values * present).sum(1, keepdim=True) / present.sum(1, keepdim=True)
        return logits, (values - mean) * present  # zero-sum

    def checked(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """The module's own outputs in evaluation mode, if they have the right form."""
        self.eval()
        device = next(self.parameters(), observation).device
        with user_code(self.name, "run"), torch.no_grad():
            outputs: Any = self.network(observation.to(device, copy=True))
        is_pair = isinstance(outputs, tuple | list) and len(outputs) == 2
        if not (is_pair and all(isinstance(output, Tensor) for output in outputs)):
            found = type(outputs).__name__
            if isinstance(outputs, tuple | list):
                found = f"{len(outputs)}: {', '.join(type(output).__name__ for output in outputs)}"
            raise BadValue(f"{self.name} must return two tensors, (logits, hidden), not {found}")
        logits, hidden = outputs
        n = len(observation)
        if logits.shape != (n, ACTIONS):
            raise BadValue(
                f"{self.name} must return logits of shape (n, {ACTIONS}), "
                f"but for n = {n} they have shape {tuple(logits.shape)}"
            )
        if hidden.shape[:-1] not in ((n,), (n, MAX_PLAYERS)) or not hidden.numel():
            raise BadValue(
                f"{self.name} must return hidden features of shape (n, width) or "
                f"(n, {MAX_PLAYERS}, width), but for n = {n} they have shape {tuple(hidden.shape)}"
            )
        for part, tensor in (("logits", logits), ("hidden features", hidden)):
            if tensor.dtype != torch.float32:
                raise BadValue(f"{self.name} must return float32 {part}, not {tensor.dtype}")
            if not tensor.isfinite().all():
                raise BadValue(f"{self.name} returns {part} that are not finite")
        return logits, hidden

    def train(self, mode: bool = True) -> Self:
        """It learns as it plays. With dropout, PPO's ratios would be off before a step is taken."""
        super().train(False)
        for module in self.modules():  # cuDNN has no backward pass in evaluation mode
            if isinstance(module, nn.RNNBase) and not module.dropout:
                module.train(mode)
        return self

    @torch.no_grad()
    def follow_statistics(self, observation: Tensor) -> None:
        """One pass in training mode, which moves running statistics such as BatchNorm's."""
        self.network.train()
        self.network(observation)
        self.eval()

    def sample_logits(self) -> list[list[float]]:
        return self.checked(sample(self.encoding))[0].tolist()

    def check_logits(self, logits: list[list[float]] | None, source: object) -> None:
        """Refuse unless these are its `sample_logits`. Ripple 0.3 kept none of a random network."""
        if logits is not None and not np.allclose(self.sample_logits(), logits, *_ROUNDING):
            raise BadValue(
                f"the network in {source} no longer gives the logits that it was saved with. A "
                "variable, a file or a library that its code depends on has changed: put that back"
            )


@functools.cache
def sample(encoding: str) -> Tensor:
    """A few observations from the middle of games. Files hold the logits of these, so they stay."""
    games = BatchGame(_SAMPLE_GAMES, seed=range(_SAMPLE_GAMES), encoding=encoding)
    with counting_other_moves(lambda _: None):  # a study must not take these for planning
        for _ in range(_SAMPLE_MOVES):
            games.step(games.observe()["action_mask"].argmax(axis=1))
    return torch.as_tensor(games.observe()["observation"]).float()
