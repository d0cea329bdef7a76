"""One game, move by move."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.actions import ACTIONS, IllegalAction, actions_from_bits, explain_illegal
from ..core.cards import COLUMNS, RANKS, ROWS, SLOTS
from ..core.checks import check_int
from ..core.errors import RippleTypeError, RippleValueError
from ..core.rules import Rules, rules_or_default
from ..core.seeds import seed_or_random
from ..core.types import Array, Observation
from ..encodings.encoding import TABLE_SLOTS, Encoding
from ..engine import entry
from ..engine import state as s
from ..engine.restore import restore_game
from ..engine.rewards import ROUND_ENDED
from .array import GameArray
from .records import blank_records, check_stacked_deck, copy_records, rules_from_record
from .supervisor import UNSUPERVISED
from .view import View
from .words import describe_position

ONLY_ROW = np.zeros(1, np.int64)
_INT8 = np.dtype(np.int8)


@dataclass(frozen=True)
class RoundResult:
    """One row of the score sheet."""

    _cards: bytes
    scores: tuple[int, ...]
    closer: int | None  # None at the turn limit

    @property
    def grids(self) -> Array:
        """The ranks as they were scored, of shape (players, 2, 5)."""
        return np.frombuffer(self._cards, np.int8).astype(np.int64).reshape(-1, ROWS, COLUMNS)


class Game:
    """A whole game of Ripple. The same rules, seed and moves always give the same game.

    Example:

        game = Game(Rules(players=3), seed=0)
        while not game.is_over:
            game.step(game.legal_actions()[0])
        print(game.totals)

    Args:
        rules: By default, `Rules()`.
        seed: An integer from 0 to 2^64 - 1; by default, a random one.
        deck: Stacks the first round: ten ranks for each seat's slots in turn, and then the stock
            from the top. It may be short; the other cards follow, shuffled.
    """

    __slots__ = ("_actions", "_array", "_deck", "_history", "_mover", "_record", "_rules")
    _array: GameArray  # made on first use

    def __init__(
        self, rules: Rules | None = None, seed: int | None = None, deck: ArrayLike | None = None
    ) -> None:
        rules = rules_or_default(rules)
        self._start(blank_records(rules, [seed_or_random(seed)]), rules, deck, next_seed=False)

    def _start(self, record: Array, rules: Rules, deck: ArrayLike | None, next_seed: bool) -> None:
        """Deal the first round into `record`, and start logging the actions for a replay."""
        stacked = check_stacked_deck(deck, rules)
        entry.start_games(record, ONLY_ROW, stacked, next_seed)
        self._set_record(record, rules)
        self._deck = stacked.tobytes()
        self._actions: bytearray | None = bytearray()

    def _set_record(self, record: Array, rules: Rules) -> None:
        """Make this object the game in `record`, with no history."""
        self._record = record
        self._rules = rules
        self._mover: int = record["table"].item(s.MOVER)
        self._history: tuple[RoundResult, ...] = ()
        self._deck = b""
        self._actions = None  # there is no log, unless it began at the first deal

    @classmethod
    def _of(cls, record: Array, rules: Rules) -> Self:
        """Wrap a one-record array as a game, without copying it."""
        game = cls.__new__(cls)
        game._set_record(record, rules)
        return game

    @classmethod
    def _from_array(cls, games: GameArray, row: int) -> Self:
        """Return a copy of one game of a `GameArray`."""
        record = copy_records(games._records[row : row + 1])
        return cls._of(record, rules_from_record(record))

    def _as_array(self) -> GameArray:
        """View this game as a `GameArray` of one, for reading. Moves must go through `_play`."""
        try:
            return self._array
        except AttributeError:
            self._array = GameArray(self._record, self._rules.players)
            return self._array

    def _run(self, kernel: Callable[[Array], int]) -> int:
        """Call a compiled kernel with this game's one-record array."""
        return kernel(self._record)

    def _next_game(self, deck: ArrayLike | None) -> Self:
        """Return the game that a batch would deal after this one."""
        game = object.__new__(type(self))
        game._start(copy_records(self._record), self._rules, deck, next_seed=True)
        return game

    @classmethod
    def from_view(cls, view: View, seed: int | None = None) -> Self:
        """Build a game that looks the same from the view's seat, with new hidden cards.

        Args:
            view: Any seat's view.
            seed: Decides the hidden cards and the later deals; by default, a random one.
        """
        if not isinstance(view, View):
            raise RippleTypeError(f"view must be a View, not {view!r}")
        record = blank_records(view.rules, [seed_or_random(seed)])
        cards = view.observation("cards")["observation"]
        piles = view.discards[view.seat :] + view.discards[: view.seat]
        buried = check_stacked_deck(
            [card for pile in piles for card in pile[: -s.PILE_DEPTH]], view.rules
        )
        if view.rules.players != cards[s.PLAYERS] or not restore_game(record, cards, buried):
            raise RippleValueError("the view has been altered: its cards do not add up")
        totals = record["totals"][0, : view.rules.players]
        for seat, total in enumerate(view.totals[: len(totals)]):
            if abs(totals[seat]) == s.MAX_SHOWN_TOTAL and total / totals[seat] > 1:
                totals[seat] = total  # the observation clips a total to 16 bits
        game = cls._of(record, rules_from_record(record))
        altered = view._differences(game.view(view.seat))
        if altered:
            raise RippleValueError(
                f"the view has been altered: no game gave it this `{altered[0]}`"
            )
        return game

    @property
    def rules(self) -> Rules:
        """The rules that it is played under."""
        return self._rules

    @property
    def seed(self) -> int:
        """The seed from which `Game(rules, seed)` deals this game again."""
        return int(self._record["seed"].item())

    @property
    def current_player(self) -> int:
        """The seat that is to move."""
        return self._mover

    @property
    def is_over(self) -> bool:
        """Whether the game has ended."""
        return not self._record["legal"].item()

    @property
    def totals(self) -> tuple[int, ...]:
        """Each seat's total over the finished rounds."""
        return tuple(self._record["totals"][0, : self._rules.players].tolist())

    @property
    def winners(self) -> tuple[int, ...]:
        """The seats with the lowest total once the game is over, and none before."""
        return tuple(np.flatnonzero(self._as_array().win_shares(ONLY_ROW)).tolist())

    @property
    def history(self) -> tuple[RoundResult, ...]:
        """The finished rounds, each with `grids`, `scores` and `closer`."""
        return self._history

    def legal_actions(self) -> list[int]:
        """Return the mover's legal actions, in ascending order."""
        return actions_from_bits(self._record["legal"].item())

    def view(self, seat: int | None = None) -> View:
        """Return what a seat knows about the game.

        Args:
            seat: By default, the player to move.
        """
        last_seat = self._rules.players - 1
        seat = self._mover if seat is None else check_int("seat", seat, 0, last_seat)
        return View._of(self._record, self._rules, seat)

    def chances(self, action: int) -> Array | None:
        """Return the 14 odds, by rank, of the card that a move would reveal, or None for no card.

        They depend only on what the mover knows. Cards that are turned up for scoring are not
        included.

        Args:
            action: A legal action.
        """
        odds: Array = self._as_array().chances(ONLY_ROW, self._check_legal(action))[0]
        return odds if odds.any() else None

    def step(self, action: int, card: int | None = None) -> None:
        """Play an action for the player to move. If it raises, nothing has changed.

        Args:
            action: A legal action.
            card: The rank that the move must reveal, whose odds must be above 0. The game
                then no longer follows from its seed, so it cannot be saved as a replay.
        """
        if card is not None:
            ranks = np.array([check_int("card", card, 0, RANKS - 1)])
            self._as_array().force_cards(self._check_legal(action), ranks)
            self._actions = None
        self._play(action, np.empty(ACTIONS, np.int8))
        if UNSUPERVISED.count_moves:
            UNSUPERVISED.count_moves(1)

    def _check_legal(self, action: int) -> Array:
        """Check that an action is legal, and return it as an array of one."""
        action = check_int("action", action, 0, ACTIONS - 1)
        if action not in self.legal_actions():
            raise self._illegal_action_error(action)
        return np.array([action])

    def _illegal_action_error(self, action: int) -> IllegalAction:
        return IllegalAction(explain_illegal(action, self.view().phase, self.legal_actions()))

    def _play(self, action: int, next_mask: Array, substitute: bool = False) -> int:
        """Play an action, write the next action mask, and return the outcome's bits."""
        if type(action) is not int or not 0 <= action < ACTIONS:
            action = check_int("action", action, 0, ACTIONS - 1)
        played, outcome, self._mover = entry.step_game(self._record, action, substitute, next_mask)
        if outcome == entry.REFUSED:
            raise self._illegal_action_error(action)
        if self._actions is not None:
            self._actions.append(played)
        if outcome & ROUND_ENDED:
            self._history += (self._last_round(),)
        return outcome

    def _rewards(self, reward: int, mover: int, outcome: int) -> Array:
        """Return each seat's reward for the move that `mover` has just played."""
        rewards = np.zeros(self._rules.players)
        entry.pay_last_move(self._record, reward, mover, outcome, rewards)
        return rewards

    def _observe(self, encoding: Encoding, seat: int) -> Observation:
        """Return `view(seat).observation(encoding)`, without the cost of building a view."""
        observation = np.empty(encoding.size, encoding.dtype)
        face_up, legal = np.empty(TABLE_SLOTS, _INT8), np.empty(ACTIONS, _INT8)
        encoding.observe_one(self._record, seat, observation, face_up, legal)
        return {"observation": observation, "observation_mask": face_up, "action_mask": legal}

    def _last_round(self) -> RoundResult:
        """Return the result of the round that has just ended."""
        record, players = self._record, self._rules.players
        closer = record["last_closer"].item()
        return RoundResult(
            record["last_grids"].tobytes()[: players * SLOTS],
            tuple(record["last_scores"].tolist()[0][:players]),
            None if closer == s.NOBODY else closer,
        )

    def clone(self) -> Self:
        """Return an independent copy, which continues identically."""
        game = object.__new__(type(self))
        game._record = copy_records(self._record)
        game._rules = self._rules
        game._mover = self._mover
        game._history = self._history
        game._deck = self._deck
        game._actions = None if self._actions is None else self._actions.copy()
        return game

    __copy__ = clone

    def __repr__(self) -> str:
        return f"<Game of {self._rules.players} players. {describe_position(self.view())}>"

    def _repr_html_(self) -> str:
        return self.view()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in Game.__slots__ if name != "_array"}
        return values | {"_record": self._record.tobytes()}

    def __setstate__(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, copy_records(value) if name == "_record" else value)
