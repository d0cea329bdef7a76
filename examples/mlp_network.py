"""The least that the trainer needs: ripple-train --network examples/mlp_network.py:Net"""

from torch import nn


class Net(nn.Module):
    encoding = "features"

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(788, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU())
        self.logits = nn.Linear(128, 18)

    def forward(self, observation):
        hidden = self.body(observation)
        return self.logits(hidden), hidden
