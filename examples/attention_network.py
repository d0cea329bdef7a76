"""A small attention network over the cards, for two players:

ripple-train --network examples/attention_network.py:Net --minutes 10 --workers auto --out runs/net
ripple-evaluate runs/net --trust
"""

import torch
from torch import nn

from ripple_env.encodings import onehot

CARDS = onehot.FIRST_SEAT_CARD + 2 * onehot.CARDS_PER_SEAT  # the held card, and two seats
OWN_SLOTS = slice(onehot.FIRST_SEAT_CARD, onehot.FIRST_SEAT_CARD + 10)
PILE_TOPS = [onehot.FIRST_SEAT_CARD + 10 + seat * onehot.CARDS_PER_SEAT for seat in range(2)]


class Net(nn.Module):
    """Each place at the table is a token, made of its card and the other card of its column."""

    encoding = "onehot"

    def __init__(self, width=32):
        super().__init__()
        partners = torch.arange(CARDS)
        for first in (onehot.FIRST_SEAT_CARD, onehot.FIRST_SEAT_CARD + onehot.CARDS_PER_SEAT):
            partners[first : first + 10] = partners[first : first + 10].roll(5)
        self.register_buffer("partners", partners)
        self.ranks = nn.Parameter(torch.randn(onehot.RANKS, width))
        self.places = nn.Parameter(torch.randn(CARDS, width))
        self.token = nn.Linear(4 * width, width)
        self.table = nn.Linear(onehot.SIZE - onehot.PLANES, width)
        self.attention = nn.TransformerEncoderLayer(
            width, nhead=2, dim_feedforward=2 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.slot, self.pile = nn.Linear(width, 1), nn.Linear(width, 1)
        self.discard_or_stock = nn.Linear(2 * width, 2)

    def forward(self, observation):
        planes = observation[:, : onehot.PLANES].view(-1, onehot.CARDS, onehot.RANKS)
        cards = planes[:, :CARDS] @ self.ranks
        partners, held = cards[:, self.partners], cards[:, :1]
        tokens = self.token(torch.cat([cards, partners, cards * partners, partners * held], dim=2))
        table = self.table(observation[:, onehot.PLANES :])
        tokens = self.attention(tokens.relu() + self.places + table[:, None])
        hidden = torch.cat([tokens[:, 0], tokens.mean(dim=1)], dim=1)
        logits = [
            self.slot(tokens[:, OWN_SLOTS])[..., 0],
            self.discard_or_stock(hidden),
            self.pile(tokens[:, PILE_TOPS])[..., 0],
            observation.new_zeros(len(observation), 4),  # the piles of seats that are empty
        ]
        return torch.cat(logits, dim=1) / 10, hidden  # small logits, so that it starts by exploring


if __name__ == "__main__":
    print(f"It has {sum(layer.numel() for layer in Net().parameters()):,} weights.")
