"""Play games, and make the policy's and the critic's targets from them.

Values are by seat and goal, with shape (n, 6, GOALS), in the units of the rewards.
"""

from typing import NamedTuple

import numpy as np

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS, DRAW_STOCK
from ripple_env.core.cards import MAX_PLAYERS, SLOTS
from ripple_env.core.seeds import consecutive_seeds, derive_seed
from ripple_env.core.types import Array, Observation
from ripple_env.engine import feature_layout as f
from ripple_env.engine.rewards import POINTS_PER_REWARD, WIN_REWARD
from ripple_env.engine.sight import SEAT_ORDER
from ripple_env.game.array import GameArray
from ripple_env.game.planning import branch, mean_rewards

from ...networks.slots.compiled import Network
from ...networks.slots.layers import GOALS, MARGIN_GOAL, WIN_GOAL, WIN_WEIGHT
from ...policies.champions import last_movers
from ...policies.loading import load
from ..games import WIN_PER_POINT
from .styles import Styles

TEACHER = "champion-v1"
GAMES, STEPS = 512, 32  # parallel games, and moves in each between updates
# The points that one of the teacher's logits is worth, and the most that it can count against a
# move.
_POINTS_PER_LOGIT, _MAX_ADVICE = 0.2, 3.0
# A move is tried if its probability is at least this share of the best move's, up to a number of
# moves.
_LIKELY, _MAX_LIKELY = 0.03, 3
_EXPLORATION = 4  # one more is drawn with the logits divided by this
_NEAR_BEST = 0.5  # points: a move that loses more ends the trace, since it is not the policy's
# A loop of moves is consistent with any value, so backups alone never rule it out. After
# `_PATIENCE` turns each, a move that reveals a card earns a bonus, which grows by `_HASTE` points a
# turn.
_PATIENCE, _HASTE, _MAX_HASTE = 20, 0.5, 12
_LATE_CLOCK_SHARE = 0.015  # the share of positions
_USUAL_LIMIT = Rules().turn_limit
_GAMES_AT_ONCE = 64  # so that their outcomes' observations stay in the cache


class Samples(NamedTuple):
    """Positions with their training targets."""

    features: Array  # (n, 788)
    tried: Array  # (n, 18): the moves that were valued; none if the observer is not to move
    advantages: Array  # (n, 18): their values minus that of the policy's own choice, in points
    values: Array  # (n, 6, GOALS): the critic's targets, from the observer leftwards


class _Step(NamedTuple):
    """One move in each game."""

    movers: Array
    features: Array  # the movers'
    tried: Array
    advantages: Array
    valuers: Array  # the seats from whose views the critic valued the positions
    valued: Array  # their features
    values: Array
    errors: Array  # the backups less those values
    traces: Array  # how much of the later errors counts here


