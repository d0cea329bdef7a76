"""The built-in network for the "onehot" encoding, at any table size. It is `raw-cards-v0`.

It has to learn which cards match. Each rank has a learned key and a learned value, which start at
random, and all that it knows of how two cards relate is the dot product of their keys:

1. The keys in a column say how alike its two cards are.
2. From that, each slot writes its key into its grid's memory, with learned weights.
3. Each rank reads those memories, and the unseen cards, with its own key: this is linear
   attention. A card's features are those of its rank.
4. The rest is like the network for "features": weights are shared across slots, columns and
   opponents, around a trunk.

Tensors have their features first and their games last, so that the innermost loops are long.
"""

import torch
from torch import Tensor, nn

from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, RANKS, ROWS, SLOTS
from ripple_env.encodings import onehot

from .slots.layers import OWN_LOGITS
from .trainable import OUTPUT_GAIN

_KEY, _VALUE, _MEMORIES, _GATE_UNITS, _RANK_UNITS = 16, 3, 4, 16, 16
_FIRST_VALUE_SPREAD = 0.3
_FEW_CARDS = (1 / 8, 2 / 8)  # face down, as the encoding scales them
_POSITIONS = [[1.0, 0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 1.0, 0.0, 0.0]]  # at the edge; in the centre
_TURN = [*range(onehot.PHASE, onehot.TARGET)]
_RULES = [*range(onehot.MATCH_BY_POINTS, onehot.SEATS)]

_SEEN = _VALUE + 1  # a card's value, and whether there is one
# A column's features: how alike its cards are, the same for its neighbours, and an interaction.
_COLUMN = 3
_READERS = 3  # the observer's grid, the next seat's, and all the others'
_CARD = _SEEN + _READERS * _MEMORIES + 2  # and how like the unseen cards it is, and the piles' tops
_OFFERS = 3  # the held card, the observer's pile and the other piles
_SLOT = _CARD + _OFFERS
_SUMMARY = onehot.SEAT_WIDTH + len(_FEW_CARDS)


