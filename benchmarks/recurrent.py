"""Networks with memory: how fast they play in a tournament, and how fast they train."""

import functools
import time
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

import ripple_agents
from ripple_env import View
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout

from .startup import ROOT
from .timing import median_and_range, one_core, race, table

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
        batch = {key: array[None] for key, array in view.observation().items()}
        actions, self._state = self._policy.act_batch(batch, self._state)
        return int(actions[0])


def run(quick: bool) -> str:
    """Compare an LSTM policy's tournament speed, batched and through `act`."""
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


def training(quick: bool) -> str:
    """Race the example's 64-unit GRU against `RecurrentPPO`'s defaults, on `ripple/Adapt-v0`."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    network = f"{ROOT}/examples/recurrent_policy.py:Gru"
    sizes = {"rollout": 32, "epochs": 1} if quick else {}

    def one_update(model: Any) -> int:
        before = model.num_timesteps
        return int(model.learn(1, reset_num_timesteps=False).num_timesteps - before)

    rows = []
    for games in (1,) if quick else (1, 8):
        # RecurrentPPO has no masks, so its illegal moves are replaced.
        envs, flat_envs = (
            make_vec_env(functools.partial(gymnasium.make, "ripple/Adapt-v0", flat=flat), games)
            for flat in (False, True)
        )
        models = {
            "ours": ripple_agents.RipplePPO(envs, network=network, steps=10**6, **sizes),
            "theirs": RecurrentPPO(
                "MlpLstmPolicy", flat_envs, device="cpu", n_steps=8 if quick else 128
            ),
        }
        contenders = {name: functools.partial(one_update, model) for name, model in models.items()}
        with one_core(), threadpool_limits(1):
            ours, theirs = race(contenders, *((0, 1) if quick else (2, 3))).values()
        ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
        rows.append(
            [
                str(games),
                median_and_range(ours, ",.0f"),
                median_and_range(theirs, ",.0f"),
                median_and_range(ratios, ".1f"),
            ]
        )
    return table(("games", "`RipplePPO`, steps/s", "`RecurrentPPO`, steps/s", "ratio"), rows)
