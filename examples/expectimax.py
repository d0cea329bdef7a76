"""A batched expectimax over the champion's critic, for two. Usage: expectimax.py [GAMES]"""

import sys

import numpy as np

import ripple_agents
from ripple_env import BatchGame, View

POINTS_PER_REWARD = 50
TRUST = 0.3  # points for a unit of the champion's log-probability, since its critic errs a little


class Expectimax:
    """Where the champion is in doubt, it follows each likely move for a few more."""

    def __init__(self, depth: int = 2) -> None:
        self.depth = depth
        self.champion = ripple_agents.load("champion")

    def act(self, view: View) -> int:
        root = BatchGame.from_views([view], seed=0, autoreset=False)
        liking = self.champion.assess(root.observe()).probabilities[0]
        moves = np.flatnonzero(liking > 0.05)
        # On the last turn every leaf would be scored on one guess at the face-down cards.
        if len(moves) == 1 or view.closer is not None:
            return int(liking.argmax())
        values = self.expect(root.take([0] * len(moves)), moves, view.seat, self.depth)
        return int(moves[(values + TRUST * np.log(liking[moves])).argmax()])

    def expect(self, batch: BatchGame, actions: np.ndarray, seat: int, depth: int) -> np.ndarray:
        """The seat's margin after each game's action, over every card that could come."""
        odds = batch.chances(actions)
        shows_no_card = ~odds.any(axis=1)
        odds[shows_no_card, 0] = 1
        parents, ranks = odds.nonzero()
        children = batch.take(parents)
        result = children.step(actions[parents], cards=np.where(shows_no_card[parents], -1, ranks))

        guess = self.champion.assess(children.observe())
        values = np.where(children.current_player == seat, guess.margin, -guess.margin)
        values[result.round_over] = result.rewards[result.round_over, seat] * POINTS_PER_REWARD
        if depth > 1:
            going_on = np.flatnonzero(~result.round_over)
            replies = guess.probabilities[going_on].argmax(axis=1)
            values[going_on] = self.expect(children.take(going_on), replies, seat, depth - 1)
        return np.bincount(parents, odds[parents, ranks] * values, len(batch))


if __name__ == "__main__":
    games = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print(ripple_agents.evaluate(Expectimax(), "champion", games=games, rounds=1, analyse=True))
