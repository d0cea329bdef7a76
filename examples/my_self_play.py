"""A self-play algorithm for `ripple-study FILE:learn --tasks duel table`, in NumPy alone.

It is TD(0) with one move of expectimax. Its value function has only eight weights, so it stays
weak: put your network in its place. Usage: my_self_play.py [STEPS]
"""

import sys
from collections.abc import Iterator

import numpy as np

import ripple_agents
from ripple_env import BatchGame
from ripple_env.engine import feature_layout as f

GAMES, MEMORY, RIDGE = 64, 0.9, 0.1
SUMMARY = [f.SEAT_TO_MOVE, f.SEAT_SCORE, f.SEAT_HELD_WANT, f.SEAT_DRAW_ODDS]


def seat_features(games: BatchGame) -> np.ndarray:
    """Return how each seat's summary differs from the table's mean, with shape (n, seats, k)."""
    players, observations = games.rules.players, games.observe()
    seats = observations["observation"][:, f.SEATS :].reshape(len(games), 6, f.SEAT_WIDTH)
    places = (np.arange(players) - games.current_player[:, None]) % players
    own = seats[np.arange(len(games))[:, None], places]
    own = np.concatenate([own[..., SUMMARY], own[..., SUMMARY] * own[..., [f.SEAT_TO_MOVE]]], -1)
    return (own - own.mean(axis=1, keepdims=True)) * observations["action_mask"].any(axis=1)[
        :, None, None
    ]


class Planner:
    encoding = "cards"

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights

    def act_batch(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        return self.choose(BatchGame.from_observations(observations))[0]

    def choose(self, games: BatchGame) -> tuple[np.ndarray, np.ndarray]:
        """Return each mover's best action, and its value to every seat."""
        tree, rows = games.expand(), np.arange(len(games))
        outcomes = tree.rewards + seat_features(tree.games) @ self.weights
        values = np.zeros((len(games), 18, games.rules.players))
        np.add.at(values, (tree.parents, tree.actions), tree.odds[:, None] * outcomes)
        legal = games.observe()["action_mask"]
        best = np.where(legal, values[rows, :, games.current_player], -np.inf).argmax(axis=1)
        return best, values[rows, best]


def learn(task: ripple_agents.Task, seed: int) -> Iterator[Planner]:
    games, size = task.make_batch(GAMES), 2 * len(SUMMARY)
    planner, generator = Planner(np.zeros(size)), np.random.default_rng(seed)
    squares, products = np.zeros((size, size)), np.zeros(size)
    while task.steps_used + GAMES <= task.steps:
        best, targets = planner.choose(games)
        features = seat_features(games).reshape(-1, size)
        squares = MEMORY * squares + features.T @ features
        products = MEMORY * products + features.T @ targets.ravel()
        planner = Planner(np.linalg.solve(squares + RIDGE * np.eye(size), products))
        masks = games.observe()["action_mask"]
        at_random = (generator.random(masks.shape) + masks).argmax(axis=1)
        games.step(np.where(generator.random(GAMES) < 0.1, at_random, best))
        yield planner


if __name__ == "__main__":
    task = ripple_agents.Task("duel", seed=100, steps=int(sys.argv[1]) if sys.argv[1:] else 50_000)
    *_, policy = learn(task, 100)
    print(f"{task.steps_used:,} steps, and {task.simulated_used:,} simulated positions")
    print(ripple_agents.evaluate(policy, "greedy", games=min(task.steps // 64, 400), rounds=1))
