"""Weak styles of play, so that the networks also see the positions that weak players reach.

Each seat's *style* is drawn for each round. It may be a scripted policy. Otherwise it adds biases
and noise to the policy's preferences, which gives both habits, such as going out early, and slips.
"""

import numpy as np

from ripple_env.core.actions import ACTIONS, DISCARD, DRAW_STOCK, TAKE_PILE
from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, SLOTS
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout as f
from ripple_env.game.array import GameArray
from ripple_env.policies.baselines import Greedy

from ...policies.heuristic import Heuristic

_MIXED_ROUNDS = 0.55  # the share with a weak seat
_STALLED_ROUNDS = 0.03  # the share in which no one goes out before some late turn
_WEAK_SEATS = 0.3  # in a mixed round, the share of the other seats that are weak too
_SCRIPTED = (Greedy(), Heuristic())
_SCRIPT_ODDS = (0.12, 0.12, 0.76)  # that a weak seat is each of those, or neither
_ODD_OPENINGS, _BIASED_TRAITS = 0.4, 0.2  # shares of the weak seats
_BIAS_POINTS, _NOISE_POINTS, _SLIP_ODDS = (0.5, 12), (0.05, 2), (0.001, 0.3)  # log-uniform ranges
_NEVER = 1000  # points


def _traits(features: Array) -> Array:
    """Describe each move by traits that a bias can weight, with shape (n, 18, traits).

    The first trait is going out.
    """
    games = len(features)
    seats = features[:, f.SEATS :].reshape(games, MAX_PLAYERS, f.SEAT_WIDTH)
    slots = seats[:, 0, : f.SEAT_PRESENT].reshape(games, SLOTS, f.SLOT_WIDTH)
    placements = features[:, f.PLACEMENTS : f.SEATS].reshape(games, SLOTS, f.PLACEMENT_WIDTH)
    goes_out = slots[..., [f.SLOT_DOWN]] * seats[:, :1, [f.SEAT_ONE_LEFT]]
    by_slot = np.dstack([goes_out, slots, np.roll(slots, COLUMNS, axis=1), placements])
    tops = seats[..., f.SEAT_TOP + np.array([f.CARD_POINTS, f.CARD_MY_WANT, f.CARD_NEXT_WANT])]
    plain = np.arange(ACTIONS)[:, None] == [DISCARD, DRAW_STOCK, TAKE_PILE]
    return np.dstack(
        [
            np.pad(by_slot, ((0, 0), (0, ACTIONS - SLOTS), (0, 0))),
            np.pad(tops, ((0, 0), (TAKE_PILE, 0), (0, 0))),
            np.broadcast_to(plain, (games, *plain.shape)),
        ]
    )


class Styles:
    """The style of each seat of some games."""

    def __init__(self, games: GameArray, generator: np.random.Generator) -> None:
        self._games, self._generator = games, generator
        seats, traits = (len(games), MAX_PLAYERS), _traits(np.zeros((1, f.SIZE))).shape[-1]
        self._weak, self._script = np.zeros(seats, np.bool_), np.zeros(seats, np.int64)
        self._biases, self._opening = np.zeros((*seats, traits)), np.zeros((*seats, ACTIONS))
        self._noise, self._slips = np.zeros((2, *seats))
        self._stalls_until = np.zeros(len(games))  # a share of the turn limit
        self.draw(games.all_rows)

    def draw(self, rows: Array) -> None:
        """Draw new styles for the seats of these games."""
        generator, games, seats = self._generator, len(rows), (len(rows), MAX_PLAYERS)

        def sometimes(odds: float, *shape: int) -> Array:
            return generator.random(shape) < odds

        def log_uniform(low: float, high: float, *shape: int) -> Array:
            return low * (high / low) ** generator.random(shape)

        one_seat = np.arange(MAX_PLAYERS) == generator.integers(self._games.players[rows, None])
        weak, biases = one_seat | sometimes(_WEAK_SEATS, *seats), self._biases[rows].shape
        self._weak[rows] = weak & sometimes(_MIXED_ROUNDS, games, 1)
        self._script[rows] = generator.choice(len(_SCRIPT_ODDS), seats, p=_SCRIPT_ODDS)
        self._biases[rows] = generator.normal(size=biases) * sometimes(_BIASED_TRAITS, *biases)
        self._biases[rows] *= log_uniform(*_BIAS_POINTS, *seats, 1)
        self._opening[rows] = generator.random((*seats, ACTIONS)) * _NEVER
        self._opening[rows] *= sometimes(_ODD_OPENINGS, *seats, 1)
        self._noise[rows] = log_uniform(*_NOISE_POINTS, *seats)
        self._slips[rows] = log_uniform(*_SLIP_ODDS, *seats)
        self._stalls_until[rows] = sometimes(_STALLED_ROUNDS, games) * generator.random(games)

    def actions(self, observations: Observation, logits: Array, temperature: float) -> Array:
        """Choose a move in each game, by its mover's style or else from the policy."""
        games, features = self._games, observations["observation"]
        mover, traits = (games.all_rows, games.movers), _traits(features)
        gumbel = self._generator.gumbel(size=logits.shape)
        points = logits * temperature + np.einsum("gat,gt->ga", traits, self._biases[mover])
        points += (
            self._opening[mover] * features[:, [f.PHASE]] + self._noise[mover][:, None] * gumbel
        )
        slips = self._generator.random(len(games)) < self._slips[mover]
        points[slips] = gumbel[slips]
        scores = np.where(self._weak[mover][:, None], points, logits + gumbel)
        stalls = features[:, f.TURNS_USED] < self._stalls_until
        scores -= traits[..., 0] * stalls[:, None] * _NEVER
        actions: Array = np.where(observations["action_mask"], scores, -np.inf).argmax(axis=1)
        for script, policy in enumerate(_SCRIPTED):
            rows = np.flatnonzero(self._weak[mover] & (self._script[mover] == script))
            if len(rows):
                actions[rows] = policy.act_batch(games.observe(policy.encoding, rows))
        return actions
