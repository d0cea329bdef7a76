"""Many games at once, all seats: the fast path for self-play."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.checks import whole_number, whole_numbers
from ..core.rules import Rules, rules_or_default
from ..core.seeds import consecutive_seeds
from ..core.types import Array, Observation
from ..encodings import ENCODINGS
from .array import GameArray, StepResult
from .game import Game
from .options import Options

MAX_THREADS = 256


class BatchGame:
    """`games` games that each move once a step. Game `i` starts from the seed `seed + i`.

    A finished game is dealt again at once. With `autoreset=False` it stays, and ignores its
    action, until `reset`. `threads` share the work without changing any result.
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
    ) -> None:
        self._options = Options(reward, encoding, on_illegal)
        self._autoreset = bool(autoreset)
        threads = whole_number("threads", threads, 1, MAX_THREADS)
        self._rules = rules_or_default(rules)
        self._games = GameArray.dealt([self._rules], consecutive_seeds(seed, games), threads)

    def __len__(self) -> int:
        return len(self._games)

    @property
    def rules(self) -> Rules:
        return self._rules

    @property
    def current_player(self) -> Array:
        """Each game's player to move."""
        return self._games.movers

    def observe(
        self, seats: ArrayLike | None = None, out: Observation | None = None
    ) -> Observation:
        """What each game's mover sees, or `seats`: one for all games, or one a game.

        `out`, an earlier result, is filled again in place of new arrays.
        """
        if seats is not None:
            seats = np.full(len(self), seats) if np.ndim(seats) == 0 else seats
            seats = whole_numbers("seats", seats, (len(self),), 0, self.rules.players - 1)
        if out is not None:
            self._check_out(out)
        return self._games.observe(self._options.encoding, self._games.all_rows, seats, out)

    def step(self, actions: ArrayLike) -> StepResult:
        """Play one action in each game. If it raises, no game has moved."""
        options, games = self._options, self._games
        actions = games.checked_actions(games.all_rows, actions, options.substitute)
        result = games.step(games.all_rows, actions, options.reward, self._autoreset)
        if options.substitute and result.illegal_action.any():
            options.note_substitution()
        return result

    def reset(self, where: ArrayLike | None = None) -> None:
        """Deal new games: everywhere, or where a boolean mask is true."""
        where = np.ones(len(self), np.bool_) if where is None else np.asarray(where)
        if where.shape != (len(self),) or where.dtype != np.bool_:
            raise ValueError(
                f"where must be a boolean mask of shape ({len(self)},), "
                f"not {where.dtype} of shape {where.shape}"
            )
        self._games.deal(np.flatnonzero(where))

    def game(self, index: int) -> Game:
        """A copy of one game. Its history is empty, since a batch keeps only totals."""
        return Game._from_array(self._games, whole_number("index", index, 0, len(self) - 1))

    def _check_out(self, out: Observation) -> None:
        for key, (shape, dtype) in ENCODINGS[self._options.encoding].layout(len(self)).items():
            array = out.get(key) if isinstance(out, dict) else None
            if not (
                isinstance(array, np.ndarray)
                and array.shape == shape
                and array.dtype == dtype
                and array.flags.carray
            ):
                raise ValueError(
                    f"out[{key!r}] must be a writable, contiguous {np.dtype(dtype)} array "
                    f"of shape {shape}, as observe() returns"
                )
