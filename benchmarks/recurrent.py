"""A policy with memory in a tournament: batched with `initial_state`, and through `act`."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

import ripple_agents
from ripple_env import View
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout

from .timing import one_core, table

UNITS = 32


class _Batched:
    """An untrained LSTM, whose moves depend on all that it has seen."""

    encoding = "features"

    def __init__(self) -> None:
        import torch

        torch.manual_seed(0)
        torch.set_num_threads(1)
        self._cell = torch.nn.LSTMCell(feature_layout.SIZE, UNITS).requires_grad_(False)
        self._head = torch.nn.Linear(UNITS, 18).requires_grad_(False)

    def initial_state(self, games: int) -> Array:
        return np.zeros((games, 2, UNITS), np.float32)

    def act_batch(self, observations: Observation, state: Array) -> tuple[Array, Array]:
        import torch

        hidden, cell = torch.from_numpy(state).unbind(1)
        memory = self._cell(torch.from_numpy(observations["observation"]), (hidden, cell))
        logits = np.where(observations["action_mask"], self._head(memory[0]).numpy(), -np.inf)
        return logits.argmax(axis=1), torch.stack(memory, dim=1).numpy()


class _OneAtATime:
    def __init__(self) -> None:
        self._policy = _Batched()

    def reset(self, seed: int) -> None:
        self._state = self._policy.initial_state(1)

    def act(self, view: View) -> int:
        seen = {key: array[None] for key, array in view.observation().items()}
        actions, self._state = self._policy.act_batch(seen, self._state)
        return int(actions[0])


def run(quick: bool) -> str:
    few, many = (2, 4) if quick else (96, 3840)
    alone, batched = _OneAtATime(), _Batched()

    def timed(policy: Any, games: int) -> tuple[float, Any]:
        start = time.process_time()
        pairing = ripple_agents.evaluate(policy, "greedy", games=games).pairings[0]
        return games / (time.process_time() - start), pairing

    with one_core():
        expected = timed(batched, few)[1]
        (slow, found), (fast, _) = timed(alone, few), timed(batched, many)
    same = replace(found, policy="") == replace(expected, policy="")
    row = [f"{fast:,.0f}", f"{slow:,.1f}", f"{fast / slow:.0f}x", "yes" if same else "no"]
    return table(("batched, games/s", "through `act`", "ratio", f"the same {few} games"), [row])
