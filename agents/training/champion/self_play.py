"""Playing games, and making the targets of the policy and the critic from them.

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
GAMES, STEPS = 512, 32  # side by side, and in each between updates
# A logit of the teacher's is worth about so many points. It holds at most so many against a move.
_POINTS_PER_LOGIT, _MOST_ADVICE = 0.2, 3.0
# A move is tried if its probability is at least this share of the best's, up to so many moves.
_LIKELY, _MOST_LIKELY = 0.03, 3
_EXPLORATION = 4  # one more is drawn with the logits divided by this
_NEAR_BEST = 0.5  # points: a move that loses more ends the trace, since it is not the policy's
# A loop of moves agrees with any value, so backups alone never rule it out. After so many turns
# each, a move that brings a card to light earns a bonus, which grows by so many points a turn.
_PATIENCE, _HASTE, _MOST_HASTE = 20, 0.5, 12
_MADE_LATE = 0.015  # the share of positions
_USUAL_LIMIT = Rules().turn_limit
_GAMES_AT_ONCE = 64  # so that their outcomes' observations stay in the cache


class Samples(NamedTuple):
    features: Array  # (n, 788)
    tried: Array  # (n, 18): the moves that were valued; none if the observer is not to move
    advantages: Array  # (n, 18): theirs, in points, beside the policy's own choice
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
    def __init__(self, tables: list[Rules], seed: int, trace_decay: float, advice: float) -> None:
        """`advice` is the weight of the teacher's opinion of a move, beside the critic's."""
        self._trace_decay, self._advice, self._teacher = trace_decay, advice, load(TEACHER)
        seeds = consecutive_seeds(derive_seed(seed, "training deals"), GAMES)
        self._games, self._generator = GameArray.dealt(tables, seeds), np.random.default_rng(seed)
        self._games.seats = MAX_PLAYERS  # so that rewards have the shape of values
        self._styles = Styles(self._games, self._generator)

    def burn_in(self, policy: Network, temperature: float, steps: int) -> None:
        """Play on without learning, until the games are no longer in step."""
        for _ in range(steps):
            seen = self._games.observe("features", self._games.all_rows)
            logits = policy.forward(seen["observation"], self._games.all_rows)[0]
            self._advance(self._styles.actions(seen, logits, temperature))

    def collect(self, policy: Network, critic: Network, temperature: float) -> Samples:
        """Play `STEPS` moves in each game. The critic's targets are backups, summed by TD(λ)."""
        steps = [self._step(policy, critic, temperature) for _ in range(STEPS)]
        later, samples = np.zeros((GAMES, MAX_PLAYERS, GOALS)), []
        for step in reversed(steps):
            later = step.errors + step.traces * later
            targets = (step.values + later).astype(np.float32)
            for_movers, for_valuers = (
                targets[self._games.all_rows[:, None], SEAT_ORDER[self._games.players, seats]]
                for seats in (step.movers, step.valuers)
            )
            samples.append((step.features, step.tried, step.advantages, for_movers))
            others = step.valuers != step.movers
            nothing = np.zeros_like(step.advantages[others])
            samples.append((step.valued[others], nothing != 0, nothing, for_valuers[others]))
        return Samples(*map(np.concatenate, zip(*samples, strict=True)))

    def _step(self, policy: Network, critic: Network, temperature: float) -> _Step:
        games, rows = self._games, self._games.all_rows
        seen, movers = games.observe("features", rows), games.movers
        features = seen["observation"]
        logits, (values, valued, valuers) = policy.forward(features, rows)[0], _ask(critic, games)
        best, tried = self._moves_to_try(np.where(seen["action_mask"], logits, -np.inf))
        weights, advice = self._ask_teacher(seen)
        tried[rows, advice.argmax(axis=1)] |= weights[:, 0] > 0
        backups = self._back_up(critic, tried, values)

        own = backups[rows, :, movers] * POINTS_PER_REWARD
        # Only a game to a target is played for the win too. Any other is played for points.
        points = own[..., MARGIN_GOAL] + own[..., WIN_GOAL] * (features[:, [f.ROUNDS_LEFT]] == 0)
        points += weights * (advice.clip(-_MOST_ADVICE) - points)
        actions = self._styles.actions(seen, logits, temperature)
        loss = abs(points[rows, best] - points[rows, actions])
        on_policy = tried[rows, actions] & (loss < _NEAR_BEST)
        self._make_some_late(features)
        points += _haste(features)
        advantages = ((points - points[rows, best, None]) * tried).astype(np.float32)
        errors = backups[rows, best] - values
        traces = self._trace_decay * on_policy[:, None, None] * self._advance(actions)
        return _Step(movers, features, tried, advantages, valuers, valued, values, errors, traces)

    def _ask_teacher(self, seen: Observation) -> tuple[Array, Array]:
        """Its weight (games, 1), and what it holds against each move (games, 18), in points."""
        features = seen["observation"]
        logits = np.where(seen["action_mask"], self._teacher._forward(features)[0], -np.inf)
        knows_the_rule = features[:, [f.ANY_RIPPLE_START]] == 0
        return self._advice * knows_the_rule, (logits - logits.max(1)[:, None]) * _POINTS_PER_LOGIT

    def _make_some_late(self, features: Array) -> None:
        """Few rounds last long, so the policy also meets ordinary positions with a later clock."""
        is_usual = features[:, f.TURN_LIMIT] == 0
        late = is_usual & (self._generator.random(len(features)) < _MADE_LATE)
        features[late, f.TURNS_USED] = self._generator.uniform(
            _PATIENCE / _USUAL_LIMIT, 1, late.sum()
        )

    def _moves_to_try(self, logits: Array) -> tuple[Array, Array]:
        """The policy's choice, and a mask of its likely moves and one other."""
        rows, ranked = self._games.all_rows, np.sort(logits, axis=1)
        tried = (
            logits >= np.maximum(ranked[:, -1] + np.log(_LIKELY), ranked[:, -_MOST_LIKELY])[:, None]
        )
        others = np.where(tried, -np.inf, logits / _EXPLORATION)
        tried[rows, (others + self._generator.gumbel(size=logits.shape)).argmax(axis=1)] = True
        return logits.argmax(axis=1), tried & np.isfinite(logits)

    def _back_up(self, critic: Network, tried: Array, before: Array) -> Array:
        """(games, 18, 6, GOALS): the mean of the critic's values over each move's cards."""
        backups = np.zeros((len(tried), ACTIONS, MAX_PLAYERS, GOALS))
        slopes = _win_slopes(before, self._games.players[:, None])
        for start in range(0, len(tried), _GAMES_AT_ONCE):
            rows, actions = np.nonzero(tried[start : start + _GAMES_AT_ONCE])
            rows, actions = rows + start, np.ascontiguousarray(actions)
            found = branch(self._games, rows, actions, fairly=True)
            after, ended = found.games, np.flatnonzero(found.result.round_over)
            values = _ask(critic, after)[0]
            if len(ended):
                means = mean_rewards(found)[ended]
                bad_luck = (means - found.result.rewards[ended]) * slopes[rows[found.moves[ended]]]
                wins = after.last_round_rewards(ended, WIN_REWARD) + bad_luck
                values[ended, :, WIN_GOAL] *= after.running[ended, None]
                values[ended, :, WIN_GOAL] += wins * WIN_WEIGHT
                values[ended, :, MARGIN_GOAL] = means
            firsts = np.searchsorted(found.moves, np.arange(len(rows)))
            backups[rows, actions] = np.add.reduceat(values * found.odds[:, None, None], firsts)
        return backups

    def _advance(self, actions: Array) -> Array:
        """Move in every game. Give (games, 1, GOALS): whether each goal is still open."""
        result = self._games.step(self._games.all_rows, actions, autoreset=True)
        self._styles.draw(np.flatnonzero(result.round_over))
        return ~np.stack([result.round_over, result.terminated | result.truncated], axis=1)[:, None]


