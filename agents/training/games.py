"""The games that the trainer deals itself: those of a league, or of a task.

Every game moves once a step, and the learner may hold any number of its seats.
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


class StepResult(NamedTuple):
    """What one move did in each game."""

    rewards: Array  # (games, 6, GOALS), by seat
    not_done: Array  # (games, 1, GOALS): whether each goal's episode goes on
    movers: Array  # (games,): the seat that moved
    actions: Array  # (games,)
    # In a single-seat environment: the next opponent's action, or -1, if the observations show it.
    replies: Array | None = None

    @property
    def dones(self) -> Array:
        """Where a game has ended."""
        dones: Array = ~self.not_done[:, 0, WIN_GOAL]
        return dones


class Games:
    """What the trainer plays on. Each step is one move in every game."""

    num_envs: int
    players: Array  # (games,): the seats that the critic values
    seats: Array  # (games,): the learner's, or in self-play the one whose episodes are logged
    has_self_play = False
    shows_opponent_actions = True
    ended: dict[int, dict[str, Any]]  # the infos of the games that the last step ended, by row

    def turn(self) -> Turn:
        raise NotImplementedError

    def empty(self, rows: int) -> Observation:
        """Allocate room for this many observations."""
        raise NotImplementedError

    def observe(self, rows: Array, out: Observation) -> None:
        """Write the movers' observations into `out`."""
        raise NotImplementedError

    def observe_all(self) -> Any:
        """Return every game's observation, as an SB3 `VecEnv` would."""
        raise NotImplementedError

    def action_masks(self) -> Array:
        raise NotImplementedError

    def play(self, rows: Array, actions: Array, values: Array) -> StepResult:
        """Move in every game, given the learner's actions and values, and deal finished ones."""
        raise NotImplementedError

    def infos(self) -> list[dict[str, Any]]:
        """Return those of the last step."""
        return [self.ended.get(row, {}) for row in range(self.num_envs)]


def single_seat_result(
    players: Array, actions: Array, rewards: Array, dones: Array, replies: Array | None = None
) -> StepResult:
    """Describe a step of environments that have their opponents inside. The learner is seat 0."""
    games = len(actions)
    by_seat = np.zeros((games, MAX_PLAYERS, GOALS), np.float32)
    by_seat[..., MARGIN_GOAL] = zero_sum(rewards, np.zeros(games, np.int64), players)
    not_done = np.repeat(~dones[:, None, None], GOALS, axis=2)
    return StepResult(by_seat, not_done, np.zeros(games, np.int64), actions, replies)


def zero_sum(rewards: Array, seats: Array, players: Array) -> Array:
    """(games, 6). The critic's values sum to zero, so the others share a reward's opposite."""
    present = np.arange(MAX_PLAYERS) < players[:, None]
    shares = np.where(present, (-rewards / (players - 1))[:, None], 0)
    shares[np.arange(len(seats)), seats] = rewards
    return shares


class DealtGames(Games, VecEnv):
    """To SB3's callbacks this is the training environment, but only the trainer can step it."""

    render_mode = None

    def __init__(self, games: int, architecture: Architecture, rules: Rules) -> None:
        self.encoding, self.rules = architecture.encoding, rules
        self._watches_moves = architecture.signature.moves_table is not None
        self._table = rules.players  # the largest
        VecEnv.__init__(self, games, observation_space_of(architecture), spaces.Discrete(ACTIONS))
        self.ended = {}
        self._all_rows = np.arange(games)
        self._returns, self._lengths = np.zeros(games), np.zeros(games, np.int64)

    def empty(self, rows: int) -> Observation:
        seen = ENCODINGS[self.encoding].empty(rows)
        if self._watches_moves:
            seen[feed.OPPONENT_MOVES_KEY] = feed.empty_moves(rows, self._table)
        return seen

    def observe_all(self) -> Observation:
        self.turn()  # which seats the opponents at any new game
        self.observe(self._all_rows, seen := self.empty(self.num_envs))
        return seen

    def action_masks(self) -> Array:
        return self.observe_all()["action_mask"].view(np.bool_)

    def _record_episodes(self, result: StepResult) -> None:
        """Give each finished game an "episode" record, as SB3's `Monitor` does."""
        own = result.rewards[self._all_rows, self.seats]
        self._returns += own[:, MARGIN_GOAL] + own[:, WIN_GOAL]
        self._lengths += result.movers == self.seats
        for row in np.flatnonzero(result.dones).tolist():
            episode = {"r": self._returns.item(row), "l": self._lengths.item(row)}
            self.ended.setdefault(row, {})["episode"] = episode
            self._returns[row] = self._lengths[row] = 0

    def reset(self) -> Any:
        """The games go on, so this only looks at them."""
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
    signature, space = architecture.signature, ENCODINGS[architecture.encoding].space()
    if signature.env_space is not None:
        return signature.env_space
    if signature.moves_table is None:
        return space
    return spaces.Dict(
        [*space.items(), (feed.OPPONENT_MOVES_KEY, feed.moves_space(signature.moves_table))]
    )


