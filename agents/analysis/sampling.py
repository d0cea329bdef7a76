"""Sample positions from games between strong and weak policies, with some random moves."""

from typing import NamedTuple

import numpy as np

from ripple_env import Rules
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray

from ..policies.loading import load

_PLAYERS = {"champion-v2": 0.5, "heuristic-v0": 0.25, "greedy": 0.25}  # and their shares
_RANDOM_MOVE_RATES = (0, 0, 0.05, 0.3)  # each seat draws its chance of a random move from these


class Sample(NamedTuple):
    """Sampled positions, and the games that they came from."""

    positions: GameArray
    rows: Array  # the game that each position comes from
    actions: Array  # (games, moves): all that were played, and then zeros
    decisions: int  # in all the games, with more than one legal move


def sample_positions(
    rules: Rules, seeds: Array, share: float, generator: np.random.Generator
) -> Sample:
    """Play a game from each seed, and keep each of its decisions with probability `share`."""
    games, policies = GameArray.dealt([rules], seeds), [load(name) for name in _PLAYERS]
    seats = len(games), games.seats
    players = generator.choice(len(policies), seats, p=list(_PLAYERS.values()))
    random_move_rates = generator.choice(_RANDOM_MOVE_RATES, seats)
    positions, sources, played = [], [], []
    decisions = 0
    while games.running.any():
        rows = np.flatnonzero(games.running)
        masks, movers = games.action_masks()[rows], (rows, games.movers[rows])
        deciding = rows[masks.sum(axis=1) > 1]
        decisions += len(deciding)
        sources.append(deciding[generator.random(len(deciding)) < share])
        positions.append(games.take(sources[-1]))
        actions = (generator.random(masks.shape) + masks).argmax(axis=1)
        follows_policy = generator.random(len(rows)) >= random_move_rates[movers]
        for number, policy in enumerate(policies):
            is_its_move = follows_policy & (players[movers] == number)
            if is_its_move.any():
                actions[is_its_move] = policy._act_in_games(games, rows[is_its_move])
        played.append(np.zeros(len(games), np.uint8))
        played[-1][rows] = actions
        games.step(rows, actions)
    return Sample(
        GameArray.joined(positions), np.concatenate(sources), np.transpose(played), decisions
    )
