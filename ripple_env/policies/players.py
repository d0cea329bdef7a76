"""Adapters that start each kind of policy for a game, and ask it for moves."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.actions import ACTIONS
from ..core.checks import check_int, check_int_array
from ..core.errors import RippleTypeError, RippleValueError
from ..core.seeds import derive_seed
from ..core.types import Array
from ..game.array import GameArray
from .feed import OPPONENT_MOVES_KEY, MoveFeed
from .memory import StateRows
from .protocol import (
    has_memory,
    is_batched,
    is_built_in,
    policy_label,
    takes_many_views,
    takes_seeds,
)

_RESET_SEEDS = 2**32  # what every library's generator takes

# Runs a policy's method for a seat of a game: call(row, seat, method, *arguments).
Call = Callable[..., Any]


class Player:
    """A policy, with whatever it needs to play several seats of several games.

    In each method, `rows` and `seats` are arrays of equal length, which together name the seats.
    """

    def __init__(self, policy: Any) -> None:
        self.policy = policy
        self.feed: MoveFeed | None = None  # if the policy watches the others' moves

    def start(self, games: GameArray, rows: Array, seats: Array, call: Call) -> None:
        """Get ready to play these seats of games that have just been dealt."""

    def act(self, games: GameArray, rows: Array, seats: Array, call: Call) -> Array:
        """Return an action for each of these seats, which are to move."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Drop any copies of the policy, so that later games use its current state."""


def make_player(policy: Any, games: int, seats: int, copies: bool) -> Player:
    """Wrap a policy in the `Player` that fits its interface."""
    if is_built_in(policy) and not has_memory(policy):
        return BuiltInPlayer(policy)
    if is_batched(policy):
        return _BatchPlayer(policy, games, seats)
    if takes_many_views(policy):
        return _ManyViewsPlayer(policy)
    return _ViewPlayer(policy, copies and hasattr(policy, "reset"), alone=games == 1)


def _policy_seeds(games: GameArray, rows: Array, seats: Array) -> list[int]:
    """Return a seed for the policy in each of these seats, which does not reveal the deal."""
    pairs = zip(games.seeds(rows).tolist(), seats.tolist(), strict=True)
    return [derive_seed(seed, "policy", seat) % _RESET_SEEDS for seed, seat in pairs]


def _reset(policy: Any, games: GameArray, row: int, seat: int, call: Call) -> None:
    """Call a policy's `reset` for one seat of a new game."""
    (seed,) = _policy_seeds(games, np.array([row]), np.array([seat]))
    call(row, seat, policy.reset, seed)


class BuiltInPlayer(Player):
    """Plays a built-in policy, which reads the engine's games directly."""

    def act(self, games: GameArray, rows: Array, seats: Array, call: Call) -> Array:
        actions: Array = call(rows[0], seats[0], self.policy._act_in_games, games, rows)
        return actions


class _BatchPlayer(Player):
    """Plays a policy through `act_batch`, and keeps its memory for each seat of each game."""

    def __init__(self, policy: Any, games: int, seats: int) -> None:
        super().__init__(policy)
        self._seats = seats
        self._memory = StateRows(games * seats) if has_memory(policy) else None
        self._takes_seeds = has_memory(policy) and takes_seeds(policy)

    def start(self, games: GameArray, rows: Array, seats: Array, call: Call) -> None:
        if hasattr(self.policy, "reset"):
            for row, seat in zip(rows.tolist(), seats.tolist(), strict=True):
                _reset(self.policy, games, row, seat, call)
        if self._memory is not None:
            initial_state = self.policy.initial_state
            if self._takes_seeds:
                seeds = np.array(_policy_seeds(games, rows, seats))
                initial_state = functools.partial(initial_state, seeds=seeds)
            state = call(rows[0], seats[0], initial_state, len(rows))
            self._memory.write(rows * self._seats + seats, state, "initial_state")

    def act(self, games: GameArray, rows: Array, seats: Array, call: Call) -> Array:
        observations = games.observe(self.policy.encoding, rows)
        if self.feed is not None:
            observations[OPPONENT_MOVES_KEY] = self.feed.since_own_move(games, rows, seats)
        if self._memory is None:
            actions = call(rows[0], seats[0], self.policy.act_batch, observations)
        else:
            state_rows = rows * self._seats + seats
            output = call(
                rows[0],
                seats[0],
                self.policy.act_batch,
                observations,
                self._memory.read(state_rows),
            )
            if not (isinstance(output, tuple) and len(output) == 2):
                raise RippleTypeError("with initial_state, act_batch must return (actions, state)")
            actions, state = output
            self._memory.write(state_rows, state, "act_batch")
        return check_int_array("a policy's actions", actions, rows.shape, 0, ACTIONS - 1)


class _ManyViewsPlayer(Player):
    """Plays a policy that takes a list of views, such as a language model."""

    def act(self, games: GameArray, rows: Array, seats: Array, call: Call) -> Array:
        views = [games.view(row) for row in rows.tolist()]
        return np.array(call(rows[0], seats[0], self.policy._act_on_views, views), np.int64)


class _ViewPlayer(Player):
    """Plays a policy through `act(view)`.

    With `copies`, each seat of each game has its own copy, so that one seat's `reset` cannot wipe
    another's memory.
    """

    def __init__(self, policy: Any, copies: bool, alone: bool) -> None:
        super().__init__(policy)
        self._copies, self._alone = copies, alone
        self._copies_by_row: dict[int, list[Any]] = {}
        self._seated: dict[tuple[int, int], Any] = {}

    def refresh(self) -> None:
        self._copies_by_row = {}

    def start(self, games: GameArray, rows: Array, seats: Array, call: Call) -> None:
        if not hasattr(self.policy, "reset"):
            return
        used: dict[int, int] = {}
        for row, seat in zip(rows.tolist(), seats.tolist(), strict=True):
            if self._copies:
                copies, number = self._copies_by_row.setdefault(row, []), used.get(row, 0)
                if number == len(copies):
                    copies.append(self._copy(only_one=self._alone and len(rows) == 1))
                self._seated[row, seat], used[row] = copies[number], number + 1
            _reset(self._seated.get((row, seat), self.policy), games, row, seat, call)

    def act(self, games: GameArray, rows: Array, seats: Array, call: Call) -> Array:
        actions = []
        moves = None if self.feed is None else self.feed.since_own_move(games, rows, seats)
        for index, (row, seat) in enumerate(zip(rows.tolist(), seats.tolist(), strict=True)):
            policy = self._seated.get((row, seat), self.policy)
            extra_arguments = [] if moves is None else [moves[index]]
            action = call(row, seat, policy.act, games.view(row), *extra_arguments)
            actions.append(check_int("a policy's action", action, 0, ACTIONS - 1))
        return np.array(actions, np.int64)

    def _copy(self, only_one: bool) -> Any:
        """Deep-copy the policy. If that fails and `only_one` seat needs it, use the original."""
        try:
            return copy.deepcopy(self.policy)
        except (TypeError, RuntimeError, ValueError, copy.Error) as error:
            if only_one:
                return self.policy
            raise RippleValueError(
                f"{policy_label(self.policy)} has reset, so each seat of each game needs a copy of "
                f"it, but it cannot be copied ({error}). Give it __deepcopy__, or act_batch"
            ) from error
