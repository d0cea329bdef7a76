"""Reward shaping with an ordinary wrapper: RipplePPO(make_envs()).learn(50_000)"""

import gymnasium

from ripple_env.sb3 import make_vec_env


class PairBonus(gymnasium.RewardWrapper):
    """Each step pays a little for every pair in the learner's grid."""

    def reward(self, reward):
        top, bottom = self.unwrapped.game.view().grids[self.unwrapped.seat]
        pairs = (top == bottom) & (top >= 0)  # a face-down card is -1
        return reward + 0.002 * pairs.sum()


def make_envs():
    return make_vec_env(16, seed=0, rounds=1, wrapper_class=PairBonus)
