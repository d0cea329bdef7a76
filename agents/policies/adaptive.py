"""`adaptive-v0`: it works out its opponent's habit, and plays a best response to that.

Its memory is the log-likelihood of the opponent's moves so far, under each member of the training
population. It has a network for each of their habits, and uses the champion for none.
"""

import functools

import numpy as np
from scipy import special

from ripple_env.core.types import Array, Observation
from ripple_env.game.array import GameArray
from ripple_env.policies import feed
from ripple_env.policies.protocol import BuiltInPolicy

from .adaptive_v1 import is_usual_table
from .champions import WEIGHTS
from .habit_player import champion_points, pinned_champion
from .habits import biases, strengths_of
from .neural import NeuralPolicy
from .population import frozen

NAME = "adaptive-v0"
# A member is taken to choose with this much noise, and sometimes at random, so that one of a new
# strength or mixture still finds its nearest.
_NOISE, _SLIP_ODDS = 0.3, 0.01
_PLAIN_HEAD_START = 2.0  # in log-likelihood: a wrong response costs more than a late one


def seen_habits() -> list[str]:
    return list(dict.fromkeys(name for member in frozen()["training"].values() for name in member))


@functools.cache
def _responses() -> list[NeuralPolicy]:
    files = (WEIGHTS / f"{NAME}-{habit}.npz" for habit in seen_habits())
    return [*map(NeuralPolicy.load, files), pinned_champion()]


@functools.cache
def _strengths() -> Array:
    """(members, seen habits)."""
    members = frozen()["training"].values()
    return np.array([[each.get(name, 0) for name in seen_habits()] for each in members], np.float32)


def _log_likelihoods(moves: Array) -> Array:
    """(moves, members), for rows of `opponent_moves`."""
    games = GameArray.from_cards(np.ascontiguousarray(moves[:, feed.SEEN :]))
    seen = games.observe("features", games.all_rows)
    features, masks = seen["observation"], seen["action_mask"]
    by_habit = [
        biases(features, np.tile(strengths_of({habit: 1}), (len(games), 1)))
        for habit in seen_habits()
    ]
    points = np.tensordot(_strengths(), by_habit, 1) + np.where(
        masks, champion_points(features), -np.inf
    )
    odds = special.softmax(points / _NOISE, axis=2)[:, games.all_rows, moves[:, feed.ACTION]]
    logs: Array = np.log(odds + _SLIP_ODDS).T
    return logs


class Adaptive(BuiltInPolicy):
    """At any table but the default one of two, it plays as the champion does."""

    encoding, name, opponent_moves = "features", NAME, True

    def initial_state(self, games: int) -> Array:
        return np.tile(_PLAIN_HEAD_START * ~_strengths().any(axis=1), (games, 1))

    def act_batch(self, observations: Observation, state: Array) -> tuple[Array, Array]:  # type: ignore[override]
        features, masks = self._checked(observations)
        rows, places = observations[feed.OPPONENT_MOVES_KEY][..., feed.PLACE].nonzero()
        state = state.copy()
        if len(rows):
            np.add.at(
                state, rows, _log_likelihoods(observations[feed.OPPONENT_MOVES_KEY][rows, places])
            )
        shares = np.c_[_strengths(), ~_strengths().any(axis=1)]
        beliefs = special.softmax(state, axis=1) @ (shares / shares.sum(axis=1, keepdims=True))
        chosen = np.where(is_usual_table(features), beliefs.argmax(axis=1), len(seen_habits()))
        actions = np.empty(len(masks), np.int64)
        for number in np.unique(chosen).tolist():
            theirs = chosen == number
            actions[theirs] = _responses()[number]._choose(features[theirs], masks[theirs])
        return actions, state
