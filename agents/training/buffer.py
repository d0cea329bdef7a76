"""The rollout buffer: the learner's steps since its last update, their returns, and minibatches.

The critic predicts a value for every seat at once. So a move is bootstrapped from the very next
position, whoever moves there, and each seat's return is made of its own rewards. For subclasses,
the buffer also presents each step from its mover's side, as a single-agent algorithm would see it.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array, Observation

from ..networks.slots.layers import GOALS, MARGIN_GOAL, WIN_GOAL
from ..networks.trainable import Inputs
from .fast_path import Samples
from .games import Games, StepResult, Turn, zero_sum


class Minibatch(NamedTuple):
    """Some of the learner's steps, as tensors.

    Attributes:
        observations: (n, size), as `network` takes them.
        actions: (n,).
        action_masks: (n, 18), of booleans.
        advantages: (n,), not yet normalised.
        returns: (n,): the mover's own, in units of reward.
        old_log_prob: (n,): the actions' log-probabilities when they were played.
        seat_returns: (n, 6, 2): the critic's targets, by seat from the mover on, for margin and
            win.
        in_self_play: (n,): whether it is self-play, for which the critic has separate outputs.
        indices: (n,), on the CPU: the steps' rows in `rollout_buffer`.
        opponent_moves: (n, moves, 145), if the network takes them.
        sequences: For a network with memory, how the steps form sequences.
    """

    observations: Any
    actions: Tensor
    action_masks: Tensor
    advantages: Tensor
    returns: Tensor
    old_log_prob: Tensor
    seat_returns: Tensor
    in_self_play: Tensor
    indices: Tensor
    opponent_moves: Tensor | None = None
    sequences: tuple[Any, ...] = ()

    @property
    def inputs(self) -> Inputs:
        """All that the network needs, for `policy.get_distribution` and `policy.predict_values`."""
        return Inputs(self.observations, self.opponent_moves, *self.sequences)


class Step(NamedTuple):
    """One move in every game."""

    turn: Turn
    rows: slice  # of the buffer, for the games in which the learner moved
    result: StepResult


class _MoversView(NamedTuple):
    """Each step's transition to the same seat's next step. See `RolloutBuffer` for the fields."""

    rewards: Array
    dones: Array
    next_values: Array
    next_indices: Array


class RolloutBuffer:
    """`RipplePPO.rollout_buffer`: NumPy arrays with a row for each of the learner's steps.

    The rows are in the order of play, so the games and seats are interleaved. You may change
    `rewards`, `advantages` and `returns`, and add attributes of your own.

    Attributes:
        observations: A dict of arrays.
        actions: The moves.
        log_probs: Their log-probabilities.
        games: Each step's game, from 0 to `n_envs - 1`.
        seats: The seat that moved. In an environment, that is always 0.
        values: The critic's estimate of the mover's return.
        rewards: What the mover earned from this step until its next one. If an episode was cut
            short, or a round ended but not the game, this includes the critic's value of the rest.
        dones: Whether the episode ended before the mover's next step. In `RipplePPO`'s own games,
            an episode here is a round.
        next_indices: The row of the same seat's next step; -1 if the episode or the rollout ends.
        next_values: The critic's value for that seat there or at the rollout's end; 0 where done.
        next_opponent_actions: The next move of any other seat in the same game, or -1 if unknown.
        advantages: What `compute_returns_and_advantage` sets.
        returns: The same method sets these.
    """

    def __init__(self, games: Games, capacity: int, state_shape: tuple[int, ...] | None) -> None:
        self._capacity = capacity
        self._games = games
        self.storage = games.empty_observations(capacity)
        self._actions = np.zeros(capacity, np.int64)
        self._log_probs = np.zeros(capacity, np.float32)
        self.in_self_play = np.zeros(capacity, np.bool_)
        # These have a row for every seat, from the mover on, and a column for each goal.
        self.seat_values = np.zeros((capacity, MAX_PLAYERS, GOALS), np.float32)
        self.seat_returns = np.zeros_like(self.seat_values)
        if state_shape is not None:
            self.states = np.zeros((capacity, *state_shape), np.float32)  # before each step
            self.starts = np.zeros(capacity, np.bool_)  # the seat's first step in its game
        self.reset()

    def __len__(self) -> int:
        return self._size

    def fits(self, games: Games, capacity: int) -> bool:
        """Return whether this buffer can be reused for these games and this capacity."""
        return games is self._games and capacity == self._capacity

    def reset(self) -> None:
        """Empty the buffer for a new rollout."""
        self._is_closed = False
        self._steps: list[Step] = []
        self._size = 0
        self._view: _MoversView | None = None
        self._applied_rewards = np.zeros(0, np.float32)  # `rewards`, as the steps now hold them
        self._opponent_actions: Array | None = None
        self.advantages = self.returns = np.zeros(0, np.float32)
        self.usable = np.zeros(0, np.int64)  # the rows that have a return

    def next_rows(self, turn: Turn) -> slice:
        """Return the rows that this turn's steps will fill."""
        return slice(self._size, self._size + len(turn.rows))

    def decisions(self, rows: slice) -> tuple[Array, Array]:
        """Return writable views of these rows' actions and log-probabilities."""
        return self._actions[rows], self._log_probs[rows]

    def add(self, step: Step) -> None:
        """Count a step whose rows have been filled."""
        self._steps.append(step)
        self._size = step.rows.stop

    def close(self, turn: Turn) -> None:
        """End the rollout. This turn's values, in the rows after the last step, bootstrap it."""
        self._last_turn = turn
        self._is_closed = True
        self._opponent_actions = None

    @property
    def observations(self) -> Observation:
        return {key: array[: self._size] for key, array in self.storage.items()}

    @property
    def actions(self) -> Array:
        return self._actions[: self._size]

    @property
    def log_probs(self) -> Array:
        return self._log_probs[: self._size]

    @property
    def games(self) -> Array:
        return np.concatenate([step.turn.rows for step in self._steps])

    @property
    def seats(self) -> Array:
        return np.concatenate([step.turn.order[:, 0] for step in self._steps])

    @property
    def values(self) -> Array:
        return _read_only(self.seat_values[: self._size, 0].sum(axis=1))

    @property
    def rewards(self) -> Array:
        return self._movers_view().rewards

    @rewards.setter
    def rewards(self, rewards: Any) -> None:
        self.rewards[...] = self._checked_per_step("rewards", rewards)

    @property
    def dones(self) -> Array:
        return self._movers_view().dones

    @property
    def next_values(self) -> Array:
        return self._movers_view().next_values

    @property
    def next_indices(self) -> Array:
        return self._movers_view().next_indices

    @property
    def next_opponent_actions(self) -> Array:
        if not self._games.shows_opponent_actions:
            raise RippleValueError(
                "Cannot tell the opponents' actions: this environment does not show them. Make "
                "it with opponent_moves=True and flat=False."
            )
        if self._opponent_actions is None:
            self._opponent_actions = self._find_next_opponent_actions()
        return self._opponent_actions

    def compute_lambda_returns(self, gamma: float, gae_lambda: float) -> None:
        """Compute GAE's returns and advantages.

        Only the learner's steps are discounted. An opponent's move just passes its rewards back.
        """
        self._gamma = gamma
        self._apply_changed_rewards()
        # `future` is each seat's λ-return after the present step. NaN marks a game whose rollout
        # ended on an opponent's move, so that the move before has no return.
        future = np.full((self._games.num_envs, MAX_PLAYERS, GOALS), np.nan, np.float32)
        flat_future = _goals_as_one_item(future).ravel()
        last_values = self.seat_values[self.next_rows(self._last_turn)]
        flat_future[self._last_turn.places] = _goals_as_one_item(gamma * last_values)[..., 0]
        for turn, rows, result in reversed(self._steps):
            np.copyto(future, 0, where=~result.not_done)
            future += result.rewards
            places, values, returns = turn.places, self.seat_values[rows], self.seat_returns[rows]
            _goals_as_one_item(returns)[..., 0] = flat_future[places]
            errors = returns - values
            errors[np.isnan(errors)] = 0
            flat_future[places] = _goals_as_one_item(gamma * (values + gae_lambda * errors))[..., 0]
        values = self.seat_values[: self._size, 0]
        returns = self._movers_returns()
        advantages = returns - values[:, MARGIN_GOAL] - values[:, WIN_GOAL]
        is_usable = ~np.isnan(advantages)
        self.usable = np.flatnonzero(is_usable)
        self.advantages = np.where(is_usable, advantages, np.float32(0))
        self.returns = np.where(is_usable, returns, self.values)

    def prepare_for_update(self) -> None:
        """Validate the advantages and returns, which a subclass or a callback may have changed.

        Any change to the returns is applied to the critic's targets.
        """
        self.advantages = self._checked_per_step("advantages", self.advantages)
        self.returns = self._checked_per_step("returns", self.returns)
        changes = (self.returns - self._movers_returns())[self.usable]
        if changes.any():
            rows, movers = self.usable, np.zeros(len(self.usable), np.int64)
            players = self._games.players[self.games[rows]]
            self.seat_returns[rows, :, MARGIN_GOAL] += zero_sum(changes, movers, players)

    def arrays(self, rows: Array) -> tuple[Array, ...]:
        """Return a `Minibatch`'s fields from `actions` to `in_self_play`."""
        masks = self.storage["action_mask"].view(np.bool_)
        per_mover = self._actions, masks, self.advantages, self.returns, self._log_probs
        return tuple(
            array.take(rows, axis=0) for array in (*per_mover, self.seat_returns, self.in_self_play)
        )

    def samples(self) -> Samples:
        """Return the arrays that the compiled loss reads."""
        return Samples(
            self._actions,
            self.storage["action_mask"].view(np.bool_),
            np.require(self.advantages, requirements=["C", "W"]),
            self._log_probs,
            self.seat_returns,
            self.in_self_play,
        )

    def sequences(self, length: int) -> list[Array]:
        """Split the usable rows into runs of one seat's steps in one game, of at most `length`."""
        places = (self.games * MAX_PLAYERS + self.seats)[self.usable]
        order = np.argsort(places, kind="stable")
        rows = self.usable[order]
        is_first = self.starts[rows] | (np.diff(places[order], prepend=-1) != 0)
        return [
            episode[start : start + length]
            for episode in np.split(rows, np.flatnonzero(is_first)[1:])
            for start in range(0, len(episode), length)
        ]

    def _movers_returns(self) -> Array:
        """Return each step's return for its own mover, summed over both goals."""
        returns = self.seat_returns[: self._size, 0]
        total: Array = returns[:, MARGIN_GOAL] + returns[:, WIN_GOAL]
        return total

    def _checked_per_step(self, name: str, values: Any) -> Array:
        """Return `values` as float32, if they are one finite number for each step."""
        array = np.asarray(values, np.float32)
        if array.shape != (self._size,) or not np.isfinite(array).all():
            found = "some are not finite" if array.shape == (self._size,) else f"not {array.shape}"
            raise RippleValueError(
                f"rollout_buffer.{name} must be finite numbers of shape ({self._size},): {found}"
            )
        return array

    def _apply_changed_rewards(self) -> None:
        """Copy a subclass's changes to `rewards` into the per-seat rewards of the steps."""
        if self._view is None:
            return
        changes = self._checked_per_step("rewards", self.rewards) - self._applied_rewards
        if changes.any():
            for turn, rows, result in self._steps:
                seats = turn.order[:, 0]
                add_rewards(self._games, result, turn.rows, seats, changes[rows], turn.in_self_play)
            self._applied_rewards = self.rewards.copy()

    def _movers_view(self) -> _MoversView:
        """Link each step to the same seat's next one. This is computed only on demand."""
        if self._view is not None:
            return self._view
        if not self._is_closed:
            raise RippleValueError("Cannot follow the seats' rewards until the rollout has ended.")
        shape = self._games.num_envs, MAX_PLAYERS
        rewards, next_values = np.zeros((2, self._size), np.float32)
        dones, next_indices = np.zeros(self._size, np.bool_), np.zeros(self._size, np.int64)
        # For each seat of each game: what lies between the present step and its own next one.
        earned, value = np.zeros((*shape, GOALS)), np.full((*shape, GOALS), np.nan)
        is_done, index = np.zeros(shape, np.bool_), np.full(shape, -1)
        last_values = self.seat_values[self.next_rows(self._last_turn)]
        value[self._last_turn.rows[:, None], self._last_turn.order] = last_values
        for turn, rows, result in reversed(self._steps):
            np.copyto(earned, 0, where=~result.not_done)
            np.copyto(value, 0, where=~result.not_done)
            round_over = ~result.not_done[:, 0, MARGIN_GOAL]
            is_done[round_over], index[round_over] = True, -1
            earned += result.rewards
            movers = turn.rows, turn.order[:, 0]
            bootstrap = value[movers].sum(axis=1)
            dones[rows], next_indices[rows] = is_done[movers], index[movers]
            rewards[rows] = earned[movers].sum(axis=1) + self._gamma * bootstrap * dones[rows]
            next_values[rows] = bootstrap * ~dones[rows]
            earned[movers], value[movers] = 0, self.seat_values[rows, 0]
            is_done[movers], index[movers] = False, np.arange(rows.start, rows.stop)
        # Nothing is known after some games' last steps. Their TD errors are made 0.
        unknown = np.isnan(rewards)
        next_values[unknown] = np.where(dones, 0, self.values)[unknown]
        rewards[unknown] = (self.values - self._gamma * next_values)[unknown]
        self._view = _MoversView(rewards, *map(_read_only, (dones, next_values, next_indices)))
        self._applied_rewards = rewards.copy()
        return self._view

    def _find_next_opponent_actions(self) -> Array:
        """Return the action that another seat made next after each step, or -1."""
        actions = np.zeros(self._size, np.int64)
        upcoming = np.full((self._games.num_envs, MAX_PLAYERS), -1)  # as each seat sees it
        for turn, rows, result in reversed(self._steps):
            upcoming[result.dones] = -1
            if result.replies is None:
                is_other = np.arange(MAX_PLAYERS) != result.movers[:, None]
                upcoming = np.where(is_other, result.actions[:, None], upcoming)
            else:
                upcoming = np.where(result.replies[:, None] >= 0, result.replies[:, None], upcoming)
            actions[rows] = upcoming[turn.rows, turn.order[:, 0]]
        return actions


def add_rewards(
    games: Games, result: StepResult, rows: Array, seats: Array, extra: Array, in_self_play: Array
) -> None:
    """Add `extra` to one seat's margin reward in each of these games, in place.

    Against opponents, the other seats share its opposite. In self-play, theirs stay as they are.
    """
    shares = zero_sum(extra, seats, games.players[rows])
    shares[in_self_play[:, None] & (np.arange(MAX_PLAYERS) != seats[:, None])] = 0
    result.rewards[rows, :, MARGIN_GOAL] += shares


def pack_sequences(sequences: list[Array]) -> tuple[Array, list[int]]:
    """Interleave sequences of rows by time step, as torch's `PackedSequence` does.

    Returns the rows, and the number of sequences that are still running at each time step.
    """
    ordered = sorted(sequences, key=len, reverse=True)
    by_time = np.full((len(ordered[0]), len(ordered)), -1)
    for column, rows in enumerate(ordered):
        by_time[: len(rows), column] = rows
    is_used = by_time >= 0
    return by_time[is_used], is_used.sum(axis=1).tolist()


def _goals_as_one_item(values: Array) -> Array:
    """Return a view in which a seat's two goals are one complex number, which indexes faster."""
    return values.view(np.complex64)


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
