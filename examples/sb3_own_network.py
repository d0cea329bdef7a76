"""SB3 self-play with a network of one's own, on raw cards. Usage: sb3_own_network.py [STEPS]"""

import sys

import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import ripple_agents
from ripple_env.encodings import onehot
from ripple_env.sb3 import make_vec_env

CARDS = onehot.FIRST_SEAT_CARD + 2 * onehot.CARDS_PER_SEAT  # the held card, and two seats


class Similarities(BaseFeaturesExtractor):
    """Embeds each rank, and gives how alike every two cards are, beside a value for each."""

    def __init__(self, space):
        super().__init__(space, CARDS * CARDS + CARDS * 2 + onehot.SIZE - onehot.PLANES)
        self.keys = nn.Parameter(torch.randn(onehot.RANKS, 16) / 4)
        self.values = nn.Parameter(torch.randn(onehot.RANKS, 2))

    def forward(self, observation):
        planes = observation[:, : onehot.PLANES].reshape(-1, onehot.CARDS, onehot.RANKS)[:, :CARDS]
        keys = planes @ self.keys
        parts = keys @ keys.transpose(1, 2), planes @ self.values, observation[:, onehot.PLANES :]
        return torch.cat([part.flatten(1) for part in parts], dim=1)


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 3_000_000
torch.set_num_threads(1)
league = ripple_agents.League()
model = MaskablePPO(
    "MlpPolicy",
    make_vec_env(256, opponent=league, rounds=1, encoding="onehot", flat=True, luck=True),
    learning_rate=lambda remaining: 2e-3 * max(remaining, 0),
    n_steps=32, batch_size=1024, n_epochs=2, gamma=0.97, gae_lambda=0.8, ent_coef=0.01,
    policy_kwargs={"features_extractor_class": Similarities, "net_arch": [128, 128]},
    seed=0,
)  # fmt: skip
evaluation = ripple_agents.EvaluationCallback("greedy", every=500_000, games=400)
model.learn(steps, [ripple_agents.SelfPlayCallback(league, every=steps // 8), evaluation])

for step, pairing in evaluation.history:
    print(f"{step:,} steps: {pairing.margin_corrected:+.1f} points a round against greedy")
print("The league:", {name: round(share, 2) for name, share in league.probabilities.items()})
