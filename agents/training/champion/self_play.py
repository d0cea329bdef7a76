"""Playing games, and making the targets of the policy and the critic from them.

Values are by seat and goal, with shape (n, 6, GOALS), in the units of the rewards.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS, DRAW_STOCK
from ripple_env.core.cards import MAX_PLAYERS, SLOTS
from ripple_env.core.seeds import consecutive_seeds, derive_seed
from ripple_env.core.types import Array
from ripple_env.engine import feature_layout as f
from ripple_env.engine.rewards import POINTS_PER_REWARD, WIN_REWARD
from ripple_env.engine.sight import SEAT_ORDER
from ripple_env.game.array import GameArray
from ripple_env.game.planning import branch, mean_rewards

from ...networks.slots.compiled import Network
from ...networks.slots.layers import GOALS, MARGIN_GOAL, WIN_GOAL, WIN_WEIGHT
from ..games import WIN_PER_POINT
from .styles import Styles

GAMES, STEPS = 1024, 16  # side by side, and in each between updates
_LENGTHS = (None, None, None, 1, 1, 1, 1, 3)  # of the games, in rounds
_LAMBDA = 0.85
# A move is tried if its probability is at least this share of the best's, up to so many moves.
_LIKELY, _MOST_LIKELY = 0.03, 3
_EXPLORATION = 4  # one more is drawn with the logits divided by this
_NEAR_BEST = 0.5  # points: a move that loses more ends the trace, since it is not the policy's
# A loop of moves agrees with any value, so backups alone never rule it out. From this share of the
# turn limit on, a move that brings a card to light earns a bonus, which grows to so many points.
_PATIENCE, _HASTE = 0.4, 6.0
_GAMES_AT_ONCE = 64  # so that their outcomes' observations stay in the cache


class Samples(NamedTuple):
    features: Array  # (n, 788)
    tried: Array  # (n, 18): the moves that were valued
    advantages: Array  # (n, 18): theirs, in points, beside the policy's own choice
    values: Array  # (n, 6, GOALS): the critic's targets, from the mover leftwards


class SelfPlay:
    def __init__(self, tables: list[Rules], seed: int) -> None:
        rules = [replace(table, rounds=rounds) for rounds in _LENGTHS for table in tables]
        seeds = consecutive_seeds(derive_seed(seed, "training deals"), GAMES)
        self._games, self._generator = GameArray.dealt(rules, seeds), np.random.default_rng(seed)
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
        games, rows, steps = self._games, self._games.all_rows, []
        for _ in range(STEPS):
            seen, movers = games.observe("features", rows), games.movers
            features = seen["observation"]
            logits, values = policy.forward(features, rows)[0], _values(critic, games, features)
            best, tried = self._moves_to_try(np.where(seen["action_mask"], logits, -np.inf))
            backups = self._back_up(critic, tried, values)

            own = backups[rows, :, movers] * POINTS_PER_REWARD
            # Only a game to a target is played for the win too. Any other is played for points.
            points = own[..., MARGIN_GOAL] + own[..., WIN_GOAL] * (
                features[:, [f.ROUNDS_LEFT]] == 0
            )
            points += _haste(features)
            advantages = (points - points[rows, best, None]) * tried
            actions = self._styles.actions(seen, logits, temperature)
            on_policy = tried[rows, actions] & (abs(advantages[rows, actions]) < _NEAR_BEST)
            order, errors = SEAT_ORDER[games.players, movers], backups[rows, best] - values
            traces = _LAMBDA * on_policy[:, None, None] * self._advance(actions)
            steps.append((features, tried, advantages, values, errors, traces, order))

        later, samples = np.zeros((len(rows), MAX_PLAYERS, GOALS)), []
        for features, tried, advantages, values, errors, traces, order in reversed(steps):
            later = errors + traces * later
            targets = (values + later)[rows[:, None], order]
            samples.append((features, tried, np.float32(advantages), np.float32(targets)))
        return Samples(*map(np.concatenate, zip(*samples, strict=True)))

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
            values = _values(
                critic, after, after.observe("features", after.all_rows)["observation"]
            )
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


def _values(critic: Network, games: GameArray, features: Array) -> Array:
    values = np.empty((len(games), MAX_PLAYERS, GOALS))
    order = SEAT_ORDER[games.players, games.movers]
    values[games.all_rows[:, None], order] = critic.forward(features, games.all_rows)[1][
        ..., :GOALS
    ]
    return values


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
    lateness = np.maximum(features[:, [f.TURNS_USED]] - _PATIENCE, 0) / (1 - _PATIENCE)
    bonus: Array = reveals * lateness * _HASTE
    return bonus
