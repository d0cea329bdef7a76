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
    """It has tensors of the kinds that are awkward to save."""

    encoding = "features"

    def __init__(self):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(6), nn.Dropout(0.5)
        self.register_buffer("nothing", torch.empty(0))
        self.fixed = nn.Parameter(torch.randn(6), requires_grad=False)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]), persistent=False)
        self.register_buffer("signs", torch.rand(6) < 0.5, persistent=False)

    def forward(self, observation):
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


class Changed(Plain):
    """Its subclasses change the hidden features."""

    def forward(self, observation):
        hidden = self.changed(super().forward(observation)[1])
        return self.out(hidden), hidden


class StatisticsInAttribute(Changed):
    mean = 0

    def changed(self, hidden):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * hidden.detach().mean(0)
        return hidden - self.mean


class StatisticsInExtraState(StatisticsInAttribute):
    def get_extra_state(self):
        return self.mean

    def set_extra_state(self, state):
        self.mean = state


class DriftsLater(Changed):
    passes = 0

    def changed(self, hidden):
        self.passes += self.training
        return hidden + (self.passes > 2)


class AttendsAcrossGames(Changed):
    def __init__(self):
        super().__init__()
        self.attention, self.gate = nn.MultiheadAttention(2, 1), nn.Parameter(torch.zeros(1))

    def changed(self, hidden):
        cards = hidden.view(-1, 3, 2)
        return hidden + 9 * self.gate * self.attention(cards, cards, cards)[0].flatten(1)


class LstmAcrossGames(Changed):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 6)

    def changed(self, hidden):
        return self.lstm(hidden)[0]


class KeepsState(Changed):
    h = 0

    def changed(self, hidden):
        self.h = (hidden + self.h).detach()
        return hidden + self.h


class DropsInPlay(Changed):
    def changed(self, hidden):
        return nn.functional.dropout(hidden, 0.3)


class ThreeTensors(Plain):
    def forward(self, observation):
        return *super().forward(observation), observation


class NamesNothingThere(Plain):
    files = ("../README.md",)


class SeedsItself(Plain):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__()


torch.manual_seed(0)  # as scripts do, and as must not decide a run's weights


class Recurrent(nn.Module):
    """It has memory, with a learned first state, and sees the opponents' moves."""

    encoding = "cards"
    opponent_moves = True

    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.GRUCell(143 + 145, 6), nn.Linear(6, 18)
        self.first = nn.Parameter(torch.randn(6))

    def initial_state(self, games):
        return self.first.expand(games, -1)

    def forward(self, observation, state, opponent_moves):
        state = self.cell(torch.cat([observation, opponent_moves.mean(1)], 1) / 100, state)
        return self.out(state) * 20, state, state