class SelfPlay:
    """A batch of games that the policy plays against itself, to produce `Samples`.

    `advice` is the weight of the teacher's preferences among moves, against the critic's values.
    """

    def __init__(self, tables: list[Rules], seed: int, trace_decay: float, advice: float) -> None:
        """Deal the games, and load the teacher."""
        self._trace_decay, self._advice, self._teacher = trace_decay, advice, load(TEACHER)
        seeds = consecutive_seeds(derive_seed(seed, "training deals"), GAMES)
        self._games, self._generator = GameArray.dealt(tables, seeds), np.random.default_rng(seed)
        self._games.seats = MAX_PLAYERS  # so that rewards have the shape of values
        self._styles = Styles(self._games, self._generator)

    def burn_in(self, policy: Network, temperature: float, steps: int) -> None:
        """Play without learning, until the games are at different stages."""
        for _ in range(steps):
            observations = self._games.observe("features", self._games.all_rows)
            logits = policy.forward(observations["observation"], self._games.all_rows)[0]
            self._advance(self._styles.actions(observations, logits, temperature))

    def collect(self, policy: Network, critic: Network, temperature: float) -> Samples:
        """Play `STEPS` moves in each game. The critic's targets are backups, summed by TD(λ)."""
        steps = [self._step(policy, critic, temperature) for _ in range(STEPS)]
        later_errors, samples = np.zeros((GAMES, MAX_PLAYERS, GOALS)), []
        for step in reversed(steps):
            later_errors = step.errors + step.traces * later_errors
            targets = (step.values + later_errors).astype(np.float32)
            for_movers, for_valuers = (
                targets[self._games.all_rows[:, None], SEAT_ORDER[self._games.players, seats]]
                for seats in (step.movers, step.valuers)
            )
            samples.append((step.features, step.tried, step.advantages, for_movers))
            others = step.valuers != step.movers
            no_advantages = np.zeros_like(step.advantages[others])
            samples.append(
                (step.valued[others], no_advantages != 0, no_advantages, for_valuers[others])
            )
        return Samples(*map(np.concatenate, zip(*samples, strict=True)))

    def _step(self, policy: Network, critic: Network, temperature: float) -> _Step:
        """Value the likely moves in every game, make one move, and return the step's data."""
        games, rows = self._games, self._games.all_rows
        observations, movers = games.observe("features", rows), games.movers
        features = observations["observation"]
        logits = policy.forward(features, rows)[0]
        values, valued, valuers = _critic_values(critic, games)
        best, tried = self._moves_to_try(np.where(observations["action_mask"], logits, -np.inf))
        weights, advice = self._teacher_advice(observations)
        tried[rows, advice.argmax(axis=1)] |= weights[:, 0] > 0
        backups = self._back_up(critic, tried, values)

        mover_backups = backups[rows, :, movers] * POINTS_PER_REWARD
        # Only a game to a target is played for the win too. Any other is played for points.
        points = mover_backups[..., MARGIN_GOAL] + mover_backups[..., WIN_GOAL] * (
            features[:, [f.ROUNDS_LEFT]] == 0
        )
        points += weights * (advice.clip(-_MAX_ADVICE) - points)
        actions = self._styles.actions(observations, logits, temperature)
        loss = abs(points[rows, best] - points[rows, actions])
        on_policy = tried[rows, actions] & (loss < _NEAR_BEST)
        self._advance_some_clocks(features)
        points += _stalling_bonus(features)
        advantages = ((points - points[rows, best, None]) * tried).astype(np.float32)
        errors = backups[rows, best] - values
        traces = self._trace_decay * on_policy[:, None, None] * self._advance(actions)
        return _Step(movers, features, tried, advantages, valuers, valued, values, errors, traces)

    def _teacher_advice(self, observations: Observation) -> tuple[Array, Array]:
        """Return the teacher's weight, (games, 1), and each move's points below its best."""
        features = observations["observation"]
        logits = np.where(observations["action_mask"], self._teacher._forward(features)[0], -np.inf)
        knows_the_rule = features[:, [f.ANY_RIPPLE_START]] == 0
        return self._advice * knows_the_rule, (logits - logits.max(1)[:, None]) * _POINTS_PER_LOGIT

    def _advance_some_clocks(self, features: Array) -> None:
        """Give a few positions a later turn count, in place, since few real rounds last long."""
        is_usual = features[:, f.TURN_LIMIT] == 0
        late = is_usual & (self._generator.random(len(features)) < _LATE_CLOCK_SHARE)
        features[late, f.TURNS_USED] = self._generator.uniform(
            _PATIENCE / _USUAL_LIMIT, 1, late.sum()
        )

    def _moves_to_try(self, logits: Array) -> tuple[Array, Array]:
        """Return the policy's best move, and a mask of its likely moves plus one random other."""
        rows, ranked = self._games.all_rows, np.sort(logits, axis=1)
        tried = (
            logits >= np.maximum(ranked[:, -1] + np.log(_LIKELY), ranked[:, -_MAX_LIKELY])[:, None]
        )
        others = np.where(tried, -np.inf, logits / _EXPLORATION)
        tried[rows, (others + self._generator.gumbel(size=logits.shape)).argmax(axis=1)] = True
        return logits.argmax(axis=1), tried & np.isfinite(logits)

    def _back_up(self, critic: Network, tried: Array, before: Array) -> Array:
        """Return each tried move's expected value over the cards that it could reveal.

        The result has shape (games, 18, 6, GOALS). `before` holds the values of the present
        positions.
        """
        backups = np.zeros((len(tried), ACTIONS, MAX_PLAYERS, GOALS))
        slopes = _win_slopes(before, self._games.players[:, None])
        for start in range(0, len(tried), _GAMES_AT_ONCE):
            rows, actions = np.nonzero(tried[start : start + _GAMES_AT_ONCE])
            rows, actions = rows + start, np.ascontiguousarray(actions)
            outcomes = branch(self._games, rows, actions, fairly=True)
            after, ended = outcomes.games, np.flatnonzero(outcomes.result.round_over)
            values = _critic_values(critic, after)[0]
            if len(ended):
                means = mean_rewards(outcomes)[ended]
                bad_luck = (means - outcomes.result.rewards[ended]) * slopes[
                    rows[outcomes.moves[ended]]
                ]
                wins = after.last_round_rewards(ended, WIN_REWARD) + bad_luck
                values[ended, :, WIN_GOAL] *= after.running[ended, None]
                values[ended, :, WIN_GOAL] += wins * WIN_WEIGHT
                values[ended, :, MARGIN_GOAL] = means
            firsts = np.searchsorted(outcomes.moves, np.arange(len(rows)))
            backups[rows, actions] = np.add.reduceat(values * outcomes.odds[:, None, None], firsts)
        return backups

    def _advance(self, actions: Array) -> Array:
        """Move in every game. Return whether each goal's episode continues: (games, 1, GOALS)."""
        result = self._games.step(self._games.all_rows, actions, autoreset=True)
        self._styles.draw(np.flatnonzero(result.round_over))
        return ~np.stack([result.round_over, result.terminated | result.truncated], axis=1)[:, None]


