"""Many games at once, all seats: the fast path for self-play."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.cards import NO_CARD, RANKS
from ..core.checks import whole_number, whole_numbers
from ..core.errors import BadValue
from ..core.rules import Rules, rules_or_default
from ..core.seeds import MAX_GAMES, consecutive_seeds
from ..core.types import Array, Observation
from ..encodings import ENCODINGS
from .array import GameArray, StepResult
from .game import Game
from .options import Options
from .view import View

MAX_THREADS = 256


class BatchGame:
    """Many games that each move once a step, whichever seat is to move.

    Args:
        games: The number of games, up to 4,000,000.
        rules: By default, `Rules()`.
        seed: Game `i` starts from `seed + i`; by default, a random one.
        encoding: "features", "cards" or "onehot".
        reward: "margin", "score" or "win".
        on_illegal: "raise", or "substitute" to play the lowest legal action at a small cost.
        autoreset: Deal a finished game again at once. Otherwise it stays, and ignores its action,
            until `reset`.
        threads: Share out the work, which changes no result.
        luck: Take the luck of each card out of the rewards, which keeps their mean.
    """

    def __init__(
        self,
        games: int,
        rules: Rules | None = None,
        seed: int | None = None,
        *,
        encoding: str = "features",
        reward: str = "margin",
        on_illegal: str = "raise",
        autoreset: bool = True,
        threads: int = 1,
        luck: bool = False,
    ) -> None:
        self._options = Options(reward, encoding, on_illegal, luck)
        self._autoreset = bool(autoreset)
        threads = whole_number("threads", threads, 1, MAX_THREADS)
        self._rules = rules_or_default(rules)
        self._games = GameArray.dealt([self._rules], consecutive_seeds(seed, games), threads)

    @classmethod
    def from_views(cls, views: Sequence[View], seed: int | None = 0, **keywords: Any) -> Self:
        """A game for each view, which looks the same from its seat, as `Game.from_view` makes it.

        Args:
            views: Views of games with the same rules.
            seed: Game `i` draws its hidden cards from `seed + i`.
            keywords: Those of `BatchGame`, from `encoding` on.
        """
        views = list(views) if isinstance(views, Iterable) else []
        if not views:
            raise BadValue("views must be a list of one View or more")
        seeds = consecutive_seeds(seed, len(views)).tolist()
        games = [Game.from_view(view, each) for view, each in zip(views, seeds, strict=True)]
        for index, game in enumerate(games):
            if game.rules != games[0].rules:
                raise BadValue(
                    f"the views must have the same rules, but view 0 has {games[0].rules} "
                    f"and view {index} has {game.rules}"
                )
        batch = cls(1, games[0].rules, 0, **keywords)
        joined = GameArray.joined([game._as_array() for game in games])
        batch._games, joined.threads = joined, batch._games.threads
        return batch

    def __len__(self) -> int:
        return len(self._games)

    @property
    def rules(self) -> Rules:
        """The rules that all the games are played under."""
        return self._rules

    @property
    def current_player(self) -> Array:
        """Each game's player to move."""
        return self._games.movers

    def observe(
        self, seats: ArrayLike | None = None, out: Observation | None = None
    ) -> Observation:
        """The observations and masks, with a row a game.

        Args:
            seats: Who looks: one seat for all the games, or one a game. By default, the movers.
            out: An earlier result, which is filled again in place of new arrays.
        """
        if seats is not None:
            seats = np.full(len(self), seats) if np.ndim(seats) == 0 else seats
            seats = whole_numbers("seats", seats, (len(self),), 0, self.rules.players - 1)
        if out is not None:
            self._check_out(out)
        return self._games.observe(self._options.encoding, self._games.all_rows, seats, out)

    def chances(self, actions: ArrayLike) -> Array:
        """(games, 14): the odds by rank of the card that each move would show; zeros for none.

        Args:
            actions: An action a game.
        """
        return self._games.chances(self._games.all_rows, self._checked(actions))

    def step(self, actions: ArrayLike, cards: ArrayLike | None = None) -> StepResult:
        """Play one action in each game. If it raises, no game has changed.

        The result has `rewards` and `totals`, each with a column a seat, and the flags
        `round_over`, `terminated`, `truncated` and `illegal_action`.

        Args:
            actions: An action a game.
            cards: The rank that each move is to bring to light. -1 leaves it to chance.
        """
        games, actions = self._games, self._checked(actions)
        if cards is not None:
            games.force_cards(
                actions, whole_numbers("cards", cards, (len(self),), NO_CARD, RANKS - 1)
            )
        return self._options.step(games, games.all_rows, actions, self._autoreset)

    def state(self) -> Array:
        """Every card, hidden ones too, with a row a game, as the AEC environment's `state()`."""
        return self._games.full_states(self._games.all_rows)

    def reset(self, where: ArrayLike | None = None) -> None:
        """Deal new games.

        Args:
            where: A boolean mask of the games to deal; by default, all.
        """
        where = np.ones(len(self), np.bool_) if where is None else np.asarray(where)
        if where.shape != (len(self),) or where.dtype != np.bool_:
            raise BadValue(
                f"where must be a boolean mask of shape ({len(self)},), "
                f"not {where.dtype} of shape {where.shape}"
            )
        self._games.deal(np.flatnonzero(where))

    def take(self, indices: ArrayLike) -> Self:
        """A new batch of copies, with the same keywords, hidden cards and later deals.

        Args:
            indices: The games to copy. An index may repeat.
        """
        count = whole_number("the number of games", np.size(indices), 0, MAX_GAMES)
        rows = whole_numbers("indices", indices, (count,), 0, len(self) - 1)
        batch = copy.copy(self)
        batch._games = self._games.take(rows)
        return batch

    def game(self, index: int) -> Game:
        """A copy of one game. Its history is empty, since a batch keeps only totals.

        Args:
            index: Its place in the batch.
        """
        return Game._from_array(self._games, whole_number("index", index, 0, len(self) - 1))

    def _checked(self, actions: ArrayLike) -> Array:
        return self._games.checked_actions(self._games.all_rows, actions, self._options.substitute)

    def _check_out(self, out: Observation) -> None:
        for key, (shape, dtype) in ENCODINGS[self._options.encoding].layout(len(self)).items():
            array = out.get(key) if isinstance(out, dict) else None
            if not (
                isinstance(array, np.ndarray)
                and array.shape == shape
                and array.dtype == dtype
                and array.flags.carray
            ):
                raise BadValue(
                    f"out[{key!r}] must be a writable, contiguous {np.dtype(dtype)} array "
                    f"of shape {shape}, as observe() returns"
                )
