"""The network of `OneHotPolicy`, which has to learn what matches what.

Each rank has a learned key and a learned value, which start at random. All that the network knows
of how two cards relate is the dot product of their keys:

1. The keys in a column say how alike its two cards are.
2. From that, each slot writes its key into its grid's memory, with learned weights.
3. Every card reads both grids' memories, the unseen cards and the cards on offer with its own key.
   This is linear attention.
4. The rest is like `RipplePolicy`: weights shared across slots and columns, and a trunk.

It looks at the observer and the next seat, so it is meant for two players.
"""

import torch
from torch import Tensor, nn

from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import COLUMNS, RANKS, ROWS, SLOTS
from ripple_env.encodings import onehot

from .trainable import OUTPUT_GAIN

_SEATS = 2
_KEY, _VALUE, _MEMORIES, _GATE_UNITS = 16, 3, 4, 16
_FIRST_VALUE_SPREAD = 0.3
_FIRST_CARDS = [onehot.FIRST_SEAT_CARD + seat * onehot.CARDS_PER_SEAT for seat in range(_SEATS)]
_IN_GRIDS = [first + slot for first in _FIRST_CARDS for slot in range(SLOTS)]
# The held card, and the top two cards of each pile.
_ON_OFFER = [
    onehot.HELD_CARD,
    *(first + SLOTS + depth for depth in (0, 1) for first in _FIRST_CARDS),
]
_GRIDS, _OFFERS = len(_IN_GRIDS), len(_ON_OFFER)
_SEAT_GROUPS = range(onehot.SEATS, onehot.SEATS + _SEATS * onehot.SEAT_WIDTH)
_TURN = [*range(onehot.PHASE, onehot.HELD_FROM_STOCK), onehot.TURNS, *_SEAT_GROUPS]
_FACE_DOWN = [start + onehot.SEAT_FACE_DOWN for start in _SEAT_GROUPS[:: onehot.SEAT_WIDTH]]
_FEW_CARDS = (1 / 8, 2 / 8)  # face down, as the encoding scales them
_POSITIONS = [[1.0, 0.0], [0.0, 0.0], [0.0, 1.0], [0.0, 0.0], [1.0, 0.0]]  # edge, centre

_SEEN = _VALUE + 1  # a card's value, and whether there is one
# A column's features: how alike its cards are, the same for its neighbours, and an interaction.
_COLUMN = 3
_CARD = _SEEN + _SEATS * _MEMORIES + 1 + _OFFERS
_TABLE = _SEATS * _MEMORIES + _VALUE + len(_TURN) + _SEATS * len(_FEW_CARDS)


def _linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    """Make a linear layer with normal weights, scaled by its number of inputs, and zero biases."""
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    nn.init.zeros_(layer.bias)
    return layer


