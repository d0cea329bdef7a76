"""The games that the trainer plays on, when it makes them itself: a league's, or a task's.

Every game makes one move in each step, and the learner may hold any number of its seats.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

import ripple_env
from ripple_env import BatchGame, Pool, Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array, Observation
from ripple_env.encodings import ENCODINGS
from ripple_env.engine import rewards
from ripple_env.engine.sight import SEAT_ORDER
from ripple_env.game.array import GameArray
from ripple_env.policies import feed
from ripple_env.policies.opponents import Lineup, Opponents
from ripple_env.policies.seating import NO_POLICY
from ripple_env.single_seat.results import columns_to_dicts, result_columns
from ripple_env.tasks import STUDY_TASKS

from ..luck import Luck
from ..networks.architectures import Architecture
from ..networks.slots.layers import GOALS, MARGIN_GOAL, WIN_GOAL
from .league import League
from .settings import Settings
from .stopwatch import Stopwatch

# How much a point of margin changes the expected "win" reward in an even game. It scales that
# reward's luck correction, so any value is unbiased.
WIN_PER_POINT = 0.015


class Turn(NamedTuple):
    """The games in which the learner is to move, at one step."""

    rows: Array
    order: Array  # (rows, 6): each game's seats, starting from the mover
    in_self_play: Array  # (rows,)

    @property
    def places(self) -> Array:
        """The indices of those seats in a flattened (games, 6) array, with shape (rows, 6)."""
        places: Array = self.rows[:, None] * MAX_PLAYERS + self.order
        return places


class StepResult(NamedTuple):
    """The outcome of one move in every game."""

    rewards: Array  # (games, 6, GOALS), by seat
    not_done: Array  # (games, 1, GOALS): whether each goal's episode goes on
    movers: Array  # (games,): the seat that moved
    actions: Array  # (games,)
    # In a single-seat environment: the next opponent's action, or -1, if the observations show it.
    replies: Array | None = None

    @property
    def dones(self) -> Array:
        """Whether each game has ended."""
        dones: Array = ~self.not_done[:, 0, WIN_GOAL]
        return dones


class Games:
    """The interface between the trainer and a batch of games. A step is one move in each."""

    num_envs: int
    players: Array  # (games,): the number of seats that the critic values
    seats: Array  # (games,): the learner's seat, or in self-play the one whose episodes are logged
    has_self_play = False
    shows_opponent_actions = True
    final_infos: dict[
        int, dict[str, Any]
    ]  # the infos of the games that the last step ended, by row

    def turn(self) -> Turn:
        """Return the games in which the learner is to move now."""
        raise NotImplementedError

    def empty_observations(self, rows: int) -> Observation:
        """Allocate room for this many observations."""
        raise NotImplementedError

    def observe(self, rows: Array, out: Observation) -> None:
        """Write the observations of the seats to move in these games into `out`."""
        raise NotImplementedError

    def observe_all(self) -> Any:
        """Return every game's observation, as an SB3 `VecEnv` would."""
        raise NotImplementedError

    def action_masks(self) -> Array:
        """Return the legal actions of the seat to move in every game."""
        raise NotImplementedError

    def play(self, rows: Array, actions: Array, values: Array) -> StepResult:
        """Make one move in every game, and reset the games that end.

        `actions` and `values` are the learner's, for the games in `rows`. Opponents move in the
        others.
        """
        raise NotImplementedError

    def infos(self) -> list[dict[str, Any]]:
        """Return each game's info dict for the last step."""
        return [self.final_infos.get(row, {}) for row in range(self.num_envs)]


def single_seat_result(
    players: Array, actions: Array, rewards: Array, dones: Array, replies: Array | None = None
) -> StepResult:
    """Make a `StepResult` for environments with opponents inside. The learner is seat 0."""
    games = len(actions)
    by_seat = np.zeros((games, MAX_PLAYERS, GOALS), np.float32)
    by_seat[..., MARGIN_GOAL] = zero_sum(rewards, np.zeros(games, np.int64), players)
    not_done = np.repeat(~dones[:, None, None], GOALS, axis=2)
    return StepResult(by_seat, not_done, np.zeros(games, np.int64), actions, replies)


def zero_sum(rewards: Array, seats: Array, players: Array) -> Array:
    """Return rewards by seat, of shape (games, 6), given one seat's reward in each game.

    The other seats share its opposite equally, because the critic's values sum to zero.
    """
    present = np.arange(MAX_PLAYERS) < players[:, None]
    shares = np.where(present, (-rewards / (players - 1))[:, None], 0)
    shares[np.arange(len(seats)), seats] = rewards
    return shares


