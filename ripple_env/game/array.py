"""Many games in one array: what `BatchGame`, the environments and the agents build on."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..core.actions import ACTIONS, IllegalAction, actions_from_bits, explain_illegal
from ..core.cards import MAX_PLAYERS, NO_CARD, RANK_NAMES, RANKS, SLOTS
from ..core.checks import check_int_array
from ..core.errors import RippleValueError
from ..core.rules import Rules
from ..core.types import Array, Observation
from ..encodings import ENCODINGS
from ..engine import entry
from ..engine import state as s
from ..engine.restore import ALL_POSSIBLE, redeal_games, restore_games
from ..engine.rewards import MARGIN_REWARD
from ..engine.sight import FULL_STATE_SIZE, THE_MOVER
from .records import NO_STACK, blank_records, copy_records, rules_from_record, write_rules
from .supervisor import UNSUPERVISED
from .view import View

KernelResult = TypeVar("KernelResult")


@dataclass(frozen=True)
class StepResult:
    """What one step did to each game."""

    rewards: Array  # (games, players) float64
    totals: Array  # (games, players) int32, before any new deal
    round_over: Array  # (games,) bool
    terminated: Array  # (games,) bool
    truncated: Array  # (games,) bool
    illegal_action: Array  # (games,) bool: the action was replaced


class GameArray:
    """Many games, stored as an array of the engine's records.

    Most methods take `rows`, an int64 array of the indices of the games to act on. Actions are
    checked, but rows and seats are not. `seats` is the size of the largest table among the games.
    """

    supervisor = UNSUPERVISED

    def __init__(self, records: Array, seats: int, threads: int = 1) -> None:
        self._records = records
        self.seats = seats
        self.threads = threads
        self.all_rows = np.arange(len(records))
        self._the_movers = np.full(len(records), THE_MOVER)

    @classmethod
    def dealt(cls, rules: Sequence[Rules], seeds: ArrayLike, threads: int = 1) -> Self:
        """Deal a game for each seed. With several `rules`, the games take them in turn."""
        records = blank_records(rules[0], seeds)
        for index in range(1, len(rules)):
            write_rules(records[index :: len(rules)], rules[index])
        games = cls(records, max(variant.players for variant in rules), threads)
        entry.start_games(records, games.all_rows, NO_STACK, False)
        return games

    @classmethod
    def from_cards(cls, cards: Array, seeds: Array | None = None, seats: int = MAX_PLAYERS) -> Self:
        """Build games that match these "cards" observations, whose values are within bounds.

        Without `seeds`, all have the seed 0, and their piles' buried cards lie in order of rank.
        """
        records = np.zeros(len(cards), s.STATE)
        if seeds is not None:
            records["seed"] = seeds
        row = restore_games(records, cards, seeds is not None)
        if row != ALL_POSSIBLE:
            raise RippleValueError(
                f"no game of Ripple could give observation {row}: its cards do not add up"
            )
        return cls(records, seats)

    @classmethod
    def joined(cls, parts: Sequence["GameArray"]) -> Self:
        """Concatenate copies of the games of several arrays."""
        records = copy_records(b"".join(part._records.tobytes() for part in parts))
        return cls(records, max(part.seats for part in parts))

    def __len__(self) -> int:
        return len(self._records)

    @property
    def movers(self) -> Array:
        """Each game's seat to move."""
        return self._records["table"][:, s.MOVER].astype(np.int64)

    @property
    def players(self) -> Array:
        """Each game's number of players."""
        return self._records["table"][:, s.PLAYERS].astype(np.int64)

    @property
    def running(self) -> Array:
        """For each game, whether it is still being played."""
        running: Array = self._records["legal"] != 0
        return running

    @property
    def truncated(self) -> Array:
        """For each game, whether it ended at `max_rounds`."""
        truncated: Array = self._records["truncated"] != 0
        return truncated

    def seeds(self, rows: Array) -> Array:
        seeds: Array = self._records["seed"][rows]
        return seeds

    def totals(self, rows: Array) -> Array:
        totals: Array = self._records["totals"][rows, : self.seats]
        return totals

    def moves_played(self, rows: Array | int) -> Any:
        """Return the number of moves that have been played in these games."""
        return self._records["moves"][rows]

    def run(self, kernel: Callable[..., KernelResult], *arguments: Any) -> KernelResult:
        """Call a compiled kernel with the records, and then `arguments`."""
        return kernel(self._records, *arguments)

    def take(self, rows: Array) -> Self:
        """Return copies of some games. A row may repeat."""
        records = self._bytes().take(rows, axis=0).view(s.STATE)[:, 0]
        copies = type(self)(records, self.seats, self.threads)
        copies.supervisor = self.supervisor.for_copies()
        return copies

    def put(self, rows: Array | int, source: "GameArray") -> None:
        """Replace some games by copies of those in `source`."""
        self._bytes()[rows] = source._bytes()

    def _bytes(self) -> Array:
        """View the records as rows of bytes, which NumPy copies far faster than fields."""
        return self._records.view(np.uint8).reshape(len(self), s.STATE.itemsize)

    def redeal(self, seed: int) -> None:
        """Resample the hidden cards, and with them the later deals and reshuffles."""
        redeal_games(self._records, np.uint64(seed))

    def deal(self, rows: Array, seeds: ArrayLike | None = None, stacked: Array = NO_STACK) -> None:
        """Start new games, from `seeds` or else from the seeds that follow their own."""
        if seeds is not None:
            self._records["seed"][rows] = seeds
        entry.start_games(self._records, rows, stacked, seeds is None)

    def draw_seats(self, rows: Array) -> Array:
        """Sample a seat for each game. The game's seed decides it."""
        seats = np.empty(len(rows), np.int64)
        entry.draw_seats(self._records, rows, seats)
        return seats

    def draw_opponents(self, rows: Array, probabilities: Array) -> Array:
        """Sample an index into `probabilities` for each game. The game's seed decides it."""
        fractions = np.empty(len(rows))
        entry.draw_opponents(self._records, rows, fractions)
        edges = np.cumsum(probabilities)
        return np.searchsorted(edges / edges[-1], fractions, side="right")

    def observe(
        self,
        encoding: str,
        rows: Array,
        seats: Array | None = None,
        out: Observation | None = None,
    ) -> Observation:
        """Return the observations of `seats`, which are the movers by default."""
        encoder = ENCODINGS[encoding]
        out = encoder.empty(len(rows)) if out is None else out
        seats = self._the_movers[: len(rows)] if seats is None else seats
        arrays = out["observation"], out["observation_mask"], out["action_mask"]
        self._run_in_threads(encoder.observe_many, (rows, seats, *arrays))
        return out

    def action_masks(self) -> Array:
        """Return each mover's legal actions, as booleans of shape (games, 18)."""
        masks: Array = self._records["legal"][:, None] >> np.arange(ACTIONS) & 1 != 0
        return masks

    def full_states(self, rows: Array) -> Array:
        """Return the full state of these games, including their hidden cards."""
        states = np.full((len(rows), FULL_STATE_SIZE), NO_CARD, np.int16)
        entry.write_full_states(self._records, rows, states)
        return states

    def view(self, row: int) -> View:
        """Return the mover's view of one game."""
        record = self._records[row : row + 1]
        return View._of(record, rules_from_record(record), record["table"].item(s.MOVER))

    def first_illegal(self, rows: Array, actions: Array) -> tuple[int, str] | None:
        """Return the first row whose action is illegal, with an explanation, or None."""
        index = entry.first_illegal(self._records, rows, actions)
        if index == entry.ALL_LEGAL:
            return None
        state = self._records[rows[index]]
        legal = actions_from_bits(int(state["legal"]))
        return int(rows[index]), explain_illegal(actions[index], state["table"][s.PHASE], legal)

    def check_actions(self, rows: Array, actions: ArrayLike, substitute: bool = False) -> Array:
        """Return the actions as a new array. Illegal ones raise, unless `substitute` is set."""
        actions = check_int_array("actions", actions, rows.shape, 0, ACTIONS - 1)
        if not substitute:
            self.check_legal(rows, actions)
        return actions

    def check_legal(self, rows: Array, actions: Array) -> None:
        """Raise `IllegalAction` for the first of these actions that its game's mask rules out."""
        illegal = self.first_illegal(rows, actions)
        if illegal is not None:
            row, explanation = illegal
            raise IllegalAction(f"game {row}: {explanation}")

    def step(
        self, rows: Array, actions: Array, reward: int = MARGIN_REWARD, autoreset: bool = False
    ) -> StepResult:
        """Play a checked action in each game that is not over."""
        count_moves = self.supervisor.count_moves
        if count_moves:
            count_moves(int(np.count_nonzero(self._records["legal"][rows])))
        rewards = np.zeros((len(rows), self.seats))
        totals = np.empty((len(rows), self.seats), np.int32)
        flags = np.zeros((len(rows), entry.FLAGS), np.bool_)
        self._run_in_threads(
            entry.step_games, (rows, actions, rewards, totals, flags), reward, autoreset
        )
        return StepResult(rewards, totals, *flags.T.copy())

    def chances(self, rows: Array, actions: Array) -> Array:
        """Return the odds by rank of the card that each action reveals, or zeros for no card."""
        odds = np.zeros((len(rows), RANKS))
        entry.write_chances(self._records, rows, actions, odds)
        return odds

    def force_cards(self, actions: Array, ranks: Array) -> None:
        """Make each game's checked action reveal its rank. NO_CARD leaves that to chance."""
        odds = self.chances(self.all_rows, actions)
        impossible = (ranks != NO_CARD) & (odds[self.all_rows, ranks] == 0)
        if impossible.any():
            row = int(impossible.argmax())
            possible = np.flatnonzero(odds[row]).tolist()
            cause = f"the ranks that can are {possible}" if possible else "it shows no hidden card"
            which_game = f"game {row}: " if len(self) > 1 else ""
            raise RippleValueError(
                f"{which_game}rank {ranks[row]} ({RANK_NAMES[ranks[row]]}) "
                f"cannot come with action {actions[row]}: {cause}"
            )
        self.force_cards_unchecked(actions, ranks, fairly=True)

    def force_cards_unchecked(self, actions: Array, ranks: Array, fairly: bool) -> None:
        """Like `force_cards`, for ranks that are known to be possible."""
        entry.force_cards(self._records, self.all_rows, actions, ranks, fairly)

    def set_face_down_cards(self, row: int, grids: Array) -> None:
        """Put these ranks, of shape (seats, 10), in one game's face-down slots.

        The ranks must be among the cards that could lie there.
        """
        record = self._records[row]
        down, table = _slots_from_bits(record["down"][: len(grids)]), record["table"]
        record["grids"][: len(grids)][down] = grids[down]
        if not table[s.RESHUFFLED]:  # the stock has all the other unseen cards
            others = table[s.UNSEEN : s.STOCK_COUNTS] - np.bincount(grids[down], minlength=RANKS)
            record["loose"][: table[s.STOCK_SIZE]] = np.repeat(np.arange(RANKS), others)

    def last_turned_up(self, row: int) -> tuple[Array, Array]:
        """Return the slots that a game's last scoring turned up, and their pool by rank."""
        record = self._records[row]
        return _slots_from_bits(record["last_down"][: self.seats]), record["last_pool"].copy()

    def revealed_by(self, rows: Array, actions: Array) -> Array:
        """Return the hidden card that each legal action would reveal, or NO_CARD."""
        ranks = np.empty(len(rows), np.int64)
        entry.write_revealed(self._records, rows, actions, ranks)
        return ranks

    def mean_scores(self, rows: Array, of_last_round: bool) -> Array:
        """Return each seat's expected score over the face-down cards, of shape (rows, seats).

        That is for the grids as they are now, or with `of_last_round` as the last round ended.
        """
        scores = np.zeros((len(rows), self.seats))
        entry.write_mean_scores(self._records, rows, of_last_round, scores)
        return scores

    def last_round_rewards(self, rows: Array, reward: int) -> Array:
        """Return the rewards of each game's last finished round, of shape (rows, seats)."""
        rewards = np.zeros((len(rows), self.seats))
        entry.pay_last_rounds(self._records, rows, reward, rewards)
        return rewards

    def rewards_for_points(self, rows: Array, points: Array, reward: int) -> Array:
        """Return the "margin" or "score" rewards for these scores, by row and seat."""
        rewards = np.zeros((len(rows), self.seats))
        entry.pay_points(self._records, rows, points, reward, rewards)
        return rewards

    def win_shares(self, rows: Array) -> Array:
        """Return each seat's share of the win, which is 0 in a game that is not over."""
        shares = np.zeros((len(rows), self.seats))
        entry.write_win_shares(self._records, rows, shares)
        return shares

    def _run_in_threads(
        self, kernel: Callable[..., None], by_row: tuple[Array, ...], *rest: Any
    ) -> None:
        """Run a kernel, with the arrays in `by_row` split evenly among the threads."""
        if self.threads == 1:
            kernel(self._records, *by_row, *rest)
            return
        edges = (len(by_row[0]) * part // self.threads for part in range(self.threads + 1))
        own, *others = (
            (self._records, *(array[start:stop] for array in by_row), *rest)
            for start, stop in itertools.pairwise(edges)
        )
        pool = _thread_pool(len(others), os.getpid())
        pending = [pool.submit(kernel, *arguments) for arguments in others]
        kernel(*own)
        for future in pending:
            future.result()


def _slots_from_bits(bits: Array) -> Array:
    """Convert a bit mask of slots for each seat to booleans of shape (seats, 10)."""
    slots: Array = bits[:, None] >> np.arange(SLOTS) & 1 != 0
    return slots


@functools.cache
def _thread_pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return a pool for this process id, because a forked child lacks its parent's threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix=f"ripple-{process}")
