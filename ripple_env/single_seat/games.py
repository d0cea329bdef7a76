"""One seat in each of many games: the core of both vector adapters."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from numpy.typing import ArrayLike

from ..core.actions import ACTIONS
from ..core.checks import check_int
from ..core.errors import RippleValueError
from ..core.seeds import MAX_SEED, consecutive_seeds
from ..core.types import Array, Observation
from ..encodings.cards import state_space
from ..game.array import GameArray
from ..game.game import Game
from ..game.records import NO_STACK
from ..policies import feed
from ..policies.opponents import Opponents
from .results import result_columns
from .settings import ResetOptions, SeatSettings

NO_STEP_LIMIT = 2**62
_METHODS = ("action_masks", "state", "render", "get_wrapper_attr", "set_wrapper_attr")
_NO_OPTIONS = ResetOptions(NO_STACK, None)


class Outcome(NamedTuple):
    """The result of a step for the learner. All but `finished` have shape (games,)."""

    rewards: Array
    terminated: Array
    truncated: Array  # by the rules or by `max_episode_steps`
    illegal_action: Array
    finished: Array  # the rows whose game is over by the rules, and so has a result


class SingleSeatGames:
    """Many games with one learner each.

    It takes the keywords of `RippleEnv`, and plays the same games from the same seeds.
    """

    def __init__(self, games: int, max_episode_steps: int | None = None, **keywords: Any) -> None:
        unlimited = max_episode_steps in (None, -1)  # Gymnasium takes -1 for no limit
        limit = NO_STEP_LIMIT if unlimited else max_episode_steps
        self._max_steps = check_int("max_episode_steps", limit, 1, NO_STEP_LIMIT)
        self.settings = SeatSettings(**keywords)
        self._games = GameArray.dealt([self.settings.rules], consecutive_seeds(None, games))
        self._games.supervisor, self.all_rows = self.settings.supervisor, self._games.all_rows
        self._opponents = Opponents(
            self.settings.first_lineup, games, self._games.seats, self.settings.opponent_moves
        )
        self._seats = np.full(games, self.settings.seat or 0)
        self._steps = np.zeros(games, np.int64)
        self._unpaid = np.zeros(games)  # what the learner has earned since its last step
        self._reset_seeds: dict[int, int | None] = {}  # the last one given to each game
        self._generators: dict[int, tuple[np.random.Generator, int]] = {}
        self._ready = np.zeros(games, np.bool_)

    def reset(
        self,
        rows: Array,
        seeds: Sequence[int | None] | None = None,
        options: ResetOptions = _NO_OPTIONS,
    ) -> None:
        """Start games, each from its seed if it has one, and play until the learner is to move."""
        if not len(rows):
            return
        self._deal(rows, {} if seeds is None else self._resolve_seeds(rows, seeds), options)
        self._play_opponents(rows)

    def _deal(self, rows: Array, seeded: dict[int, int], options: ResetOptions) -> None:
        """Deal new games and seat their opponents. `seeded` maps a row to its new seed."""
        if options.lineup is not None:
            self._opponents.replace(rows, options.lineup)
        self._ready[rows] = False
        self._games.deal(np.setdiff1d(rows, list(seeded)) if seeded else rows, None, options.deck)
        if seeded:
            values = np.array(list(seeded.values()), np.uint64)
            self._games.deal(np.array(list(seeded)), values, options.deck)
        if self.settings.seat is None:
            self._seats[rows] = self._games.draw_seats(rows)
        self._steps[rows] = self._unpaid[rows] = 0
        self._opponents.start(self._games, rows, self._seats[rows])

    def step(self, actions: ArrayLike, resting: Array | None = None) -> Outcome:
        """Play the learner's action and then the opponents' moves, in each game.

        The games in the mask `resting` are dealt again instead, as Gymnasium's next-step autoreset
        needs.
        """
        self.check_ready()
        games, options = self._games, self.settings.options
        actions = np.asarray(actions)
        if actions.shape != (len(games),):
            raise RippleValueError(f"actions must have shape {(len(games),)}, not {actions.shape}")
        rows = self.all_rows if resting is None else np.flatnonzero(~resting)
        actions = games.check_actions(rows, actions[rows], options.substitute)
        self.settings.supervisor.count_steps(len(rows))
        self._ready[rows] = False
        illegal_action, terminated, truncated = np.zeros((3, len(games)), np.bool_)
        illegal_action[rows] = self._move(rows, actions)
        if resting is not None:
            self._deal(np.flatnonzero(resting), {}, _NO_OPTIONS)
        self._play_opponents(self.all_rows)
        self._steps[rows] += 1

        rewards = np.zeros(len(games))
        rewards[rows], self._unpaid[rows] = self._unpaid[rows], 0
        finished = rows[~games.running[rows]]
        truncated[finished] = games.truncated[finished]
        terminated[finished] = ~truncated[finished]
        truncated[rows] |= self._steps[rows] >= self._max_steps
        return Outcome(rewards, terminated, truncated, illegal_action, finished)

    def observe(self, rows: Array) -> Observation:
        """Return the learner's observations, with the opponents' moves if those were asked for."""
        observations = self._games.observe(self.settings.options.encoding, rows, self._seats[rows])
        moves = self._opponents.feed
        if moves is not None:
            observations[feed.OPPONENT_MOVES_KEY] = moves.since_own_move(
                self._games, rows, self._seats[rows]
            )
        return observations

    def results(self, rows: Array) -> dict[str, Array]:
        """Return the columns of `info["result"]` for these finished games."""
        return result_columns(self._games, rows, self._seats[rows], self._opponents.names[rows])

    def action_masks(self, rows: Array) -> Array:
        self.check_ready()
        return self._games.observe("cards", rows, self._seats[rows])["action_mask"].view(np.bool_)

    def states(self, rows: Array) -> Array:
        self.settings.supervisor.check_allowed("state()")
        self.check_ready()
        return self._games.full_states(rows)

    def render(self, row: int) -> str | Array | None:
        self.check_ready()
        labels = self._opponents.seat_labels(row, int(self._seats[row]))
        return self.settings.renderer.render(Game._from_array(self._games, row), labels)

    def check_ready(self) -> None:
        """Raise `ResetNeeded` unless every game is waiting for its learner."""
        if not self._ready.all():
            raise ResetNeeded("there are no games, or an opponent failed: call reset() first")

    def get(self, name: str, rows: Array) -> list[Any]:
        """Return the attribute `name`, as a `RippleEnv` for each of these games would have it."""
        settings = self.settings
        attributes: dict[str, Callable[[int], Any]] = {
            "opponent": lambda row: self._opponents.lineups[row].given,
            "seat": lambda row: int(self._seats[row]),
            "game": lambda row: Game._from_array(self._games, row),
            "rules": lambda row: settings.rules,
            "encoding": lambda row: settings.options.encoding,
            "flat": lambda row: settings.flat,
            "opponent_moves": lambda row: settings.opponent_moves,
            "render_mode": lambda row: settings.renderer.mode,
            "observation_space": lambda row: settings.observation_space(),
            "action_space": lambda row: spaces.Discrete(ACTIONS),
            "state_space": lambda row: state_space(),
            "np_random": lambda row: self._generator(row)[0],
            "np_random_seed": lambda row: self._generator(row)[1],
        }
        if name in _METHODS:
            return [functools.partial(self._call_for_row, name, row) for row in rows.tolist()]
        if name not in attributes:
            known = ", ".join([*attributes, *_METHODS])
            raise AttributeError(f"the games have no {name!r}. They have: {known}")
        return [attributes[name](row) for row in rows.tolist()]

    def set(self, name: str, values: Sequence[Any], rows: Array) -> None:
        """Set an attribute of each of these games. If it raises, none has changed."""
        if name != "opponent":
            raise AttributeError(f"cannot set {name!r}: only 'opponent' can change")
        distinct = {id(value): value for value in values}
        lineups = {key: self.settings.new_lineup(value) for key, value in distinct.items()}
        keys = np.array([id(value) for value in values], np.uint64)
        for key, lineup in lineups.items():
            self._opponents.replace(rows[keys == key], lineup)

    def has_method(self, name: str) -> bool:
        return name in _METHODS

    def call(self, name: str, rows: Array, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call one of a `RippleEnv`'s methods for each of these games."""
        if name == "set_wrapper_attr":
            attribute, value = arguments
            self.set(attribute, [value] * len(rows), rows)
            return [True] * len(rows)
        if name == "get_wrapper_attr":
            return self.get(*arguments, rows=rows)  # type: ignore[misc]
        if arguments or keywords or name not in _METHODS:
            raise AttributeError(f"the games' methods are {', '.join(_METHODS)}, not {name!r}")
        if name == "render":
            return [self.render(row) for row in rows.tolist()]
        return list(self.action_masks(rows) if name == "action_masks" else self.states(rows))

    def _call_for_row(self, name: str, row: int, *arguments: Any, **keywords: Any) -> Any:
        return self.call(name, self.all_rows[row : row + 1], *arguments, **keywords)[0]

    def _resolve_seeds(self, rows: Array, seeds: Sequence[int | None]) -> dict[int, int]:
        """Return a seed for each row that does not simply follow on from its last game."""
        given = [None if s is None else check_int("seed", s, 0, MAX_SEED) for s in seeds]
        seeded = {}
        for row, seed in zip(rows.tolist(), given, strict=True):
            if seed is not None or row not in self._reset_seeds:
                self._reset_seeds[row] = seed
                self._generators.pop(row, None)
                dealt = self.settings.supervisor.seed_for(seed, row)
                if dealt is not None:
                    seeded[row] = dealt
        return seeded

    def _generator(self, row: int) -> tuple[np.random.Generator, int]:
        """Return a game's `np_random` and its seed. Only Gymnasium's interface needs them."""
        if row not in self._generators:
            self._generators[row] = seeding.np_random(self._reset_seeds.get(row))
        return self._generators[row]

    def _move(self, rows: Array, actions: Array) -> Array:
        """Play checked actions, collect the learners' rewards, and return which were illegal."""
        self._opponents.seating.note(self._games, rows, actions)
        result = self.settings.options.step(self._games, rows, actions)
        self._unpaid[rows] += result.rewards[np.arange(len(rows)), self._seats[rows]]
        return result.illegal_action

    def _play_opponents(self, rows: Array) -> None:
        """Play the opponents' moves until each game is over, or its learner is to move."""
        seating = self._opponents.seating
        waiting = seating.waiting(self._games, rows)
        while len(waiting):
            self._move(waiting, seating.actions(self._games, waiting))
            waiting = seating.waiting(self._games, waiting)
        self._ready[rows] = True
