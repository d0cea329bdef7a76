"""The games that the trainer plays: its own, in a league, or a task's.

Every game moves once a step, and the learner may hold any number of its seats.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

import ripple_env
from ripple_env import Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array, Observation
from ripple_env.encodings import ENCODINGS
from ripple_env.engine import rewards
from ripple_env.engine.sight import SEAT_ORDER
from ripple_env.game.array import GameArray
from ripple_env.policies.opponents import Lineup, Opponents
from ripple_env.policies.seating import NO_POLICY
from ripple_env.single_seat.results import one_by_one, result_columns
from ripple_env.tasks import EVERY_TASK

from ..luck import Luck
from ..networks.slots.layers import GOALS, MARGIN_GOAL, WIN_GOAL
from .league import League
from .settings import Settings
from .stopwatch import Stopwatch

# How much a point of margin moves the expected "win" reward in an even game. Any value is unbiased.
WIN_PER_POINT = 0.015


class Turn(NamedTuple):
    """The games in which the learner is to move."""

    rows: Array
    order: Array  # (rows, 6): their seats from the mover on
    in_self_play: Array  # (rows,)

    @property
    def places(self) -> Array:
        """(rows, 6): those seats' indices among the seats of all the games."""
        places: Array = self.rows[:, None] * MAX_PLAYERS + self.order
        return places


class Payout(NamedTuple):
    rewards: Array  # (games, 6, GOALS), by seat
    goes_on: Array  # (games, 1, GOALS): whether each goal's episode does


class Games(VecEnv):
    """To SB3's callbacks it is the training environment, but only the trainer can step it."""

    render_mode = None

    def __init__(self, games: int, encoding: str, rules: Rules) -> None:
        self.encoding, self.rules = encoding, rules
        super().__init__(games, ENCODINGS[encoding].space(), spaces.Discrete(ACTIONS))
        self._results: dict[int, dict[str, Any]] = {}  # of the games that have just ended, by row

    def turn(self) -> Turn:
        raise NotImplementedError

    def observe(self, rows: Array, out: Observation) -> None:
        """Write the movers' observations into `out`."""
        raise NotImplementedError

    def play(self, rows: Array, actions: Array, values: Array) -> Payout:
        """Move in every game, given the learner's actions and values, and deal finished ones."""
        raise NotImplementedError

    def infos(self) -> list[dict[str, Any]]:
        """Those of the last move. A game against an opponent ends with its "result"."""
        rows = range(self.num_envs)
        return [{"result": self._results[row]} if row in self._results else {} for row in rows]

    def reset(self) -> Any:
        """The games go on, so this only looks at them."""
        self.observe(
            np.arange(self.num_envs), seen := ENCODINGS[self.encoding].empty(self.num_envs)
        )
        return seen

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        pass

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise BadValue(
            "RipplePPO plays every seat of its own games, so nothing else can step or change them. "
            "Make an environment with ripple_env.sb3.make_vec_env"
        )

    step_async = step_wait = set_attr = env_method = _refuse


class LeagueGames(Games):
    """The learner holds every seat, or one against a member of its league.

    The margin's episode is the round, and the win's is the game. Both rewards have the luck of the
    cards taken out, which leaves their means alone and removes most of their noise.
    """

    def __init__(
        self,
        settings: Settings,
        tables: Sequence[Rules],
        seeds: Array,
        league: League,
        generator: np.random.Generator,
        watch: Stopwatch,
    ) -> None:
        super().__init__(count := len(seeds), str(settings.encoding), settings.tables()[0])
        self._settings, self._league, self._generator, self._watch = (
            settings,
            league,
            generator,
            watch,
        )
        self._games, self._luck = GameArray.dealt(tables, seeds), Luck()
        self._players, seats = self._games.players, self._games.seats
        self._opponents = Opponents(Lineup(league, seats), count, seats)
        self._seats = np.zeros(count, np.int64)  # the learner's, where it holds only one
        self._self_play = np.zeros(count, np.bool_)
        self._dealt = self._games.all_rows  # the games whose opponents are yet to be seated
        self._win_slope = np.full((count, 1), WIN_PER_POINT)

    def turn(self) -> Turn:
        rows, self._dealt = self._dealt, self._dealt[:0]
        if len(rows):
            share = self._settings.self_play if self._settings.opponent is None else 0
            self._self_play[rows] = self._generator.random(len(rows)) < share
            self._seats[rows] = self._generator.integers(self._players[rows])
            alone, met = rows[self._self_play[rows]], rows[~self._self_play[rows]]
            with self._watch("opponents"):
                self._opponents.seating.start(self._games, alone, [], NO_POLICY)
                self._opponents.start(self._games, met, self._seats[met])
        movers = self._games.movers
        rows = np.flatnonzero(self._self_play | (movers == self._seats))
        return Turn(rows, SEAT_ORDER[self._players[rows], movers[rows]], self._self_play[rows])

    def observe(self, rows: Array, out: Observation) -> None:
        self._games.observe(self.encoding, rows, out=out)

    def play(self, rows: Array, actions: Array, values: Array) -> Payout:
        games, seats, win_weight = self._games, self._games.seats, self._settings.win_weight
        if win_weight:
            odds = values[:, :1, WIN_GOAL] / win_weight
            self._win_slope[rows] = WIN_PER_POINT * np.maximum(0, 1 - odds**2)
        moves, self._results = np.zeros(len(games), np.int64), {}
        moves[rows] = actions
        with self._watch("opponents"):
            seating = self._opponents.seating
            if len(theirs := seating.waiting(games, games.all_rows)):
                moves[theirs] = seating.actions(games, theirs)
            seating.note(games, games.all_rows, moves)
        with self._watch("luck"):
            saved = self._luck.of_moves(games, games.all_rows, moves)
        margins, round_over = self._move(moves)
        with self._watch("luck"):
            saved[round_over] += self._luck.of_scoring(games, np.flatnonzero(round_over))
            correction = games.rewards_for_points(games.all_rows, saved, rewards.MARGIN_REWARD)
        running, paid = games.running, np.zeros((len(moves), MAX_PLAYERS, GOALS), np.float32)
        paid[:, :seats, MARGIN_GOAL] = margins + correction
        wins = correction * rewards.POINTS_PER_REWARD * self._win_slope
        if len(over := np.flatnonzero(~running)):
            wins[over] += games.last_round_rewards(over, rewards.WIN_REWARD)
            self._tell_league(over[~self._self_play[over]])
            self._deal(over)
            self._dealt = over
        paid[:, :seats, WIN_GOAL] = wins * win_weight
        return Payout(paid, np.stack([~round_over, running], axis=1)[:, None])

    def _tell_league(self, rows: Array) -> None:
        if len(rows):
            results = result_columns(
                self._games, rows, self._seats[rows], self._opponents.names[rows]
            )
            self._league.record(results)
            self._results = dict(zip(rows.tolist(), one_by_one(results), strict=True))

    def _move(self, actions: Array) -> tuple[Array, Array]:
        """Return the margin rewards by seat, and where a round has ended."""
        result = self._games.step(self._games.all_rows, actions)
        return result.rewards, result.round_over

    def _deal(self, rows: Array) -> None:
        self._games.deal(rows)