class InternalGames(Games, VecEnv):
    """Games that the trainer makes itself. Callbacks see a `VecEnv`, but cannot step it."""

    render_mode = None

    def __init__(self, games: int, architecture: Architecture, rules: Rules) -> None:
        self.encoding, self.rules = architecture.encoding, rules
        self._needs_opponent_moves = architecture.signature.moves_table is not None
        self._max_players = rules.players  # of any table
        VecEnv.__init__(self, games, observation_space_of(architecture), spaces.Discrete(ACTIONS))
        self.final_infos = {}
        self._all_rows = np.arange(games)
        self._returns, self._lengths = np.zeros(games), np.zeros(games, np.int64)

    def empty_observations(self, rows: int) -> Observation:
        observations = ENCODINGS[self.encoding].empty(rows)
        if self._needs_opponent_moves:
            observations[feed.OPPONENT_MOVES_KEY] = feed.empty_moves(rows, self._max_players)
        return observations

    def observe_all(self) -> Observation:
        self.turn()  # this seats the opponents at any new game
        observations = self.empty_observations(self.num_envs)
        self.observe(self._all_rows, observations)
        return observations

    def action_masks(self) -> Array:
        return self.observe_all()["action_mask"].view(np.bool_)

    def _record_episodes(self, result: StepResult) -> None:
        """Give each finished game an "episode" record, as SB3's `Monitor` does."""
        own = result.rewards[self._all_rows, self.seats]
        self._returns += own[:, MARGIN_GOAL] + own[:, WIN_GOAL]
        self._lengths += result.movers == self.seats
        for row in np.flatnonzero(result.dones).tolist():
            episode = {"r": self._returns.item(row), "l": self._lengths.item(row)}
            self.final_infos.setdefault(row, {})["episode"] = episode
            self._returns[row] = self._lengths[row] = 0

    def reset(self) -> Any:
        """Return the current observations. The games continue, and are not reset."""
        return self.observe_all()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        pass

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise RippleValueError(
            "RipplePPO plays every seat of its own games, so nothing else can step or change them. "
            "Make an environment with ripple_env.sb3.make_vec_env, and give that to RipplePPO"
        )

    step_async = step_wait = set_attr = env_method = _refuse


def observation_space_of(architecture: Architecture) -> spaces.Space[Any]:
    """Return the observation space that a network takes."""
    signature, space = architecture.signature, ENCODINGS[architecture.encoding].space()
    if signature.env_space is not None:
        return signature.env_space
    if signature.moves_table is None:
        return space
    return spaces.Dict(
        [*space.items(), (feed.OPPONENT_MOVES_KEY, feed.moves_space(signature.moves_table))]
    )


