"""A network with memory, which also sees its opponents' moves, trained by PPO.

Usage: recurrent_policy.py [STEPS]
Or: ripple-train --network examples/recurrent_policy.py:Gru --opponent habits-v0 --rounds 10
"""

import sys

import torch
from torch import nn

import ripple_agents

UNITS, FEATURES, ACTIONS = 64, 788, 18


class Gru(nn.Module):
    encoding = "features"
    opponent_moves = True

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(FEATURES, 128), nn.ReLU())
        self.cell = nn.GRUCell(128 + ACTIONS, UNITS)
        self.mixer = nn.Sequential(nn.Linear(128 + UNITS, 128), nn.ReLU())
        self.logits = nn.Linear(128, ACTIONS)

    def initial_state(self, games):
        """The trainer and the tournaments keep a row of this for each seat of each game."""
        return torch.zeros(games, UNITS)

    def forward(self, observation, state, opponent_moves):
        # A row of `opponent_moves` is a seat, an action and what its mover saw; or else all zeros.
        is_move = opponent_moves[..., :1] > 0
        actions = nn.functional.one_hot(opponent_moves[..., 1].long(), ACTIONS)
        action_counts = (actions * is_move).sum(dim=1)
        encoded = self.encoder(observation)
        state = self.cell(torch.cat([encoded, action_counts], dim=1), state)
        hidden = self.mixer(torch.cat([encoded, state], dim=1))
        return self.logits(hidden), hidden, state


if __name__ == "__main__":
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    model = ripple_agents.RipplePPO(network=Gru, opponent="habits-v0", rounds=10).learn(steps)
    policy = ripple_agents.from_sb3(model)
    print(ripple_agents.evaluate(policy, "greedy", games=min(steps, 4000), rounds=1))
