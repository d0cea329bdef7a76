"""Positions from mixed play: strong and weak policies, some of which slip."""

from typing import NamedTuple

import numpy as np

from ripple_env import Rules
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray

from ..policies.loading import load

_PLAYERS = {"champion-v2": 0.5, "heuristic-v0": 0.25, "greedy": 0.25}  # and their shares
_SLIP_ODDS = (0, 0, 0.05, 0.3)  # each seat draws its chance of a random move from these


class Sample(NamedTuple):
    positions: GameArray
    rows: Array  # the game that each position comes from
    actions: Array  # (games, moves): all that were played, and then zeros
    decisions: int  # in all the games, with more than one legal move


def sample(rules: Rules, seeds: Array, share: float, generator: np.random.Generator) -> Sample:
    """Play a game from each seed, and take each of its decisions with this probability."""
    games, policies = GameArray.dealt([rules], seeds), [load(name) for name in _PLAYERS]
    seats = len(games), games.seats
    players = generator.choice(len(policies), seats, p=list(_PLAYERS.values()))
    slip_odds = generator.choice(_SLIP_ODDS, seats)
    positions, sources, played, decisions, rows = [], [], [], 0, games.all_rows
    while len(rows := rows[games.running[rows]]):
        masks, movers = games.action_masks()[rows], (rows, games.movers[rows])
        deciding = rows[masks.sum(axis=1) > 1]
        decisions += len(deciding)
        sources.append(deciding[generator.random(len(deciding)) < share])
        positions.append(games.take(sources[-1]))
        actions = (generator.random(masks.shape) + masks).argmax(axis=1)
        is_careful = generator.random(len(rows)) >= slip_odds[movers]
        for number, policy in enumerate(policies):
            if (theirs := is_careful & (players[movers] == number)).any():
                actions[theirs] = policy._act_in_games(games, rows[theirs])
        played.append(np.zeros(len(games), np.uint8))
        played[-1][rows] = actions
        games.step(rows, actions)
    return Sample(
        GameArray.joined(positions), np.concatenate(sources), np.transpose(played), decisions
    )