class AecGames(LeagueGames):
    """PettingZoo environments play. The batch only mirrors them, for the opponents and the luck."""

    def __init__(
        self, settings: Settings, tables: Sequence[Rules], seeds: Array, *rest: Any
    ) -> None:
        super().__init__(settings, tables, seeds, *rest)
        self._envs = []
        for row, seed in enumerate(seeds.tolist()):
            self._envs.append(
                ripple_env.env(**asdict(tables[row % len(tables)]), encoding=self.encoding)
            )
            self._envs[-1].reset(seed=seed)

    def observe(self, rows: Array, out: Observation) -> None:
        for index, row in enumerate(rows):
            env = self._envs[row]
            for key, array in env.observe(env.agent_selection).items():
                out[key][index] = array

    def _move(self, actions: Array) -> tuple[Array, Array]:
        margins = np.zeros((len(actions), self._games.seats))
        round_over = np.zeros(len(actions), np.bool_)
        for row, env in enumerate(self._envs):
            rounds = len(env.game.history)
            env.step(actions[row])
            margins[row, : env.num_agents] = list(env.rewards.values())
            round_over[row] = len(env.game.history) > rounds
            self._games.put(row, env.game._as_array())
        return margins, round_over

    def _deal(self, rows: Array) -> None:
        for row in rows:
            self._envs[row].reset()
            self._games.put(row, self._envs[row].game._as_array())


class TaskGames(Games):
    """A task's own games and rewards, as its protocol allows: no luck correction, and no league."""

    def __init__(self, task: Any, games: int, encoding: str) -> None:
        spec = EVERY_TASK[task.name]
        super().__init__(games, encoding, spec.rules)
        self._is_self_play = spec.self_play
        choice = {} if encoding == spec.encodings[0] else {"encoding": encoding}
        if spec.self_play:
            self._games = task.make_batch(games, **choice)
        else:
            self._games = task.make_vec(games, autoreset_mode="SameStep", **choice)
            self._seen = self._games.reset()[0]

    def turn(self) -> Turn:
        rows = np.arange(self.num_envs)
        movers = self._games.current_player if self._is_self_play else np.zeros_like(rows)
        return Turn(
            rows, SEAT_ORDER[self.rules.players, movers], np.full(len(rows), self._is_self_play)
        )

    def observe(self, rows: Array, out: Observation) -> None:
        for key, array in (self._games.observe() if self._is_self_play else self._seen).items():
            out[key][...] = array

    def play(self, rows: Array, actions: Array, values: Array) -> Payout:
        players, paid = self.rules.players, np.zeros((len(rows), MAX_PLAYERS, GOALS), np.float32)
        if self._is_self_play:
            result = self._games.step(actions)
            paid[:, :players, MARGIN_GOAL], ended = result.rewards, result.round_over
        else:  # the critic's values sum to zero, so the others share the opposite of the reward
            self._seen, own, terminated, truncated, _ = self._games.step(actions)
            paid[:, 1:players, MARGIN_GOAL] = -own[:, None] / (players - 1)
            paid[:, 0, MARGIN_GOAL], ended = own, terminated | truncated
        return Payout(paid, np.repeat(~ended[:, None, None], GOALS, axis=2))