class TwoSeats(nn.Module):
    """The network of `OneHotPolicy`. `width` is the number of units for each slot."""

    neighbours: Tensor
    positions: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        trunk = 4 * width
        self.keys = nn.Parameter(torch.randn(RANKS, _KEY) / _KEY**0.5)
        self.values = nn.Parameter(torch.randn(RANKS, _VALUE) * _FIRST_VALUE_SPREAD)
        self.gates = nn.Sequential(
            _linear(2 * _SEEN + _COLUMN, _GATE_UNITS), nn.ReLU(), _linear(_GATE_UNITS, _MEMORIES)
        )
        self.slot = _linear(3 * _CARD + _COLUMN + len(_POSITIONS[0]), width)
        self.column, self.beside = _linear(width, width), _linear(width, width)
        self.their_column = _linear(_CARD + _COLUMN, width // 2)
        self.trunk = _linear(width + width // 2 + _OFFERS * _CARD + _TABLE, trunk)
        self.trunk2 = _linear(trunk, trunk)
        self.column_question = _linear(width, width, OUTPUT_GAIN)
        self.trunk_question = _linear(trunk, width, OUTPUT_GAIN)
        self.out = _linear(trunk, ACTIONS - SLOTS + 1, OUTPUT_GAIN)
        steps = torch.ones(COLUMNS - 1)
        self.register_buffer("neighbours", steps.diag(1) + steps.diag(-1))
        self.register_buffer("positions", torch.tensor(_POSITIONS))

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits (n, 18) and values (n, 1)."""
        cards, column_likeness, table = self._relate(observation)
        games = len(observation)
        by_slot = (games, ROWS, COLUMNS, -1)
        own_cards = cards[:, :SLOTS].view(by_slot)
        their_cards = cards[:, SLOTS:_GRIDS].view(by_slot)
        held_card = cards[:, _GRIDS].view(games, 1, 1, -1)

        # Each of the observer's slots sees its card, its column's other card, and the held card.
        context = [
            part.expand(by_slot) for part in (column_likeness[:, :1], self.positions, held_card)
        ]
        slots = self.slot(torch.cat([own_cards, own_cards.flip(1), *context], dim=-1)).relu()
        # Each column sums its two slots, and is mixed with its neighbours.
        columns = slots.sum(1)
        columns = (self.column(columns) + self.beside(self.neighbours @ columns)).relu()
        their_inputs = torch.cat([their_cards.sum(1), column_likeness[:, 1]], dim=-1)
        their_columns = self.their_column(their_inputs).relu()

        summary = columns.sum(1), their_columns.sum(1), cards[:, _GRIDS:].flatten(1), table
        trunk = self.trunk(torch.cat(summary, dim=1)).relu()
        trunk = trunk + self.trunk2(trunk).relu()

        # A slot's logit is the dot product of its features with a query from its column and the
        # trunk.
        query = self.column_question(columns) + self.trunk_question(trunk)[:, None]
        slot_logits = (slots * query[:, None]).sum(-1).flatten(1) / slots.shape[-1] ** 0.5
        other_outputs = self.out(trunk)  # the other actions' logits, and then the value
        return torch.cat([slot_logits, other_outputs[:, :-1]], dim=1), other_outputs[:, -1:]

    def _relate(self, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features of each card, each column and the table, by steps 1 to 3 above."""
        games, by_slot = len(observation), (len(observation), _SEATS, ROWS, COLUMNS, -1)
        planes = observation[:, : onehot.PLANES].view(games, onehot.CARDS, RANKS)
        planes = planes[:, _IN_GRIDS + _ON_OFFER].float()
        keys = planes @ self.keys
        values = planes @ torch.cat([self.values, self.values.new_ones(RANKS, 1)], dim=1)

        top, bottom = keys[:, :_GRIDS].view(by_slot).unbind(2)
        alike = (top * bottom).sum(-1)
        beside = alike @ self.neighbours
        columns = torch.stack([alike, beside, (1 - alike) * beside], dim=-1)

        in_grids = values[:, :_GRIDS].view(by_slot)
        gates = self.gates(
            torch.cat([in_grids, in_grids.flip(2), columns[:, :, None].expand(by_slot)], dim=-1)
        )
        gates = gates.view(-1, SLOTS, _MEMORIES).transpose(1, 2)
        memories = (gates @ keys[:, :_GRIDS].reshape(-1, SLOTS, _KEY)).view(games, -1, _KEY)

        unseen = observation[:, onehot.UNSEEN : onehot.UNSEEN + RANKS].float()
        unseen_key = (unseen @ self.keys)[:, None]
        readings = keys @ torch.cat([memories, unseen_key, keys[:, _GRIDS:]], dim=1).transpose(1, 2)
        counted = unseen.sum(1, keepdim=True).clamp(min=1)
        table = [
            (memories * unseen_key).sum(-1) * 2 / counted,
            unseen @ self.values * 2 / counted,
            observation[:, _TURN],
            *(observation[:, _FACE_DOWN] == few for few in _FEW_CARDS),
        ]
        return torch.cat([values, readings], dim=-1), columns, torch.cat(table, dim=1)
