"""Many games at once, all seats: the fast path for self-play."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.cards import NO_CARD, RANKS
from ..core.checks import check_bool, check_int, check_int_array
from ..core.errors import RippleTypeError, RippleValueError
from ..core.rules import Rules, rules_or_default
from ..core.seeds import MAX_GAMES, Seeds, batch_seeds, seed_or_random
from ..core.types import Array, Observation
from ..encodings import ENCODINGS
from ..engine.rewards import WIN_REWARD
from . import planning
from .array import GameArray, StepResult
from .game import Game
from .observed import games_from_observations
from .options import Options
from .view import View

MAX_THREADS = 256


@dataclass(frozen=True)
class Expansion:
    """What `BatchGame.expand` returns: a row for each outcome, by parent, action and rank.

    Attributes:
        games: The positions after the moves, with the parent's keywords but no autoreset. Their
            hidden cards are guesses, and so are any that were turned up for scoring.
        parents: Each outcome's row in the batch that was expanded.
        actions: The move that was played.
        cards: The rank that it revealed, or -1.
        odds: The probability of that rank, given the move; 1 where no card shows.
        rewards: Of shape (rows, seats), as `step` pays them. Where the round ends, the exact mean
            over the cards that were still face down.
        round_over: Whether the move ended a round.
        terminated: Whether it ended the game. In a game to a target, that rests on the guesses.
        truncated: Whether it ended the game at `max_rounds`.
    """

    games: "BatchGame"
    parents: Array
    actions: Array
    cards: Array
    odds: Array
    rewards: Array
    round_over: Array
    terminated: Array
    truncated: Array


class BatchGame:
    """Many games that each play one move per step, for whichever seat is to move.

    Example:

        games = BatchGame(1024, Rules(rounds=1), seed=0)
        observations = games.observe()
        result = games.step(observations["action_mask"].argmax(axis=1))

    Args:
        games: The number of games, up to 4,000,000.
        rules: By default, `Rules()`.
        seed: Each game's own seed is derived from it and the row, so batches from different seeds
            share no deal. A sequence gives each game its seed. By default, a random one.
        encoding: "features", "cards" or "onehot".
        reward: "margin", "score" or "win".
        on_illegal: "raise", or "substitute" to play the lowest legal action at a small cost.
        autoreset: Deal a finished game again at once. Otherwise it stays, and ignores its action,
            until `reset`.
        threads: The number of threads that share the work. It changes no result.
        luck: Subtract the luck of each card from the rewards. That lowers their variance, and keeps
            their mean.
    """

    def __init__(
        self,
        games: int,
        rules: Rules | None = None,
        seed: Seeds = None,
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
        threads = check_int("threads", threads, 1, MAX_THREADS)
        self._rules = rules_or_default(rules)
        self._games = GameArray.dealt([self._rules], batch_seeds(seed, games), threads)

    @classmethod
    def from_views(cls, views: Sequence[View], seed: Seeds = 0, **keywords: Any) -> Self:
        """Build a game for each view, as `Game.from_view` does.

        Args:
            views: Views of games with the same rules.
            seed: Decides the hidden cards: one for the batch, or one for each game.
            keywords: Those of `BatchGame`, from `encoding` on.
        """
        views = list(views) if isinstance(views, Iterable) else []
        if not views:
            raise RippleValueError("views must be a list of one View or more")
        seeds = batch_seeds(seed, len(views)).tolist()
        games = [
            Game.from_view(view, game_seed) for view, game_seed in zip(views, seeds, strict=True)
        ]
        for index, game in enumerate(games):
            if game.rules != games[0].rules:
                raise RippleValueError(
                    f"the views must have the same rules, but view 0 has {games[0].rules} "
                    f"and view {index} has {game.rules}"
                )
        joined = GameArray.joined([game._as_array() for game in games])
        return cls._of(joined, games[0].rules, keywords)

    @classmethod
    def from_observations(cls, observations: Any, seed: Seeds = 0, **keywords: Any) -> Self:
        """Build a game that matches each observation, so that an `act_batch` policy can plan.

        The hidden cards are sampled, and so is the order of the cards below the piles' top three.

        Args:
            observations: A batch in the "cards" encoding, from games with the same rules: the
                dict, or its "observation" alone.
            seed: Decides the guesses: one for the batch, or one for each game.
            keywords: Those of `BatchGame`, from `encoding` on.
        """
        return cls._of(*games_from_observations(observations, seed), keywords)

    @classmethod
    def _of(cls, games: GameArray, rules: Rules, keywords: dict[str, Any]) -> Self:
        """Wrap existing games in a batch, with these constructor keywords."""
        batch = cls(1, rules, 0, **keywords)
        batch._games, games.threads = games, batch._games.threads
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
        """Return the observations and masks, each of shape (games, size).

        Args:
            seats: The observers: one seat for all the games, or one a game. By default, the movers.
            out: An earlier result, which is filled again in place of new arrays.
        """
        if seats is not None:
            seats = np.full(len(self), seats) if np.ndim(seats) == 0 else seats
            seats = check_int_array("seats", seats, (len(self),), 0, self.rules.players - 1)
        if out is not None:
            self._check_out(out)
        return self._games.observe(self._options.encoding, self._games.all_rows, seats, out)

    def chances(self, actions: ArrayLike) -> Array:
        """Return the odds by rank of the card that each move would reveal, of shape (games, 14).

        A move that reveals no card has a row of zeros.

        Args:
            actions: Integers of shape (games,).
        """
        return self._games.chances(self._games.all_rows, self._check_actions(actions))

    def step(self, actions: ArrayLike, cards: ArrayLike | None = None) -> StepResult:
        """Play one action in each game. If it raises, no game has changed.

        The result has `rewards` and `totals`, each of shape (games, players), and the flags
        `round_over`, `terminated`, `truncated` and `illegal_action`.

        Args:
            actions: Integers of shape (games,).
            cards: The rank that each move must reveal. -1 leaves it to chance.
        """
        games, actions = self._games, self._check_actions(actions)
        if cards is not None:
            games.supervisor.check_allowed("forcing a card")
            games.force_cards(
                actions, check_int_array("cards", cards, (len(self),), NO_CARD, RANKS - 1)
            )
        return self._options.step(games, games.all_rows, actions, self._autoreset)

    def state(self) -> Array:
        """Return every card, including the hidden ones, as the AEC environment's `state()` does."""
        self._games.supervisor.check_allowed("state()")
        return self._games.full_states(self._games.all_rows)

    def reset(self, where: ArrayLike | None = None) -> None:
        """Deal new games.

        Args:
            where: A boolean mask of the games to deal; by default, all.
        """
        where = np.ones(len(self), np.bool_) if where is None else np.asarray(where)
        if where.shape != (len(self),) or where.dtype != np.bool_:
            raise RippleValueError(
                f"where must be a boolean mask of shape ({len(self)},), "
                f"not {where.dtype} of shape {where.shape}"
            )
        self._games.deal(np.flatnonzero(where))

    def take(self, indices: ArrayLike) -> "BatchGame":
        """Return a new batch of exact copies, with the same hidden cards and later deals.

        Stepping a copy therefore reveals the cards that will really come. To plan without seeing
        them, use `expand`, or `redeal` the copies.

        Args:
            indices: The games to copy. An index may repeat.
        """
        return self._with(self._copies(self._check_rows("indices", indices)))

    def put(self, rows: ArrayLike, other: "BatchGame") -> None:
        """Overwrite some games with copies of another batch's games, as a search tree needs.

        Args:
            rows: Where each of the other batch's games goes. No row may repeat.
            other: A batch with the same rules.
        """
        self._games.supervisor.check_allowed("put()")
        if not isinstance(other, BatchGame):
            raise RippleTypeError(f"other must be a BatchGame, not {other!r}")
        if other.rules != self.rules:
            raise RippleValueError(
                f"the batches must have the same rules, but this one has {self.rules} "
                f"and the other has {other.rules}"
            )
        places = self._check_rows("rows", rows)
        if not len(other) == len(places) == len(np.unique(places)):
            raise RippleValueError(
                f"rows must name a different game for each of the other batch's {len(other)}, "
                f"but has {len(places)} rows, of which {len(np.unique(places))} differ"
            )
        self._games.put(places, other._copies(other._games.all_rows))

    def redeal(self, seed: int | None = None) -> None:
        """Resample every hidden card, and the later deals too. Cards that have been seen stay.

        Args:
            seed: With each game's row and what its mover sees, it decides the new cards. By
                default, a random one.
        """
        self._games.redeal(seed_or_random(seed))

    def expand(
        self, moves: ArrayLike | None = None, seed: int | None = 0, sample: bool = False
    ) -> Expansion:
        """Play moves in copies of the games, once for each rank that they could reveal.

        Nothing in the result depends on the true hidden cards. A finished game gives no row.

        Args:
            moves: Actions of shape (n,), or a mask of shape (n, 18). By default, every legal move.
            seed: Decides the guesses at the hidden cards, as in `redeal`.
            sample: Give each move one outcome, drawn at its odds, which `odds` still states.
        """
        reward, sample = self._options.reward, check_bool("sample", sample)
        if reward == WIN_REWARD or self._options.luck is not None:
            raise RippleValueError(
                'Cannot expand a batch with reward="win" or luck=True: expand returns exact '
                "expected rewards, in points."
            )
        rows, actions = planning.select_moves(self._games, moves)
        resampled = self._games.take(self._games.all_rows)
        resampled.redeal(seed_or_random(seed))
        branches = planning.branch(resampled, rows, actions, reward, sample, fairly=True)
        games, result = self._with(branches.games), branches.result
        games._autoreset = False
        return Expansion(
            games=games,
            parents=rows[branches.moves],
            actions=actions[branches.moves],
            cards=branches.cards,
            odds=branches.odds,
            rewards=planning.mean_rewards(branches, reward),
            round_over=result.round_over,
            terminated=result.terminated,
            truncated=result.truncated,
        )

    def game(self, index: int) -> Game:
        """Return a copy of one game. Its history is empty, since a batch keeps only totals.

        Args:
            index: Its place in the batch.
        """
        rows = np.array([check_int("index", index, 0, len(self) - 1)])
        return Game._from_array(self._copies(rows), 0)

    def _check_rows(self, name: str, rows: ArrayLike) -> Array:
        """Check that the argument `name` holds indices of games, and return them as an array."""
        count = check_int("the number of games", np.size(rows), 0, MAX_GAMES)
        return check_int_array(name, rows, (count,), 0, len(self) - 1)

    def _copies(self, rows: Array) -> GameArray:
        """Return copies of some games, for a user. A task's batch redeals them."""
        return self._games.take(rows)

    def _with(self, games: GameArray) -> "BatchGame":
        """Return a batch of other games, with the same keywords as this one."""
        batch = copy.copy(self)
        batch._games = games
        return batch

    def _check_actions(self, actions: ArrayLike) -> Array:
        return self._games.check_actions(self._games.all_rows, actions, self._options.substitute)

    def _check_out(self, out: Observation) -> None:
        """Check that the arrays of `out` are safe for a kernel to write observations into."""
        for key, (shape, dtype) in ENCODINGS[self._options.encoding].layout(len(self)).items():
            array = out.get(key) if isinstance(out, dict) else None
            if not (
                isinstance(array, np.ndarray)
                and array.shape == shape
                and array.dtype == dtype
                and array.flags.carray
            ):
                raise RippleValueError(
                    f"out[{key!r}] must be a writable, contiguous {np.dtype(dtype)} array "
                    f"of shape {shape}, as observe() returns"
                )
