"""Many games in one array: what `BatchGame`, the vector environments and the agents build on."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .actions import ACTIONS, IllegalAction, actions_in, explain_illegal
from .checks import seed_or_random, whole_number, whole_numbers
from .encodings import ENCODINGS, Observation
from .engine import entry
from .engine import state as s
from .engine.jit import Array
from .engine.rewards import MARGIN
from .game import Game
from .records import NO_STACK, blank_records, copy_records, rules_table
from .rules import Rules
from .view import View

MAX_GAMES = 4_000_000


@dataclass(frozen=True)
class StepResult:
    """What one step did to each game."""

    rewards: Array  # (games, players) float64
    totals: Array  # (games, players) int32, before any new deal
    round_over: Array  # (games,) bool
    terminated: Array  # (games,) bool
    truncated: Array  # (games,) bool
    illegal_action: Array  # (games,) bool: the action was replaced


def consecutive_seeds(seed: int | None, games: int) -> Array:
    """`seed + i` for game `i`, as Gymnasium and SB3 seed their environments."""
    games = whole_number("the number of games", games, 1, MAX_GAMES)
    return np.uint64(seed_or_random(seed)) + np.arange(games, dtype=np.uint64)


class Tables:
    """A game a seed. Several `rules` are shared out in turn, so table sizes can be mixed.

    It checks actions. `rows`, an int64 array that picks out games, and seats are trusted.
    """

    def __init__(self, rules: Sequence[Rules], seeds: ArrayLike, threads: int = 1) -> None:
        self.rules = tuple(rules)
        self.threads = threads
        self.seats = max(each.players for each in rules)
        self.states = blank_records(rules[0], seeds)
        for index in range(1, len(rules)):
            self.states["table"][index :: len(rules)] = rules_table(rules[index])
        self.all = np.arange(len(self.states))
        self._the_movers = np.full(len(self.states), entry.THE_MOVER)
        entry.start_games(self.states, self.all, NO_STACK, False)

    @property
    def movers(self) -> Array:
        return self.states["table"][:, s.MOVER].astype(np.int64)

    @property
    def players(self) -> Array:
        return self.states["table"][:, s.PLAYERS].astype(np.int64)

    @property
    def running(self) -> Array:
        running: Array = self.states["legal"] != 0
        return running

    def deal(self, rows: Array, seeds: ArrayLike | None = None, stacked: Array = NO_STACK) -> None:
        """Start new games, from `seeds` or else from the seeds that follow their own."""
        if seeds is not None:
            self.states["seed"][rows] = seeds
        entry.start_games(self.states, rows, stacked, seeds is None)

    def observe(
        self,
        encoding: str,
        rows: Array,
        seats: Array | None = None,
        out: Observation | None = None,
    ) -> Observation:
        """What `seats` see; by default, the movers."""
        form = ENCODINGS[encoding]
        out = form.empty(len(rows)) if out is None else out
        seats = self._the_movers[: len(rows)] if seats is None else seats
        arrays = out["observation"], out["observation_mask"], out["action_mask"]
        self._spread(form.see_many, (rows, seats, *arrays))
        return out

    def first_illegal(self, rows: Array, actions: Array) -> tuple[int, str] | None:
        """The first game whose action is masked, and why."""
        index = entry.first_illegal(self.states, rows, actions)
        if index == entry.ALL_LEGAL:
            return None
        state = self.states[rows[index]]
        legal = actions_in(int(state["legal"]))
        return int(rows[index]), explain_illegal(actions[index], state["table"][s.PHASE], legal)

    def step(
        self,
        rows: Array,
        actions: ArrayLike,
        reward: int = MARGIN,
        autoreset: bool = False,
        substitute: bool = False,
    ) -> StepResult:
        """Play an action in each game that is not over. On an error, no game has moved."""
        actions = whole_numbers("actions", actions, rows.shape, 0, ACTIONS - 1)
        if not substitute and (fault := self.first_illegal(rows, actions)):
            raise IllegalAction("game {}: {}".format(*fault))
        rewards = np.zeros((len(rows), self.seats))
        totals = np.empty((len(rows), self.seats), np.int32)
        flags = np.zeros((len(rows), entry.FLAGS), np.bool_)
        self._spread(entry.step_games, (rows, actions, rewards, totals, flags), reward, autoreset)
        return StepResult(rewards, totals, *flags.T.copy())

    def view(self, row: int) -> View:
        """What the mover of one game knows."""
        mover = int(self.states["table"][row, s.MOVER])
        return View._of(self.states[row : row + 1], self.rules[row % len(self.rules)], mover)

    def game(self, row: int) -> Game:
        return Game._of(copy_records(self.states[row : row + 1]), self.rules[row % len(self.rules)])

    def _spread(self, kernel: Callable[..., None], by_row: tuple[Array, ...], *rest: Any) -> None:
        """Run a kernel over the rows, a share to each thread."""
        if self.threads == 1:
            kernel(self.states, *by_row, *rest)
            return
        edges = (len(by_row[0]) * part // self.threads for part in range(self.threads + 1))
        own, *others = (
            (self.states, *(array[start:stop] for array in by_row), *rest)
            for start, stop in itertools.pairwise(edges)
        )
        pool = _helpers(len(others), os.getpid())
        pending = [pool.submit(kernel, *arguments) for arguments in others]
        kernel(*own)
        for future in pending:
            future.result()


@functools.cache
def _helpers(threads: int, process: int) -> ThreadPoolExecutor:
    """A pool for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix=f"ripple-{process}")
