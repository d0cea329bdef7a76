"""Tune the heuristic's weights against `greedy`, by the cross-entropy method, and print them."""

import argparse

import numpy as np

from ripple_env import Rules
from ripple_env.core.seeds import consecutive_seeds, derive_seed
from ripple_env.game.array import GameArray
from ripple_env.policies.baselines import Greedy
from ripple_env.policies.seating import Seating

from ..policies.heuristic import Heuristic, Weights

START = Weights(0.3, 0.45, 0.45, 5, 0.3, 2, 3, 1, 0.3, 0)
SPREAD = Weights(0.12, 0.12, 0.12, 2, 0.2, 2, 3, 2, 0.3, 1)
TABLE_SIZES = (2, 2, 2, 4)
ELITE_SHARE = 0.25
SMOOTHING = 0.6


def mean_margin(weights: Weights, block_party: str, seed: int, rounds: int) -> float:
    """Return the heuristic's mean margin reward against `greedy`, with these weights."""
    rules = [Rules(players, rounds=1, block_party=block_party) for players in TABLE_SIZES]
    games = GameArray.dealt(rules, consecutive_seeds(seed, rounds))
    seats = games.all_rows // len(rules) % games.players
    seating = Seating(len(games), games.seats)
    rows, reward = games.all_rows, 0.0
    policies = [Heuristic(weights, weights), Greedy()]
    seating.start(games, rows, policies, np.arange(games.seats) != seats[:, None])
    rows = seating.waiting(games, rows)
    while len(rows):
        result = games.step(rows, seating.actions(games, rows))
        reward += result.rewards[np.arange(len(rows)), seats[rows]].sum()
        rows = seating.waiting(games, rows)
    return reward / rounds


def tune(block_party: str, generations: int, population: int, rounds: int, seed: int) -> Weights:
    """Run the cross-entropy method, and return the mean of its last distribution of weights."""
    generator = np.random.default_rng(derive_seed(seed, "tune", block_party))
    mean, spread = np.array(START), np.array(SPREAD)
    for generation in range(generations):
        deals = derive_seed(seed, "tune deals", generation)
        candidates = generator.normal(mean, spread, (population, len(mean)))
        margins = [
            mean_margin(Weights(*candidate), block_party, deals, rounds) for candidate in candidates
        ]
        elite = candidates[np.argsort(margins)[-max(2, int(population * ELITE_SHARE)) :]]
        mean += SMOOTHING * (elite.mean(axis=0) - mean)
        spread += SMOOTHING / 2 * (elite.std(axis=0) - spread)
    return Weights(*np.round(mean, 2).tolist())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--block-party", choices=("any", "same"), default="any")
    parser.add_argument("--generations", type=int, default=12)
    parser.add_argument("--population", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=2000, help="for each candidate")
    parser.add_argument("--seed", type=int, default=0)
    print(tune(**vars(parser.parse_args(arguments))))


if __name__ == "__main__":
    main()
