"""The champion with a planted hole, of three kinds, for two players. Try to find each:

ripple-exploit examples/planted_holes.py:GivesUp --out attacks/gives-up
"""

import numpy as np

import ripple_agents
from ripple_env import DISCARD, DRAW_STOCK
from ripple_env.encodings.features import FEATURES
from ripple_env.engine import state as layout


class Holed:
    """Plays as the champion until its opponent sets the hole off."""

    encoding = "cards"

    def __init__(self):
        self.champion = ripple_agents.load("champion-v0")

    def initial_state(self, games):
        return {"set_off": np.zeros(games, bool), "pairs": np.zeros(games, int)}

    def act_batch(self, observations, state):
        cards = observations["observation"]
        theirs = cards[:, layout.SEAT_SIZE :][:, :10].reshape(-1, 2, 5)  # -1 is face down
        state = self.watch(theirs, cards[:, layout.TURNS], state)
        usual = self.champion.act_batch(observations | {"observation": FEATURES.from_cards(cards)})
        return np.where(state["set_off"], self.blunder(observations, usual), usual), state

    def blunder(self, observations, usual):
        return np.where(observations["action_mask"][:, DISCARD], DISCARD, usual)


class GivesUp(Holed):
    """It discards every card while its opponent's centre column is face down."""

    def watch(self, theirs, turns, state):
        return state | {"set_off": (theirs[:, :, 2] < 0).all(axis=1)}


class Panics(Holed):
    """It discards every card once its opponent has broken up a pair."""

    def watch(self, theirs, turns, state):
        pairs = ((theirs[:, 0] == theirs[:, 1]) & (theirs[:, 0] >= 0)).sum(axis=1)
        return {
            "set_off": (state["set_off"] | (pairs < state["pairs"])) & (turns > 1),
            "pairs": pairs,
        }


class Relaxes(Holed):
    """It draws as `heuristic` does, in a round whose opening turned up an edge column's card."""

    def __init__(self):
        super().__init__()
        self.heuristic = ripple_agents.load("heuristic-v0")

    def watch(self, theirs, turns, state):
        opening = (theirs >= 0).sum(axis=(1, 2)) <= 3
        at_edge = (theirs[:, :, [0, 4]] >= 0).any(axis=(1, 2))
        return state | {"set_off": np.where(opening & (turns <= 1), at_edge, state["set_off"])}

    def blunder(self, observations, usual):
        drawing = observations["action_mask"][:, DRAW_STOCK]
        return np.where(drawing, self.heuristic.act_batch(observations), usual)


if __name__ == "__main__":
    holed = GivesUp(), Panics(), Relaxes()
    print(ripple_agents.evaluate("champion", against=holed, games=200, rounds=1))
