"""A batched expectimax over the champion's critic, for two. Usage: expectimax.py [GAMES]"""

import sys

import numpy as np

import ripple_agents
from ripple_env import BatchGame

POINTS_PER_REWARD = 50
TRUST = 0.3  # points for a unit of the champion's log-probability, since its critic errs a little


class Expectimax:
    """It follows each of the champion's likely moves for a few more, in all its games at once."""

    encoding = "cards"

    def __init__(self, depth: int = 2) -> None:
        self.depth = depth
        self.champion = ripple_agents.load("champion-v0")

    def act_batch(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        games = BatchGame.from_observations(observations)
        probabilities = self.champion.assess(games.observe()).probabilities
        likely = probabilities > 0.05
        in_doubt = likely & (likely.sum(axis=1, keepdims=True) > 1)
        values = self.expect(games, in_doubt, games.current_player, self.depth)
        return np.where(likely, values + TRUST * np.log(probabilities.clip(1e-9)), -np.inf).argmax(
            axis=1
        )

    def expect(
        self, games: BatchGame, moves: np.ndarray, seats: np.ndarray, depth: int
    ) -> np.ndarray:
        """Return each seat's expected margin after each move in a mask: (games, 18)."""
        tree = games.expand(moves)
        seats, rows = seats[tree.parents], np.arange(len(tree.games))
        assessment = self.champion.assess(tree.games.observe())
        if depth > 1:
            replies = assessment.probabilities.argmax(axis=1)[:, None] == np.arange(18)
            replies[tree.round_over] = False
            later = self.expect(tree.games, replies, seats, depth - 1).sum(axis=1)
        else:
            later = np.where(
                tree.games.current_player == seats, assessment.margin, -assessment.margin
            )
        outcomes = np.where(tree.round_over, tree.rewards[rows, seats] * POINTS_PER_REWARD, later)
        values = np.zeros(moves.shape)
        np.add.at(values, (tree.parents, tree.actions), tree.odds * outcomes)
        return values


if __name__ == "__main__":
    games = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print(ripple_agents.evaluate(Expectimax(), "champion-v0", games=games, rounds=1, analyse=True))
