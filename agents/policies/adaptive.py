"""`adaptive-v0`: an agent that infers its opponent's habit, and plays a best response to it.

Its memory is the log-likelihood of the opponent's moves so far, under each member of the training
population. It has a network for each of their habits, and uses the champion if it finds no habit.
"""

import functools

import numpy as np
from scipy import special

from ripple_env.core.types import Array, Observation
from ripple_env.game.array import GameArray
from ripple_env.policies import feed
from ripple_env.policies.protocol import BuiltInPolicy

from .adaptive_v1 import is_usual_table
from .champions import WEIGHTS_FOLDER
from .habit_player import champion_points, pinned_champion
from .habits import habit_biases, strengths_of
from .neural import NeuralPolicy
from .population import stored_members

NAME = "adaptive-v0"
# A member is modelled as choosing with this much noise, and sometimes at random, so that an
# opponent with a new strength or mixture still matches the nearest one.
_NOISE, _SLIP_ODDS = 0.3, 0.01
_PLAIN_HEAD_START = 2.0  # in log-likelihood: a wrong response costs more than a late one


def seen_habits() -> list[str]:
    """Return the names of the habits in the training population."""
    return list(
        dict.fromkeys(name for member in stored_members()["training"].values() for name in member)
    )


@functools.cache
def _responses() -> list[NeuralPolicy]:
    """Return the best response to each seen habit, and then the plain champion."""
    files = (WEIGHTS_FOLDER / f"{NAME}-{habit}.npz" for habit in seen_habits())
    return [*map(NeuralPolicy.load, files), pinned_champion()]


@functools.cache
def _strengths() -> Array:
    """Return the training members' habit strengths, with shape (members, seen habits)."""
    members = stored_members()["training"].values()
    return np.array(
        [[member.get(name, 0) for name in seen_habits()] for member in members], np.float32
    )


def _log_likelihoods(moves: Array) -> Array:
    """Return each member's log-probability of these opponent moves: (moves, members)."""
    games = GameArray.from_cards(np.ascontiguousarray(moves[:, feed.SEEN :]))
    observations = games.observe("features", games.all_rows)
    features, masks = observations["observation"], observations["action_mask"]
    by_habit = [
        habit_biases(features, np.tile(strengths_of({habit: 1}), (len(games), 1)))
        for habit in seen_habits()
    ]
    points = np.tensordot(_strengths(), by_habit, 1) + np.where(
        masks, champion_points(features), -np.inf
    )
    probabilities = special.softmax(points / _NOISE, axis=2)[
        :, games.all_rows, moves[:, feed.ACTION]
    ]
    logs: Array = np.log(probabilities + _SLIP_ODDS).T
    return logs


class Adaptive(BuiltInPolicy):
    """The `adaptive-v0` policy. At any table but the default of two, it plays as the champion."""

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
        for response in np.unique(chosen).tolist():
            mask = chosen == response
            actions[mask] = _responses()[response]._choose(features[mask], masks[mask])
        return actions, state