class Dense(nn.Module):
    """A linear layer over the first dimension."""

    def __init__(self, inputs: int, units: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(units, inputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(units))

    def forward(self, *parts: Tensor) -> Tensor:
        x = torch.cat(parts) if len(parts) > 1 else parts[0]
        y = torch.addmm(self.bias[:, None], self.weight, x.reshape(len(x), -1))
        return y.view(-1, *x.shape[1:])


class RawCards(nn.Module):
    """The network `raw-cards-v0`. `width` is the number of units for each slot."""

    encoding = "onehot"
    positions: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        half, trunk = width // 2, 4 * width
        self.keys = nn.Parameter(torch.randn(RANKS, _KEY) / _KEY**0.5)
        self.values = nn.Parameter(torch.randn(_VALUE, RANKS) * _FIRST_VALUE_SPREAD)
        self.gate = Dense(2 * _SEEN + _COLUMN + len(_POSITIONS), _GATE_UNITS)
        self.gate_out = Dense(_GATE_UNITS, _MEMORIES)
        self.rank = Dense(_CARD, _RANK_UNITS)
        self.slot = Dense(2 * _SLOT + _COLUMN + len(_POSITIONS), width)
        self.held = Dense(_CARD, width)
        self.column = Dense(2 * width, width)
        self.their_column = Dense(_SLOT + _COLUMN, half)
        self.seat = Dense(half + 2 * _CARD + _MEMORIES + _SUMMARY + 2, width)
        table = len(_RULES) + len(_TURN) + _SUMMARY + _RANK_UNITS + _READERS * _MEMORIES
        self.trunk = Dense(table + 3 * _CARD + 3 * width, trunk)
        self.trunk2 = Dense(trunk, trunk)
        self.column_question = Dense(width, width, OUTPUT_GAIN)
        self.trunk_question = Dense(trunk, width, OUTPUT_GAIN)
        self.seat_mix, self.seat_context = Dense(width, width), Dense(trunk, width)
        self.seat_out = Dense(width, 1, OUTPUT_GAIN)
        self.own_out, self.own_hidden = Dense(trunk, OWN_LOGITS, OUTPUT_GAIN), Dense(trunk, width)
        self.register_buffer("positions", torch.tensor(_POSITIONS)[:, None, :, None])
        with torch.no_grad():  # so a rule that training never varies has no effect at all
            self.trunk.weight[:, : len(_RULES)] = 0

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits (n, 18), and features (n, 6, width) for the seats from the observer on."""
        games, rest = len(observation), observation[:, onehot.PLANES :].T.contiguous()
        summary = _field(rest, onehot.SEATS, MAX_PLAYERS * onehot.SEAT_WIDTH)
        summary = summary.view(MAX_PLAYERS, -1, games).transpose(0, 1)
        seats = _largest_table(summary[onehot.SEAT_PRESENT])
        summary = summary[:, :seats]
        few = torch.stack([summary[onehot.SEAT_FACE_DOWN] == count for count in _FEW_CARDS])
        summary, present = torch.cat([summary, few]), summary[onehot.SEAT_PRESENT, 1:]

        held, grids, piles = _decode_ranks(observation, seats)
        unseen = _field(rest, onehot.UNSEEN, RANKS)
        by_rank, offers, columns, memories = self._relate(held, grids, piles, unseen)
        in_hand, on_piles = gather_by_rank(by_rank, held), gather_by_rank(by_rank, piles)
        by_rank_in_slot = torch.cat([by_rank, offers])
        own, theirs = (gather_by_rank(by_rank_in_slot, part) for part in (grids[0], grids[1:]))

        by_slot = (-1, ROWS, COLUMNS, games)
        context = (part.expand(by_slot) for part in (columns[:, :1], self.positions))
        slots = (self.slot(own, own.flip(1), *context) + self.held(in_hand)[:, None, None]).relu_()
        pairs = slots.sum(1)
        pairs = self.column(pairs, sum_neighbours(pairs)).relu()

        odds = unseen / unseen.sum(0).clamp(min=1 / 8)
        expected = (memories * odds[:, None]).sum(1)  # of a card that is drawn
        their_grids = self.their_column(theirs.sum(2), columns[:, 1:]).relu().sum(2)
        is_next = torch.zeros_like(present)
        is_next[0] = 1
        is_previous = present - nn.functional.pad(present[1:], (0, 0, 0, 1))
        their_piles = on_piles[:, :, 1:].flatten(0, 1)
        order = torch.stack([is_next, is_previous])
        others = self.seat(their_grids, their_piles, expected[:, 1:], summary[:, 1:], order).relu()
        others = others * present

        table = rest[[field - onehot.PLANES for field in _RULES + _TURN]]
        drawn = (self.rank(by_rank[:, 1:]).relu() * odds).sum(1), _group_seats(expected)
        cards = in_hand, on_piles[:, :, 0].flatten(0, 1)
        players = pairs.sum(1), others[:, 0], others.sum(1) / present.sum(0)
        trunk = self.trunk(table, summary[:, 0], *drawn, *cards, *players).relu()
        trunk = trunk + self.trunk2(trunk).relu()

        # A slot's logit is how well it answers a question that its column and the trunk pose.
        question = self.column_question(pairs) + self.trunk_question(trunk)[:, None]
        slot_logits = (slots * question[:, None]).sum(0).flatten(0, 1) / len(slots) ** 0.5
        others = (self.seat_mix(others) + self.seat_context(trunk)[:, None]).relu_()
        empty = (0, 0, 0, MAX_PLAYERS - seats)
        pile_logits = nn.functional.pad(self.seat_out(others)[0], empty)
        hidden = torch.cat([self.own_hidden(trunk).relu()[:, None], others], dim=1)
        logits = torch.cat([slot_logits, self.own_out(trunk), pile_logits])
        return logits.T, nn.functional.pad(hidden, empty).permute(2, 1, 0)

    def _relate(self, held: Tensor, grids: Tensor, piles: Tensor, unseen: Tensor) -> list[Tensor]:
        """Compute how the cards relate: steps 1 to 3 of the module's docstring.

        Returns each rank's features (_CARD, 15, n), its likeness to the cards on offer (_OFFERS,
        15, n), the columns' features (_COLUMN, seats, 5, n), and what each rank reads in each
        grid's memory (_MEMORIES, 14, seats, n). In the first two, rank 0 stands for no card.
        """
        seats, games = len(grids), len(held)
        keys = nn.functional.pad(self.keys, (0, 0, 1, 0))
        alike = keys @ keys.T
        values = nn.functional.pad(
            torch.cat([self.values, torch.ones_like(self.values[:1])]), (1, 0)
        )

        paired = look_up(alike.view(1, -1), grids[:, 0] * len(alike) + grids[:, 1])[0]
        neighbours = sum_neighbours(paired)
        columns = torch.stack([paired, neighbours, (1 - paired) * neighbours])
        by_slot, card_values = (-1, *grids.shape), look_up(values, grids)
        context = (part.expand(by_slot) for part in (columns[:, :, None], self.positions[:, None]))
        gates = self.gate_out(self.gate(card_values, card_values.flip(2), *context).relu())

        index = grids.flatten(1, 2).transpose(0, 1).expand(_MEMORIES, -1, -1, -1)
        written = gates.new_zeros(_MEMORIES, len(alike), seats, games)
        written = written.scatter_add(1, index, gates.flatten(2, 3).transpose(1, 2))
        memories = (alike @ written.flatten(2)).view(written.shape)

        tops = nn.functional.one_hot(piles[0], len(alike)).permute(0, 2, 1).float()
        in_hand = nn.functional.one_hot(held, len(alike)).T.float()
        on_offer = torch.stack([in_hand, tops[0], tops[1:].sum(0)])
        offers = alike @ on_offer
        counts = torch.stack([alike[:, 1:] @ unseen, offers[1] + offers[2]])
        readings = _group_seats(memories.transpose(1, 2))
        by_rank = torch.cat([values[..., None].expand(-1, -1, games), readings, counts])
        return [by_rank, offers, columns, memories[:, 1:]]


def _field(rest: Tensor, start: int, size: int) -> Tensor:
    """Return one field of the encoding, from the part of it that follows the card planes."""
    return rest[start - onehot.PLANES :][:size]


def _largest_table(present: Tensor) -> int:
    """Return how many seats to compute. On a CPU, skipping empty ones saves most of the work."""
    return max(2, int(present.amax(1).sum())) if present.is_cpu else MAX_PLAYERS


def _decode_ranks(observation: Tensor, seats: int) -> tuple[Tensor, Tensor, Tensor]:
    """Turn the one-hot planes into ranks, counted from 1, with 0 for no card.

    Returns the held card (n,), the grids (seats, 2, 5, n) and the piles (2, seats, n).
    """
    cards = onehot.FIRST_SEAT_CARD + seats * onehot.CARDS_PER_SEAT
    planes = observation[:, : cards * RANKS].reshape(-1, RANKS)
    ranks = planes @ torch.arange(1.0, RANKS + 1, device=planes.device)
    ranks = ranks.view(-1, cards).T.contiguous().long()
    by_seat = ranks[onehot.FIRST_SEAT_CARD :].view(seats, onehot.CARDS_PER_SEAT, -1)
    grids = by_seat[:, :SLOTS].reshape(seats, ROWS, COLUMNS, -1)
    return ranks[onehot.HELD_CARD], grids, by_seat[:, SLOTS : SLOTS + 2].transpose(0, 1)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """Index a table (features, entries), and return a tensor (features, *index.shape)."""
    return table.gather(1, index.reshape(1, -1).expand(len(table), -1)).view(-1, *index.shape)


def gather_by_rank(by_rank: Tensor, ranks: Tensor) -> Tensor:
    """Return the features (features, ..., n) of some cards (..., n), from (features, 15, n)."""
    index = ranks.reshape(1, -1, ranks.shape[-1]).expand(len(by_rank), -1, -1)
    return by_rank.gather(1, index).view(-1, *ranks.shape)


def _group_seats(by_seat: Tensor) -> Tensor:
    """Reduce (features, seats, ...) to the observer's, the next seat's and the others' sum."""
    own, next_seat, rest = torch.split(by_seat, [1, 1, by_seat.shape[1] - 2], dim=1)
    return torch.cat([own[:, 0], next_seat[:, 0], rest.sum(1)])


def sum_neighbours(columns: Tensor) -> Tensor:
    """Return the sum of each column's left and right neighbours, for a tensor (..., 5, n)."""
    steps = columns.new_ones(COLUMNS - 1)
    return (steps.diag(1) + steps.diag(-1)) @ columns