class LeagueGames(InternalGames):
    """Games in which the learner holds every seat, or one seat against a member of its league.

    The margin's episode is the round, and the win's is the game. Both rewards are corrected for the
    luck of the cards, which keeps their means and removes most of their variance.
    """

    def __init__(
        self,
        settings: Settings,
        architecture: Architecture,
        tables: Sequence[Rules],
        seeds: Array,
        league: Pool,
        generator: np.random.Generator,
        stopwatch: Stopwatch,
    ) -> None:
        count = len(seeds)
        super().__init__(count, architecture, settings.tables()[0])
        self._win_weight = settings.win_weight
        self._self_play_share = settings.self_play if settings.opponent is None else 0
        self.has_self_play = self._self_play_share > 0
        self._league, self._generator, self._stopwatch = league, generator, stopwatch
        self._games, self._luck = GameArray.dealt(tables, seeds), Luck()
        self.players, self._max_players = self._games.players, self._games.seats
        self._opponents = Opponents(
            Lineup(league, self._max_players), count, self._max_players, self._needs_opponent_moves
        )
        self.seats = np.zeros(count, np.int64)
        self._self_play = np.zeros(count, np.bool_)
        self._new_rows = self._games.all_rows  # the games whose opponents are not yet seated
        self._win_slope = np.full((count, 1), WIN_PER_POINT)

    def turn(self) -> Turn:
        if len(self._new_rows):
            self._assign_seats(self._new_rows)
            self._new_rows = self._new_rows[:0]
        movers = self._games.movers
        rows = np.flatnonzero(self._self_play | (movers == self.seats))
        return Turn(rows, SEAT_ORDER[self.players[rows], movers[rows]], self._self_play[rows])

    def _assign_seats(self, rows: Array) -> None:
        """Decide which new games are self-play, and draw the seats and opponents of the rest."""
        self._self_play[rows] = self._generator.random(len(rows)) < self._self_play_share
        self.seats[rows] = self._generator.integers(self.players[rows])
        self_play_rows = rows[self._self_play[rows]]
        opponent_rows = rows[~self._self_play[rows]]
        with self._stopwatch("opponents"):
            self._opponents.seating.start(self._games, self_play_rows, [], NO_POLICY)
            self._opponents.start(self._games, opponent_rows, self.seats[opponent_rows])

    def observe(self, rows: Array, out: Observation) -> None:
        self._games.observe(self.encoding, rows, out=out)
        move_feed = self._opponents.feed
        if move_feed:
            movers = self._games.movers[rows]
            out[feed.OPPONENT_MOVES_KEY][...] = move_feed.since_own_move(self._games, rows, movers)

    def play(self, rows: Array, actions: Array, values: Array) -> StepResult:
        games = self._games
        self.final_infos = {}
        if self._win_weight:  # a point matters less to the win once a game is nearly decided
            expected_win = values[:, :1, WIN_GOAL] / self._win_weight
            self._win_slope[rows] = WIN_PER_POINT * np.maximum(0, 1 - expected_win**2)
        movers = games.movers.copy()
        all_actions = self._with_opponents_actions(rows, actions)

        with self._stopwatch("luck"):
            luck = self._luck.of_moves(games, games.all_rows, all_actions)
        margins, round_over = self._step_all(all_actions)
        with self._stopwatch("luck"):
            luck[round_over] += self._luck.of_scoring(games, np.flatnonzero(round_over))
            correction = games.rewards_for_points(games.all_rows, luck, rewards.MARGIN_REWARD)

        running = games.running
        wins = correction * rewards.POINTS_PER_REWARD * self._win_slope
        finished = np.flatnonzero(~running)
        if len(finished):
            wins[finished] += games.last_round_rewards(finished, rewards.WIN_REWARD)
            self._record_results(finished[~self._self_play[finished]])
            self._reset_games(finished)
            self._new_rows = finished

        by_seat = np.zeros((len(games), MAX_PLAYERS, GOALS), np.float32)
        by_seat[:, : games.seats, MARGIN_GOAL] = margins + correction
        by_seat[:, : games.seats, WIN_GOAL] = wins * self._win_weight
        not_done = np.stack([~round_over, running], axis=1)[:, None]
        result = StepResult(by_seat, not_done, movers, all_actions)
        self._record_episodes(result)
        return result

    def _with_opponents_actions(self, rows: Array, actions: Array) -> Array:
        """Return an action for every game: the learner's in `rows`, and an opponent's elsewhere."""
        games, seating = self._games, self._opponents.seating
        all_actions = np.zeros(len(games), np.int64)
        all_actions[rows] = actions
        with self._stopwatch("opponents"):
            opponent_rows = seating.waiting(games, games.all_rows)
            if len(opponent_rows):
                all_actions[opponent_rows] = seating.actions(games, opponent_rows)
            seating.note(games, games.all_rows, all_actions)
        return all_actions

    def _record_results(self, rows: Array) -> None:
        """Report these finished games to the league, and put their results in `final_infos`."""
        if len(rows):
            results = result_columns(
                self._games, rows, self.seats[rows], self._opponents.names[rows]
            )
            if isinstance(self._league, League):
                self._league.record(results)
            self.final_infos = _infos_by_row(rows, results)

    def _step_all(self, actions: Array) -> tuple[Array, Array]:
        """Step every game. Return the margin rewards by seat, and where a round has ended."""
        result = self._games.step(self._games.all_rows, actions)
        return result.rewards, result.round_over

    def _reset_games(self, rows: Array) -> None:
        self._games.deal(rows)


class AecGames(LeagueGames):
    """League games that are played in PettingZoo environments.

    The batch only mirrors their states, for the opponents and the luck correction.
    """

    def __init__(
        self,
        settings: Settings,
        architecture: Architecture,
        tables: Sequence[Rules],
        seeds: Array,
        *rest: Any,
    ) -> None:
        super().__init__(settings, architecture, tables, seeds, *rest)
        self._envs = []
        for row, seed in enumerate(seeds.tolist()):
            self._envs.append(
                ripple_env.env(**asdict(tables[row % len(tables)]), encoding=self.encoding)
            )
            self._envs[-1].reset(seed=seed)

    def observe(self, rows: Array, out: Observation) -> None:
        super().observe(rows, out)  # for the opponents' moves
        for index, row in enumerate(rows):
            env = self._envs[row]
            for key, array in env.observe(env.agent_selection).items():
                out[key][index] = array

    def _step_all(self, actions: Array) -> tuple[Array, Array]:
        margins = np.zeros((len(actions), self._games.seats))
        round_over = np.zeros(len(actions), np.bool_)
        for row, env in enumerate(self._envs):
            rounds = len(env.game.history)
            env.step(actions[row])
            margins[row, : env.num_agents] = list(env.rewards.values())
            round_over[row] = len(env.game.history) > rounds
            self._games.put(row, env.game._as_array())
        return margins, round_over

    def _reset_games(self, rows: Array) -> None:
        for row in rows:
            self._envs[row].reset()
            self._games.put(row, self._envs[row].game._as_array())


