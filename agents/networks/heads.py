"""Add value heads to a module, and check that what the module returns is well formed."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array, Observation
from ripple_env.encodings import onehot
from ripple_env.engine import state

from ..user_code.errors import wrap_user_errors
from .examples import few_positions, varied_positions
from .signature import PLAIN, Signature
from .slots.layers import PRESENT, VALUES
from .trainable import OUTPUT_GAIN, Inputs, Outputs, Trainable

_PRESENT = {
    "features": PRESENT,
    "onehot": slice(onehot.SEATS + onehot.SEAT_PRESENT, None, onehot.SEAT_WIDTH),
}
_TOLERANCES = 1e-3, 1e-3  # relative, and absolute


class WithValues(Trainable):
    """Wraps a module that returns logits and hidden features, and adds a value head to those."""

    def __init__(
        self, network: nn.Module, encoding: str, name: str, signature: Signature = PLAIN
    ) -> None:
        """Wrap a module. It is run on a few positions, to check it and to size the head."""
        super().__init__()
        self.network, self.encoding, self.name = network, encoding, name
        self.signature = signature
        hidden = self.checked_outputs(self.sample_observations())[1]
        self.head = nn.Linear(hidden.shape[-1], VALUES * (MAX_PLAYERS if hidden.ndim == 2 else 1))
        nn.init.normal_(self.head.weight, std=OUTPUT_GAIN / hidden.shape[-1] ** 0.5)
        nn.init.zeros_(self.head.bias)
        for part, layer in self.named_parameters():
            if layer.dtype != torch.float32:
                raise RippleValueError(
                    f"{name} must have float32 weights, but {part} is {layer.dtype}"
                )

    @property
    def hidden_size(self) -> int:
        return self.head.in_features

    def run(self, inputs: Inputs) -> Outputs:
        present = self._present_seats(inputs.observation)
        logits, hidden, new_state = self.run_network(inputs)
        values = self.head(hidden).reshape(-1, MAX_PLAYERS, VALUES)
        mean = (values * present).sum(1, keepdim=True) / present.sum(1, keepdim=True)
        return Outputs(logits, (values - mean) * present, new_state)  # zero-sum

    def hidden(self, inputs: Inputs) -> Tensor:
        hidden = self.run_network(inputs)[1]
        return hidden if hidden.ndim == 2 else hidden[:, 0]  # the observer's row

    @torch.no_grad()
    def initial_state(self, games: int) -> Array:
        """Return the module's initial recurrent state for some games, as an array."""
        memory: Array = self.network.initial_state(games).detach().cpu().numpy().copy()
        return memory

    def run_network(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the module's logits, hidden features and last state, through every time step."""
        if not self.signature.is_recurrent:
            logits, hidden = self._call(inputs.observation, inputs.opponent_moves, None)
            return logits, hidden, None
        sizes = inputs.batch_sizes or [len(_any_tensor(inputs.observation))]
        memory, steps = self._starting_state(inputs, sizes[0]), []
        for observation, moves, size in zip(
            _split_by_time(inputs.observation, sizes),
            _split_by_time(inputs.opponent_moves, sizes),
            sizes,
            strict=True,
        ):
            logits, hidden, memory = self._call(observation, moves, memory[:size])
            steps.append((logits, hidden))
        all_logits, all_hidden = map(torch.cat, zip(*steps, strict=True))
        return all_logits, all_hidden, memory

    def _call(self, observation: Any, moves: Tensor | None, memory: Tensor | None) -> Any:
        """Call the module, passing `state` and `opponent_moves` only if there are any."""
        keywords = {"state": memory, "opponent_moves": moves}
        asked_for = {name: value for name, value in keywords.items() if value is not None}
        return self.network(observation, **asked_for)

    def _starting_state(self, inputs: Inputs, sequences: int) -> Tensor:
        """Return each sequence's state before its first step.

        The initial state may be learned, so it is computed again for each sequence that starts a
        game.
        """
        if inputs.state is not None and inputs.starts is None:
            return inputs.state
        initial: Tensor = self.network.initial_state(sequences)
        initial = initial.to(_any_tensor(inputs.observation).device)
        if inputs.state is None or inputs.starts is None:
            return initial
        return torch.where(inputs.starts.view(-1, *[1] * (initial.ndim - 1)), initial, inputs.state)

    def _present_seats(self, observation: Any) -> Tensor:
        """Return a mask of the occupied seats, with shape (n or 1, 6, 1).

        In a user's environment, all the opponents count as one seat.
        """
        seats = torch.arange(MAX_PLAYERS, device=self.head.weight.device)
        if self.signature.env_sample is not None:
            return (seats < 2)[None, :, None]
        if self.encoding == "cards":
            present: Tensor = seats < observation[:, state.PLAYERS, None]
        else:
            present = observation[:, _PRESENT[self.encoding]] > 0
        return present[..., None]

    def sample_observations(self) -> Observation:
        """Return the few observations whose logits are saved with the weights."""
        return self.signature.env_sample or few_positions(self.encoding, self.signature.moves_table)

    def test_observations(self) -> Observation:
        """Return a larger batch of observations, for the checks."""
        from_env, table = self.signature.env_sample, self.signature.moves_table
        return from_env or varied_positions(self.encoding, table)

    def checked_outputs(self, observations: Observation) -> tuple[Tensor, Tensor]:
        """Run the module in evaluation mode, validate its outputs, and return (logits, hidden).

        A recurrent module sees the observations twice, so that its outputs depend on its state.
        """
        self.eval()
        n = len(observations["action_mask"])
        inputs = self.to_inputs(observations, np.arange(n))
        if not self.signature.is_recurrent:
            logits, hidden = self._checked_step(inputs, n, None)
            return logits, hidden
        with wrap_user_errors(self.name, "run"), torch.no_grad():
            memory = self.network.initial_state(n)
        if not (isinstance(memory, Tensor) and memory.dtype == torch.float32 and memory.ndim):
            found = f"{memory.dtype}" if isinstance(memory, Tensor) else type(memory).__name__
            raise RippleValueError(
                f"{self.name}.initial_state must return one float32 tensor, not {found}. "
                "Stack an LSTM's two as (games, 2, units)"
            )
        if len(memory) != n:
            raise RippleValueError(
                f"{self.name}.initial_state must return the shape (games, ...), "
                f"but for {n} games it returns {tuple(memory.shape)}"
            )
        memory = memory.to(_any_tensor(inputs.observation).device)
        for _ in range(2):
            logits, hidden, memory = self._checked_step(inputs, n, memory)
        return logits, hidden

    def _checked_step(self, inputs: Inputs, n: int, memory: Tensor | None) -> Any:
        """Call the module once, and check the number, shapes and types of its outputs."""
        with wrap_user_errors(self.name, "run"), torch.no_grad():
            outputs = self._call(inputs.observation, inputs.opponent_moves, memory)
        count, expected = 2, "two tensors, (logits, hidden)"
        if memory is not None:
            count, expected = 3, "three tensors, (logits, hidden, state)"
        is_complete = isinstance(outputs, tuple | list) and len(outputs) == count
        if not (is_complete and all(isinstance(output, Tensor) for output in outputs)):
            found = type(outputs).__name__
            if isinstance(outputs, tuple | list):
                found = f"{len(outputs)}: {', '.join(type(output).__name__ for output in outputs)}"
            raise RippleValueError(f"{self.name} must return {expected}, not {found}")
        logits, hidden = outputs[:2]
        if memory is not None and outputs[2].shape != memory.shape:
            raise RippleValueError(
                f"{self.name} must return a state of the shape that it gets, "
                f"{tuple(memory.shape)}, not {tuple(outputs[2].shape)}"
            )
        if logits.shape != (n, ACTIONS):
            raise RippleValueError(
                f"{self.name} must return logits of shape (n, {ACTIONS}), "
                f"but for n = {n} they have shape {tuple(logits.shape)}"
            )
        if hidden.shape[:-1] not in ((n,), (n, MAX_PLAYERS)) or not hidden.numel():
            raise RippleValueError(
                f"{self.name} must return hidden features of shape (n, width) or "
                f"(n, {MAX_PLAYERS}, width), but for n = {n} they have shape {tuple(hidden.shape)}"
            )
        for part, tensor in zip(("logits", "hidden features", "states"), outputs, strict=False):
            if tensor.dtype != torch.float32:
                raise RippleValueError(
                    f"{self.name} must return float32 {part}, not {tensor.dtype}"
                )
            if not tensor.isfinite().all():
                raise RippleValueError(f"{self.name} returns {part} that are not finite")
        return outputs

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode even in training, since dropout would distort PPO's ratios."""
        super().train(False)
        for module in self.modules():  # cuDNN has no backward pass in evaluation mode
            if isinstance(module, nn.RNNBase) and not module.dropout:
                module.train(mode)
        return self

    @torch.no_grad()
    def update_running_statistics(self, inputs: Inputs) -> None:
        """Make one pass in training mode, which updates statistics such as BatchNorm's."""
        self.network.train()
        self.run_network(inputs)
        self.eval()

    def sample_logits(self) -> list[list[float]]:
        """Return its logits for `sample_observations`, which are saved to detect changed code."""
        return self.checked_outputs(self.sample_observations())[0].tolist()

    def check_logits(self, logits: list[list[float]] | None, source: object) -> None:
        """Refuse unless its `sample_logits` match these saved ones, if any were saved."""
        if logits is not None and not np.allclose(self.sample_logits(), logits, *_TOLERANCES):
            raise RippleValueError(
                f"the network in {source} no longer gives the logits that it was saved with. A "
                "variable, a file or a library that its code depends on has changed: put that back"
            )


def _any_tensor(observation: Any) -> Tensor:
    """Return a tensor itself, or the first tensor of a dict."""
    tensor: Tensor = (
        observation if isinstance(observation, Tensor) else next(iter(observation.values()))
    )
    return tensor


def _split_by_time(batch: Any, sizes: list[int]) -> list[Any]:
    """Split a tensor, a dict of tensors or None into time steps."""
    if batch is None:
        return [None] * len(sizes)
    if isinstance(batch, Tensor):
        return list(torch.split(batch, sizes))
    steps = zip(*(torch.split(tensor, sizes) for tensor in batch.values()), strict=True)
    return [dict(zip(batch, step, strict=True)) for step in steps]
