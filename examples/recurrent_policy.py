"""A policy with memory: an LSTM imitates the champion. Usage: recurrent_policy.py [STEPS]"""

import sys

import gymnasium
import numpy as np
import torch
from torch import nn

import ripple_agents

UNITS, GAMES, UNROLLED = 32, 128, 8


class Lstm(nn.Module):
    name = "lstm"
    encoding = "features"

    def __init__(self, inputs):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(inputs, 128), nn.ReLU())
        self.cell, self.head = nn.LSTMCell(128, UNITS), nn.Linear(128 + UNITS, 18)

    def forward(self, observations, memory):
        encoded = self.encoder(torch.as_tensor(observations["observation"]))
        hidden, cell = self.cell(encoded, memory)
        logits = self.head(torch.cat([encoded, hidden], dim=1))
        illegal = torch.as_tensor(observations["action_mask"] == 0)
        return logits.masked_fill(illegal, -1e8), (hidden, cell)

    def initial_state(self, games):
        """Arrays of shape (games, ...). The caller keeps a row for each seat of each game."""
        return {key: np.zeros((games, UNITS), np.float32) for key in ("hidden", "cell")}

    @torch.no_grad()
    def act_batch(self, observations, state):
        memory = torch.as_tensor(state["hidden"]), torch.as_tensor(state["cell"])
        logits, (hidden, cell) = self(observations, memory)
        return logits.argmax(dim=1).numpy(), {"hidden": hidden.numpy(), "cell": cell.numpy()}


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 500_000
torch.manual_seed(0)
torch.set_num_threads(1)
envs = gymnasium.make_vec("ripple_env:RippleRound-v0", GAMES, autoreset_mode="SameStep")
teacher = ripple_agents.load("champion")
policy = Lstm(envs.single_observation_space["observation"].shape[0])
optimiser = torch.optim.Adam(policy.parameters(), lr=3e-3)

observations, _ = envs.reset(seed=0)
memory = torch.zeros(GAMES, UNITS), torch.zeros(GAMES, UNITS)
for _ in range(max(steps // (GAMES * UNROLLED), 1)):
    loss, memory = 0, tuple(each.detach() for each in memory)
    for _ in range(UNROLLED):
        logits, memory = policy(observations, memory)
        advice = teacher.assess(observations).probabilities
        loss += nn.functional.cross_entropy(logits, torch.as_tensor(advice, dtype=torch.float32))
        observations, _, ended, *_ = envs.step(advice.argmax(axis=1))
        memory = tuple(each * torch.as_tensor(~ended)[:, None] for each in memory)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(ripple_agents.evaluate(policy, "greedy", games=min(steps, 4000), rounds=1))