def games_of_task(task: Any, games: int, architecture: Architecture) -> InternalGames:
    """Make the games of a study's task, with its own rewards: no luck correction or league."""
    spec = STUDY_TASKS[task.name]
    choice = {}
    if architecture.encoding != spec.encodings[0]:
        choice["encoding"] = architecture.encoding
    if spec.self_play:
        return SelfPlayTaskGames(task.make_batch(games, **choice, autoreset=False), architecture)
    if architecture.signature.moves_table is not None:
        raise RippleValueError(
            f"Cannot train on the task {task.name}: it does not show the opponents' moves, which "
            "the network asks for. Use a self-play task, or an environment that has them."
        )
    envs = task.make_vec(games, autoreset_mode="SameStep", **choice)
    return SingleSeatTaskGames(envs, architecture, spec.rules)


class SingleSeatTaskGames(InternalGames):
    """The games of a single-seat task, played through its vector environment."""

    shows_opponent_actions = False

    def __init__(self, envs: Any, architecture: Architecture, rules: Rules) -> None:
        super().__init__(envs.num_envs, architecture, rules)
        self._envs, self._observations = envs, envs.reset()[0]
        self.players = np.full(self.num_envs, rules.players)
        self.seats = np.zeros(self.num_envs, np.int64)

    def turn(self) -> Turn:
        in_self_play = np.zeros(self.num_envs, np.bool_)
        return Turn(self._all_rows, SEAT_ORDER[self.players, self.seats], in_self_play)

    def observe(self, rows: Array, out: Observation) -> None:
        for key, array in self._observations.items():
            out[key][...] = array

    def play(self, rows: Array, actions: Array, values: Array) -> StepResult:
        self._observations, rewards, terminated, truncated, infos = self._envs.step(actions)
        dones = terminated | truncated
        finished = np.flatnonzero(dones)
        self.final_infos = {}
        if len(finished):
            columns = infos["final_info"]["result"]
            results = {key: columns[key][finished] for key in columns if not key.startswith("_")}
            self.final_infos = _infos_by_row(finished, results)
        result = single_seat_result(self.players, actions, rewards, dones)
        self._record_episodes(result)
        return result


class SelfPlayTaskGames(InternalGames):
    """The games of a self-play task, in which the learner holds every seat."""

    has_self_play = True

    def __init__(self, batch: BatchGame, architecture: Architecture) -> None:
        super().__init__(len(batch), architecture, batch.rules)
        self._batch, self._games = batch, batch._games
        self.players = np.full(self.num_envs, batch.rules.players)
        self.seats = self._all_rows % self.players
        self._feed = (
            feed.MoveFeed(self.num_envs, self._max_players) if self._needs_opponent_moves else None
        )

    def turn(self) -> Turn:
        in_self_play = np.ones(self.num_envs, np.bool_)
        return Turn(self._all_rows, SEAT_ORDER[self.players, self._games.movers], in_self_play)

    def observe(self, rows: Array, out: Observation) -> None:
        self._games.observe(self.encoding, rows, out=out)
        if self._feed:
            out[feed.OPPONENT_MOVES_KEY][...] = self._feed.since_own_move(
                self._games, rows, self._games.movers
            )

    def play(self, rows: Array, actions: Array, values: Array) -> StepResult:
        games = self._games
        movers = games.movers.copy()
        if self._feed:
            self._feed.note(games, rows, actions)
        step = self._batch.step(actions)

        self.final_infos = {}
        finished = np.flatnonzero(step.round_over)  # a task's game is one round
        if len(finished):
            names = np.full(len(finished), "itself", object)
            results = result_columns(games, finished, self.seats[finished], names)
            self.final_infos = _infos_by_row(finished, results)
            games.deal(finished)
            if self._feed:
                self._feed.start(games, finished)

        by_seat = np.zeros((len(rows), MAX_PLAYERS, GOALS), np.float32)
        by_seat[:, : self._max_players, MARGIN_GOAL] = step.rewards
        not_done = np.repeat(~step.round_over[:, None, None], GOALS, axis=2)
        result = StepResult(by_seat, not_done, movers, actions)
        self._record_episodes(result)
        return result


def _infos_by_row(rows: Array, results: dict[str, Array]) -> dict[int, dict[str, Any]]:
    """Turn columns of results into an info dict for each of these rows."""
    pairs = zip(rows.tolist(), columns_to_dicts(results), strict=True)
    return {row: {"result": result} for row, result in pairs}
