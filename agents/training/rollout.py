"""Collecting the learner's steps from games in which it may hold any number of seats.

Every game moves once a step. The critic values all seats at once, so a move is judged by the very
next position, whoever moves there, and each seat's return is made of its own rewards. The margin's
episode is the round, and the win's is the game. Both rewards have the luck of the cards taken out,
which leaves their means alone and removes most of their noise.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS
from ripple_env.engine import rewards
from ripple_env.engine.sight import SEAT_ORDER
from ripple_env.policies.opponents import Lineup, Opponents
from ripple_env.policies.seating import NO_POLICY
from ripple_env.single_seat.results import result_columns

from ..luck import Luck
from ..network.architecture import GOALS, MARGIN_GOAL, WIN_GOAL
from .league import League
from .seats_policy import SeatsPolicy
from .settings import Settings
from .sources import BatchSource
from .stopwatch import Stopwatch

# How much a point of margin moves the expected "win" reward in an even game. Any value is unbiased.
WIN_PER_POINT = 0.015


class Diverged(BadValue):
    def __str__(self) -> str:
        return (
            "training diverged: the network's weights or outputs are no longer finite. The last "
            "checkpoint stands. Lower --learning-rate"
        )


class Minibatch(NamedTuple):
    """Some of the learner's steps, on the policy's device."""

    inputs: Any
    in_self_play: Tensor
    action_masks: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor  # (steps, 6, GOALS)


class _Step(NamedTuple):
    rows: Array  # the games in which the learner moved
    order: Array  # (rows, 6): their seats from the mover on
    stored: slice  # where those moves are in the buffer
    rewards: Array  # (games, 6, GOALS)
    goes_on: Array  # (games, 1, GOALS)


class Rollout:
    """Plays one worker's games, and keeps the learner's steps for the update."""

    def __init__(
        self, settings: Settings, source: BatchSource, league: League, seed: int, watch: Stopwatch
    ) -> None:
        self._settings, self._source, self._league, self._watch = settings, source, league, watch
        self._games, games = source.games, len(source.games)
        self._generator = np.random.default_rng(seed)
        self._luck = Luck()
        self._players = self._games.players
        seats = self._games.seats
        self._opponents = Opponents(Lineup(league, seats), games, seats)
        self._seats = np.zeros(games, np.int64)  # the learner's, where it holds only one
        self._self_play = np.zeros(games, np.bool_)
        self._dealt = self._games.all_rows  # the games whose opponents are yet to be seated
        self._win_slope = np.full((games, 1), WIN_PER_POINT)

        capacity = settings.rollout + 2 * games
        self.seen = ENCODINGS[source.encoding].empty(capacity)
        self.actions = np.zeros(capacity, np.int64)
        self._in_self_play = np.zeros(capacity, np.bool_)
        self._log_probs = np.zeros(capacity, np.float32)
        self._values, self._returns = np.zeros((2, capacity, MAX_PLAYERS, GOALS), np.float32)
        self._usable = np.zeros(0, np.int64)

    @property
    def values(self) -> Array:
        """The mover's own margin values, whose explained variance is logged."""
        return np.take(self._values[:, 0, MARGIN_GOAL], self._usable)

    @property
    def returns(self) -> Array:
        return np.take(self._returns[:, 0, MARGIN_GOAL], self._usable)

    def collect(self, policy: SeatsPolicy) -> int:
        """Play until the buffer is full. Return the number of the learner's steps."""
        steps: list[_Step] = []
        filled = 0
        with policy.acting():
            while True:
                self._seat_new_games()
                rows, order = self._learner_to_move()
                stored = slice(filled, filled + len(rows))
                self._decide(policy, rows, stored)
                if filled >= self._settings.rollout:  # these last values only close the returns
                    break
                paid = self._advance(rows, self.actions[stored])
                steps.append(_Step(rows, order, stored, *paid))
                filled = stored.stop
        with self._watch("update"):
            self._work_out_returns(steps, rows, order, stored)
        return filled

    def minibatches(self, policy: SeatsPolicy, count: int) -> list[Minibatch]:
        """The steps that have returns, shuffled and shared out. They reach the device together."""
        rows = self._generator.permutation(self._usable)
        edges = (len(rows) * part // count for part in range(count + 1))
        parts = list(itertools.starmap(slice, itertools.pairwise(edges)))
        returns = self._returns[rows]
        arrays = (
            self._in_self_play[rows],
            self.seen["action_mask"][rows].view(np.bool_),
            self.actions[rows],
            self._log_probs[rows],
            (returns[:, 0] - self._values[rows, 0]).sum(axis=1),
            returns,
        )
        tensors = [torch.as_tensor(array, device=policy.device) for array in arrays]
        batches = policy.batches_for(self.seen["observation"], rows, parts)
        return [
            Minibatch(inputs, *(tensor[part] for tensor in tensors))
            for inputs, part in zip(batches, parts, strict=True)
        ]

    def _seat_new_games(self) -> None:
        rows, self._dealt = self._dealt, self._dealt[:0]
        if not len(rows):
            return
        self._self_play[rows] = self._generator.random(len(rows)) < self._settings.self_play
        self._seats[rows] = self._generator.integers(self._players[rows])
        alone, met = rows[self._self_play[rows]], rows[~self._self_play[rows]]
        with self._watch("opponents"):
            self._opponents.seating.start(self._games, alone, [], NO_POLICY)
            self._opponents.start(self._games, met, self._seats[met])

    def _learner_to_move(self) -> tuple[Array, Array]:
        movers = self._games.movers
        rows = np.flatnonzero(self._self_play | (movers == self._seats))
        return rows, SEAT_ORDER[self._players[rows], movers[rows]]

    def _decide(self, policy: SeatsPolicy, rows: Array, stored: slice) -> None:
        if not len(rows):
            return
        seen = {key: array[stored] for key, array in self.seen.items()}
        with self._watch("environment"):
            self._source.observe(rows, seen)
        with self._watch("forward pass"):
            self._in_self_play[stored] = self._self_play[rows]
            inputs = policy.inputs_for(seen["observation"], np.arange(len(rows)))
            in_self_play = torch.as_tensor(self._in_self_play[stored], device=policy.device)
            decided = policy((inputs, in_self_play), action_masks=seen["action_mask"])
            self.actions[stored], self._values[stored], self._log_probs[stored] = (
                tensor.cpu().numpy() for tensor in decided
            )
        if not np.isfinite(self._log_probs[stored]).all():
            raise Diverged
        if self._settings.win_weight:
            odds = self._values[stored, :1, WIN_GOAL] / self._settings.win_weight
            self._win_slope[rows] = WIN_PER_POINT * np.maximum(0, 1 - odds**2)

    def _advance(self, rows: Array, chosen: Array) -> tuple[Array, Array]:
        """Move in every game. Return the rewards, and whether each goal's episode goes on."""
        games, seats = self._games, self._games.seats
        actions = np.zeros(len(games.all_rows), np.int64)
        actions[rows] = chosen
        with self._watch("opponents"):
            seating = self._opponents.seating
            if len(theirs := seating.waiting(games, games.all_rows)):
                actions[theirs] = seating.actions(games, theirs)
        with self._watch("luck"):
            saved = self._luck.of_moves(games, games.all_rows, actions)
        with self._watch("environment"):
            margins, round_over = self._source.step(actions)
        with self._watch("luck"):
            saved[round_over] += self._luck.of_scoring(games, np.flatnonzero(round_over))
            correction = games.rewards_for_points(games.all_rows, saved, rewards.MARGIN_REWARD)
        with self._watch("environment"):
            running = games.running
            paid = np.zeros((len(actions), MAX_PLAYERS, GOALS), np.float32)
            paid[:, :seats, MARGIN_GOAL] = margins + correction
            wins = correction * rewards.POINTS_PER_REWARD * self._win_slope
            if len(over := np.flatnonzero(~running)):
                wins[over] += self._finish(over)
            paid[:, :seats, WIN_GOAL] = wins * self._settings.win_weight
        return paid, np.stack([~round_over, running], axis=1)[:, None]

    def _finish(self, rows: Array) -> Array:
        """Record finished games and deal new ones. Return their "win" rewards."""
        wins = self._games.last_round_rewards(rows, rewards.WIN_REWARD)
        met = rows[~self._self_play[rows]]
        names = self._opponents.names[met]
        self._league.record(result_columns(self._games, met, self._seats[met], names))
        self._source.deal(rows)
        self._dealt = rows
        return wins

    def _work_out_returns(
        self, steps: list[_Step], rows: Array, order: Array, stored: slice
    ) -> None:
        """GAE's lambda-returns, backwards. Opponents' moves just pass their rewards along."""
        # NaN marks a game that stopped on an opponent's move: the move before has no return.
        ahead = np.full((len(self._games), MAX_PLAYERS, GOALS), np.nan, np.float32)
        ahead[rows[:, None], order] = self._values[stored]
        for step in reversed(steps):
            ahead = step.rewards + np.where(step.goes_on, ahead, 0)
            where = step.rows[:, None], step.order
            values = self._values[step.stored]
            returns = self._returns[step.stored] = ahead[where]
            ahead[where] = values + self._settings.gae_lambda * np.nan_to_num(returns - values)
        self._usable = np.flatnonzero(~np.isnan(self._returns[: stored.start, 0]).any(axis=1))
