"""An agent that adapts to habits: `python examples/adaptive_agent.py [STEPS] [HABIT...]`.

It trains a specialist for each habit from the champion's weights. In play it counts how often
each member of the training population would have moved otherwise than its opponent did, and lets
the specialist for the nearest member play.
"""

import sys

import numpy as np

import ripple_agents
from ripple_env import BatchGame


class Adapts:
    encoding = "features"
    opponent_moves = True

    def __init__(self, members, responses):
        self.members, self.responses = members, responses

    def initial_state(self, games):
        return np.zeros((games, len(self.members)))

    def act_batch(self, observations, misses):
        games, places = observations["opponent_moves"][..., 0].nonzero()
        if len(games):
            moves = observations["opponent_moves"][games, places]
            seen = BatchGame.from_observations(moves[:, 2:], encoding="features").observe()
            differ = [member.act_batch(seen) != moves[:, 1] for member in self.members]
            np.add.at(misses, games, np.transpose(differ))
        nearest, actions = misses.argmin(axis=1), np.zeros(len(misses), int)
        for number in np.unique(nearest):
            theirs = {key: array[nearest == number] for key, array in observations.items()}
            actions[nearest == number] = self.responses[number].act_batch(theirs)
        return actions, misses


def train(steps, habits):
    population = ripple_agents.load("habits-v0").members.values()
    members = [member for member in population if not member.habits]  # first, so it wins ties
    responses = [ripple_agents.load("champion-v2")]
    for habit in habits:
        member = next(each for each in population if list(each.habits) == [habit])
        model = ripple_agents.RipplePPO(
            init="champion-v2", opponent=member, rounds=10, win_weight=0, learning_rate=1e-3, seed=0
        )
        members.append(member)
        responses.append(ripple_agents.from_sb3(model.learn(steps), frozen=True))
    return Adapts(members, responses)


if __name__ == "__main__":
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    agent = train(steps, sys.argv[2:] or ["proud", "lingering", "magpie"])
    games = min(1000, 2 + steps // 1000 * 2)
    # Tune against the training population. Keep suite="habits-v0" for the final figures.
    print(ripple_agents.evaluate(agent, "champion-v2", against="habits-v0", rounds=10, games=games))