def _critic_values(critic: Network, games: GameArray) -> tuple[Array, Array, Array]:
    """Return the critic's values by seat, the features that it saw, and whose view they were."""
    rows, values = games.all_rows, np.empty((len(games), MAX_PLAYERS, GOALS))
    seats = last_movers(games, rows)
    features = games.observe("features", rows, seats)["observation"]
    order = SEAT_ORDER[games.players, seats]
    values[rows[:, None], order] = critic.forward(features, rows)[1][..., :GOALS]
    return values, features, seats


def _win_slopes(values: Array, players: Array) -> Array:
    """Estimate how much "win" reward a unit of margin is worth to each seat: (n, 6).

    This only scales a luck correction, so any estimate is unbiased.
    """
    lead = (values[..., WIN_GOAL] / WIN_WEIGHT).clip(-1 / (players - 1), 1)
    slopes: Array = WIN_PER_POINT * POINTS_PER_REWARD * (1 - lead) * (lead + 1 / (players - 1))
    return slopes


def _stalling_bonus(features: Array) -> Array:
    """Return a bonus, late in a round, for each move that reveals a card: (n, 18)."""
    reveals = np.zeros((len(features), ACTIONS))
    reveals[:, :SLOTS] = features[:, f.SEATS + f.SLOT_DOWN + np.arange(SLOTS) * f.SLOT_WIDTH]
    reveals[:, DRAW_STOCK] = 1
    turns = features[:, [f.TURNS_USED]] * (features[:, [f.TURN_LIMIT]] + 1) * _USUAL_LIMIT
    bonus: Array = reveals * ((turns - _PATIENCE) * _HASTE).clip(0, _MAX_HASTE)
    return bonus
