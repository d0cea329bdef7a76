"""The small network of `td` and `alphazero`, which evaluate about fifty positions for each move.

Its weights are shared across slots, columns and seats. From raw cards it has to learn what matches
what: all that it knows of how two ranks relate is the dot product of their learned keys.

Tensors have their features first and their games last, so that every loop is a long one.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ripple_env import BatchGame, Phase
from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, RANKS, ROWS, SLOTS
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout as f
from ripple_env.engine import state as s

from .raw_cards import Dense, gather_by_rank, look_up, sum_neighbours
from .trainable import OUTPUT_GAIN

_CHUNK_SIZE = 512  # positions, whose activations then stay in the processor's cache
_KEY, _VALUE = 32, 3
_LEAK = 0.1
_FEW_CARDS = (0, 1, 2)  # face down
_EDGE_AND_CENTRE = torch.tensor([[1.0, 0, 0, 0, 1], [0, 0, 1, 0, 0]])


class Features(nn.Module):
    """Splits the "features" encoding into the inputs of the slots, the seats and the table."""

    def __init__(self, players: int) -> None:
        super().__init__()
        self.players = players

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return inputs for slots (k, seats, 2, 5, n), seats (k, seats, n) and table (k, n)."""
        x = observation[:, : f.SEATS + self.players * f.SEAT_WIDTH].T.contiguous()
        seats = x[f.SEATS :].view(self.players, f.SEAT_WIDTH, -1)
        slots = torch.unflatten(seats[:, : f.SEAT_PRESENT], 1, (ROWS, COLUMNS, -1)).movedim(3, 0)
        gains = torch.zeros_like(slots[:1])
        gains[0, 0] = x[f.PLACEMENTS + f.PLACE_GAIN : f.SEATS : f.PLACEMENT_WIDTH].view(
            ROWS, COLUMNS, -1
        )
        return (
            torch.cat([slots, slots.flip(2), gains]),
            seats[:, f.SEAT_PRESENT :].transpose(0, 1),
            x[: f.UNSEEN],
        )


class Cards(nn.Module):
    """Computes the same inputs from the "cards" encoding. Ranks count from 1, and 0 is no card."""

    def __init__(self, players: int) -> None:
        super().__init__()
        self.players = players
        self.keys = nn.Parameter(torch.randn(RANKS, _KEY) / _KEY**0.5)
        self.values = nn.Parameter(torch.randn(_VALUE, RANKS) / _VALUE)

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = observation.T.contiguous()
        seats = x[: self.players * s.SEAT_SIZE].view(self.players, s.SEAT_SIZE, -1).long()
        grids = torch.unflatten(seats[:, :SLOTS], 1, (ROWS, COLUMNS)) + 1
        tops, seconds, held = seats[:, s.PILE] + 1, seats[:, s.PILE + 1] + 1, x[s.HELD].long() + 1
        keys = nn.functional.pad(self.keys, (0, 0, 1, 0))
        alike = keys @ keys.T
        values = torch.cat([self.values, torch.ones(1, RANKS)])
        values = nn.functional.pad(values, (1, 0))

        # Each rank's similarity to the cards in hand, on the piles, in the grids, and unseen.
        unseen = nn.functional.pad(x[s.UNSEEN : s.STOCK_COUNTS].float(), (0, 0, 1, 0))
        unseen = unseen / unseen.sum(0).clamp(min=1)
        places = held, tops, seconds, grids[0], grids[1]
        likeness = alike @ torch.stack([*map(_count_ranks, places), unseen * RANKS])

        paired = look_up(alike.view(1, -1), grids * len(alike) + grids.flip(1))
        slots = torch.cat([look_up(values, grids), gather_by_rank(likeness, grids)])
        slots = torch.cat([slots, slots.flip(2), paired])
        down = seats[:, s.FACE_DOWN]
        closer = x[s.CLOSER] == torch.arange(self.players)[:, None]
        counts = torch.stack([down / COLUMNS, closer, *(down == few for few in _FEW_CARDS)])
        piles = look_up(values, tops), gather_by_rank(likeness, tops), look_up(values, seconds)
        phase = x[s.PHASE] == torch.arange(len(Phase))[:, None]
        turn = torch.stack([x[s.TURNS] / (x[s.TURN_LIMIT] * self.players), closer.any(0)])
        in_hand = look_up(values, held), gather_by_rank(likeness, held)
        return (
            slots,
            torch.cat([counts, *piles]),
            torch.cat([phase, turn, *in_hand, values @ unseen]),
        )


