"""OpenSpiel's MCTS in one of our tournaments. Usage: openspiel_mcts.py [GAMES] [SIMULATIONS]"""

import sys

import numpy as np
import pyspiel
from open_spiel.python.algorithms import mcts

import ripple_agents
from ripple_env.openspiel import as_policy


class ByChampion(mcts.Evaluator):
    """The champion's opinion, where a random rollout would be slow and say little."""

    def __init__(self):
        self.champion = ripple_agents.load("champion")

    def assess(self, state):
        observation = state.view().observation()
        return self.champion.assess({key: array[None] for key, array in observation.items()})

    def evaluate(self, state):
        value = self.assess(state).margin[0] / 50  # in the units of the "margin" reward
        return [value, -value] if state.current_player() == 0 else [-value, value]

    def prior(self, state):
        if state.is_chance_node():
            return state.chance_outcomes()
        probabilities = self.assess(state).probabilities[0]
        return [(action, probabilities[action]) for action in state.legal_actions()]


games = int(sys.argv[1]) if len(sys.argv) > 1 else 40
simulations = int(sys.argv[2]) if len(sys.argv) > 2 else 30
bot = mcts.MCTSBot(
    pyspiel.load_game("python_ripple(reward=margin)"),
    uct_c=2,
    max_simulations=simulations,
    evaluator=ByChampion(),
    solve=False,
    random_state=np.random.RandomState(0),
    child_selection_fn=mcts.SearchNode.puct_value,
    dont_return_chance_node=True,
)
print(ripple_agents.evaluate(as_policy(bot), against="greedy", games=games, rounds=1))