def _ask(critic: Network, games: GameArray) -> tuple[Array, Array, Array]:
    """The critic's values, the features that it saw, and whose those were."""
    rows, values = games.all_rows, np.empty((len(games), MAX_PLAYERS, GOALS))
    seats = last_movers(games, rows)
    features = games.observe("features", rows, seats)["observation"]
    order = SEAT_ORDER[games.players, seats]
    values[rows[:, None], order] = critic.forward(features, rows)[1][..., :GOALS]
    return values, features, seats


def _win_slopes(values: Array, players: Array) -> Array:
    """(n, 6): about how much of the "win" reward a unit of margin is worth. Any is unbiased."""
    lead = (values[..., WIN_GOAL] / WIN_WEIGHT).clip(-1 / (players - 1), 1)
    slopes: Array = WIN_PER_POINT * POINTS_PER_REWARD * (1 - lead) * (lead + 1 / (players - 1))
    return slopes


def _haste(features: Array) -> Array:
    """(n, 18): the bonus against stalling."""
    reveals = np.zeros((len(features), ACTIONS))
    reveals[:, :SLOTS] = features[:, f.SEATS + f.SLOT_DOWN + np.arange(SLOTS) * f.SLOT_WIDTH]
    reveals[:, DRAW_STOCK] = 1
    turns = features[:, [f.TURNS_USED]] * (features[:, [f.TURN_LIMIT]] + 1) * _USUAL_LIMIT
    bonus: Array = reveals * ((turns - _PATIENCE) * _HASTE).clip(0, _MOST_HASTE)
    return bonus
