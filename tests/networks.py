"""Users' networks, good and bad, for the training tests."""

import torch
from torch import nn

from ripple_env.encodings import ENCODINGS


class Plain(nn.Module):
    encoding = "onehot"

    def __init__(self, width=6):
        super().__init__()
        self.body = nn.Linear(ENCODINGS.get(self.encoding, ENCODINGS["onehot"]).size, width)
        self.out = nn.Linear(width, 18)

    def forward(self, observation):
        hidden = self.body(observation / 10).tanh()
        return self.out(hidden), hidden


class BySeat(Plain):
    encoding = "cards"

    def forward(self, observation):
        logits, hidden = super().forward(observation)
        return logits, hidden[..., None]


def wider():
    return Plain(7)


class Regularised(Plain):
    """It records the mode of each call, and has tensors of the kinds that are awkward to save."""

    encoding = "features"

    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.modes = nn.BatchNorm1d(6), nn.Dropout(0.5), set()
        self.fixed = nn.Parameter(torch.randn(6), requires_grad=False)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]), persistent=False)
        self.register_buffer("signs", torch.rand(6) < 0.5, persistent=False)

    def forward(self, observation):
        self.modes.add((self.training, torch.is_grad_enabled()))
        hidden = self.drop(self.norm(self.body(observation))) + self.fixed * self.signs
        return self.out(hidden), hidden


class NoEncoding(Plain):
    encoding = None


class LogitsAlone(Plain):
    def forward(self, observation):
        return super().forward(observation)[0]


class FewLogits(Plain):
    def forward(self, observation):
        return super().forward(observation)[1], observation


class FlatHidden(Plain):
    def forward(self, observation):
        return super().forward(observation)[0], observation[:, 0]


class NotFinite(Plain):
    def forward(self, observation):
        logits, hidden = super().forward(observation)
        return logits, hidden / 0


class Unsaved(Plain):
    def __init__(self):
        super().__init__()
        self.offset = torch.randn(18)

    def forward(self, observation):
        logits, hidden = super().forward(observation)
        return logits + self.offset, hidden


class RaisesInTraining(Plain):
    def forward(self, observation):
        return {False: super().forward(observation)}[self.training]