class LeagueGames(DealtGames):
    """The learner holds every seat, or one against a member of its league.

    The margin's episode is the round, and the win's is the game. Both rewards have the luck of the
    cards taken out, which leaves their means alone and removes most of their noise.
    """

    def __init__(
        self,
        settings: Settings,
        architecture: Architecture,
        tables: Sequence[Rules],
        seeds: Array,
        league: Pool,
        generator: np.random.Generator,
        watch: Stopwatch,
    ) -> None:
        super().__init__(count := len(seeds), architecture, settings.tables()[0])
        self._win_weight = settings.win_weight
        self._self_play_share = settings.self_play if settings.opponent is None else 0
        self.has_self_play = self._self_play_share > 0
        self._league, self._generator, self._watch = league, generator, watch
        self._games, self._luck = GameArray.dealt(tables, seeds), Luck()
        self.players, self._table = self._games.players, self._games.seats
        self._opponents = Opponents(
            Lineup(league, self._table), count, self._table, self._watches_moves
        )
        self.seats = np.zeros(count, np.int64)
        self._self_play = np.zeros(count, np.bool_)
        self._dealt = self._games.all_rows  # the games whose opponents are yet to be seated
        self._win_slope = np.full((count, 1), WIN_PER_POINT)

    def turn(self) -> Turn:
        rows, self._dealt = self._dealt, self._dealt[:0]
        if len(rows):
            self._self_play[rows] = self._generator.random(len(rows)) < self._self_play_share
            self.seats[rows] = self._generator.integers(self.players[rows])
            alone, met = rows[self._self_play[rows]], rows[~self._self_play[rows]]
            with self._watch("opponents"):
                self._opponents.seating.start(self._games, alone, [], NO_POLICY)
                self._opponents.start(self._games, met, self.seats[met])
        movers = self._games.movers
        rows = np.flatnonzero(self._self_play | (movers == self.seats))
        return Turn(rows, SEAT_ORDER[self.players[rows], movers[rows]], self._self_play[rows])

    def observe(self, rows: Array, out: Observation) -> None:
        self._games.observe(self.encoding, rows, out=out)
        if move_feed := self._opponents.feed:
            movers = self._games.movers[rows]
            out[feed.OPPONENT_MOVES_KEY][...] = move_feed.since_own_move(self._games, rows, movers)

    def play(self, rows: Array, actions: Array, values: Array) -> StepResult:
        games, seats, win_weight = self._games, self._games.seats, self._win_weight
        if win_weight:
            odds = values[:, :1, WIN_GOAL] / win_weight
            self._win_slope[rows] = WIN_PER_POINT * np.maximum(0, 1 - odds**2)
        movers, moves, self.ended = games.movers.copy(), np.zeros(len(games), np.int64), {}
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
        result = StepResult(paid, np.stack([~round_over, running], axis=1)[:, None], movers, moves)
        self._record_episodes(result)
        return result

    def _tell_league(self, rows: Array) -> None:
        if len(rows):
            results = result_columns(
                self._games, rows, self.seats[rows], self._opponents.names[rows]
            )
            if isinstance(self._league, League):
                self._league.record(results)
            self.ended = _result_infos(rows, results)

    def _move(self, actions: Array) -> tuple[Array, Array]:
        """Return the margin rewards by seat, and where a round has ended."""
        result = self._games.step(self._games.all_rows, actions)
        return result.rewards, result.round_over

    def _deal(self, rows: Array) -> None:
        self._games.deal(rows)


class AecGames(LeagueGames):
    """PettingZoo environments play. The batch only mirrors them, for the opponents and the luck."""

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


def games_of_task(task: Any, games: int, architecture: Architecture) -> DealtGames:
    """A task's own games and rewards, as its protocol allows: no luck correction, and no league."""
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


class SingleSeatTaskGames(DealtGames):
    shows_opponent_actions = False

    def __init__(self, envs: Any, architecture: Architecture, rules: Rules) -> None:
        super().__init__(envs.num_envs, architecture, rules)
        self._envs, self._seen = envs, envs.reset()[0]
        self.players = np.full(self.num_envs, rules.players)
        self.seats = np.zeros(self.num_envs, np.int64)

    def turn(self) -> Turn:
        in_self_play = np.zeros(self.num_envs, np.bool_)
        return Turn(self._all_rows, SEAT_ORDER[self.players, self.seats], in_self_play)

    def observe(self, rows: Array, out: Observation) -> None:
        for key, array in self._seen.items():
            out[key][...] = array

    def play(self, rows: Array, actions: Array, values: Array) -> StepResult:
        self._seen, rewards, terminated, truncated, infos = self._envs.step(actions)
        dones, self.ended = terminated | truncated, {}
        if len(over := np.flatnonzero(dones)):
            columns = infos["final_info"]["result"]
            results = {key: columns[key][over] for key in columns if not key.startswith("_")}
            self.ended = _result_infos(over, results)
        self._record_episodes(result := single_seat_result(self.players, actions, rewards, dones))
        return result


class SelfPlayTaskGames(DealtGames):
    has_self_play = True

    def __init__(self, batch: BatchGame, architecture: Architecture) -> None:
        super().__init__(len(batch), architecture, batch.rules)
        self._batch, self._games = batch, batch._games
        self.players = np.full(self.num_envs, batch.rules.players)
        self.seats = self._all_rows % self.players
        self._feed = feed.MoveFeed(self.num_envs, self._table) if self._watches_moves else None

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
        games, movers, self.ended = self._games, self._games.movers.copy(), {}
        if self._feed:
            self._feed.note(games, rows, actions)
        step = self._batch.step(actions)
        paid = np.zeros((len(rows), MAX_PLAYERS, GOALS), np.float32)
        paid[:, : self._table, MARGIN_GOAL] = step.rewards
        if len(over := np.flatnonzero(step.round_over)):  # a task's game is one round
            names = np.full(len(over), "itself", object)
            self.ended = _result_infos(over, result_columns(games, over, self.seats[over], names))
            games.deal(over)
            if self._feed:
                self._feed.start(games, over)
        not_done = np.repeat(~step.round_over[:, None, None], GOALS, axis=2)
        self._record_episodes(result := StepResult(paid, not_done, movers, actions))
        return result


def _result_infos(rows: Array, results: dict[str, Array]) -> dict[int, dict[str, Any]]:
    pairs = zip(rows.tolist(), columns_to_dicts(results), strict=True)
    return {row: {"result": result} for row, result in pairs}