def _count_ranks(ranks: Tensor) -> Tensor:
    """Count how many of some cards (..., n) have each rank, and return shape (15, n)."""
    ranks = ranks.reshape(-1, ranks.shape[-1])
    return torch.zeros(RANKS + 1, ranks.shape[1]).scatter_add_(0, ranks, torch.ones(ranks.shape))


def _leaky(x: Tensor) -> Tensor:
    """Apply a leaky ReLU. With plain ReLUs, most of so few units would die early in a run."""
    return nn.functional.leaky_relu(x, _LEAK, inplace=not torch.is_grad_enabled())


class PlannerNetwork(nn.Module):
    """Returns logits (n, 18), and values (n, seats) from the mover on, in units of reward.

    Args:
        games: A batch like those that it will evaluate.
        encoding: That batch's encoding: "features" or "cards".
        width: The units for each slot.
        policy: Whether it has logits to learn. Otherwise they are 0.
    """

    def __init__(self, games: BatchGame, encoding: str, width: int, policy: bool) -> None:
        super().__init__()
        self.encoding, self.players, self.has_policy = encoding, games.rules.players, policy
        self.inputs = (Features if encoding == "features" else Cards)(self.players)
        slot, seat, table = map(len, self.inputs(torch.as_tensor(games.observe()["observation"])))
        wide = 2 * width
        self.context = Dense(seat + table + self.players, wide)
        self.slot, self.slot_context = Dense(slot, width), Dense(wide, width)
        self.column, self.position = Dense(2 * width, width), Dense(len(_EDGE_AND_CENTRE), width)
        self.seat, self.table = Dense(wide + width, wide), Dense(3 * wide, wide)
        self.value = Dense(wide, 1, OUTPUT_GAIN)
        if policy:
            self.move, self.move_context = Dense(2 * width, width), Dense(wide, width)
            self.slot_logit = Dense(width, 1, OUTPUT_GAIN)
            self.own_logits, self.pile_logit = (
                Dense(wide, 2, OUTPUT_GAIN),
                Dense(wide, 1, OUTPUT_GAIN),
            )

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        slots, seats, table = self.inputs(observation)
        by_seat = (-1, *seats.shape[1:])
        place = torch.eye(self.players)[..., None].expand(by_seat)
        context = _leaky(self.context(seats, table[:, None].expand(by_seat), place))

        slots = _leaky(self.slot(slots).add_(self.slot_context(context)[:, :, None, None]))
        columns = slots[:, :, 0] + slots[:, :, 1]
        position = self.position(_EDGE_AND_CENTRE)[:, None, :, None]
        columns = _leaky(self.column(columns, sum_neighbours(columns)).add_(position))
        seats = _leaky(self.seat(context, columns.sum(2) / ROWS))
        everyone = seats.mean(1, keepdim=True).expand_as(seats)
        seats = seats + _leaky(self.table(seats, seats.roll(-1, 1), everyone))

        values = self.value(seats)[0]
        values = (values - values.mean(0)).T  # the game is zero-sum
        if not self.has_policy:
            return torch.zeros(len(values), ACTIONS), values
        moves = self.move(slots[:, 0], columns[:, :1].expand_as(slots[:, 0]))
        moves = _leaky(moves + self.move_context(seats[:, 0])[:, None, None])
        piles = nn.functional.pad(self.pile_logit(seats)[0], (0, 0, 0, MAX_PLAYERS - self.players))
        parts = self.slot_logit(moves).flatten(0, 2), self.own_logits(seats[:, 0]), piles
        return torch.cat(parts).T, values

    @torch.inference_mode()
    def judge(self, games: BatchGame) -> tuple[Array, Array]:
        """Evaluate a batch, and return logits (n, 18), and values (n, seats) by absolute seat.

        The logits are -inf for all but the `distinct_moves`. A finished game's values are 0.

        Args:
            games: A batch in the network's encoding.
        """
        observations = games.observe()
        parts = map(self, torch.split(torch.as_tensor(observations["observation"]), _CHUNK_SIZE))
        logits, values = (torch.cat(output).numpy() for output in zip(*parts, strict=True))
        legal = distinct_moves(observations)
        places = (np.arange(self.players) - games.current_player[:, None]) % self.players
        values = np.take_along_axis(values, places, axis=1) * legal.any(axis=1, keepdims=True)
        return np.where(legal, logits, -np.inf), values


def distinct_moves(seen: Observation) -> Array:
    """Return the action mask without duplicates: a face-down column's two slots count as one.

    Args:
        seen: A batch's observations.
    """
    masks: Array = seen["action_mask"] > 0
    hidden = ~seen["observation_mask"][:, :SLOTS].reshape(-1, ROWS, COLUMNS).any(axis=1)
    masks[:, COLUMNS:SLOTS] &= ~(hidden & masks[:, :COLUMNS])
    return masks
