"""Tianshou: DQN against a random player. Needs `.[frameworks]`. Usage: tianshou_dqn.py [STEPS]"""

import sys

import numpy as np
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.algorithm_base import policy_within_training_step
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.multiagent.marl import MultiAgentOffPolicyAlgorithm
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.algorithm.random import MARLRandomDiscreteMaskedOffPolicyAlgorithm
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, PettingZooEnv
from tianshou.utils.net.common import Net

import ripple_agents
import ripple_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000


def make_env():
    return PettingZooEnv(ripple_env.env(rounds=1))


env = make_env()
network = Net(
    state_shape=env.observation_space["observation"].shape, action_shape=18, hidden_sizes=[64]
)
policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space, eps_training=0.2)
learner = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-3), gamma=1.0, target_update_freq=100)
rival = MARLRandomDiscreteMaskedOffPolicyAlgorithm(env.action_space)
players = MultiAgentOffPolicyAlgorithm(algorithms=[learner, rival], env=env)
collector = Collector(
    players, DummyVectorEnv([make_env] * 8), VectorReplayBuffer(20_000, 8), exploration_noise=True
)

collector.reset()
with policy_within_training_step(players.policy):
    for _ in range(steps // 80):
        collector.collect(n_step=80)
        players.update(collector.buffer, sample_size=128)


class Trained:
    encoding = "features"

    @torch.no_grad()
    def act_batch(self, observations):
        values = network(observations["observation"])[0].numpy()
        return np.where(observations["action_mask"], values, -np.inf).argmax(axis=1)


print(ripple_agents.evaluate(Trained(), "random", games=100, rounds=1))
