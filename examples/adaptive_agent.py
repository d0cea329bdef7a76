"""The recipe of `adaptive-v1`: `python examples/adaptive_agent.py [STEPS] [FOLDER] [--trust]`.

A small network learns to add points to the champion's preferences, from how its opponent's moves
have differed from the champion's. It meets a new generated opponent in every match. With a FOLDER,
the script saves a checkpoint there as it goes, resumes from it, and ends by writing weights.npz.
A checkpoint is an SB3 zip, which can run code as it loads, so resuming needs --trust.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnvWrapper
from torch import nn

import ripple_agents
from ripple_agents import AdaptivePolicy, RipplePPO
from ripple_env.engine.feature_layout import ROUNDS_LEFT
from ripple_env.sb3 import make_vec_env

POPULATION = "random-habits-v0"
POINTS_PER_REWARD = 50
TEMPERATURE = 0.4  # in points; the champion's own is too low to explore
STEPS_PER_CHECKPOINT = 2_000_000


class AdaptationWrapper(VecEnvWrapper):
    """Gives the network its inputs, and makes each round an episode. Memory lasts for the match.

    The rewards are shaped by the champion's critic, so the learner's critic has only to learn how
    this opponent changes the champion's estimate.
    """

    def __init__(self, venv):
        self.venv, self.champion = venv, ripple_agents.load("champion-v2")
        inputs = self.reset()
        boxes = {key: spaces.Box(-np.inf, np.inf, array.shape[1:]) for key, array in inputs.items()}
        super().__init__(venv, spaces.Dict(boxes))

    def reset(self):
        self.memory = AdaptivePolicy.initial_state(self.venv.num_envs)
        return self.observe(self.venv.reset())

    def step_wait(self):
        observations, rewards, match_over, infos = self.venv.step_wait()
        self.memory[match_over] = 0
        last_values, last_rounds = self.values, self.rounds
        inputs = self.observe(observations)
        round_over = self.rounds != last_rounds
        rewards = rewards + np.where(round_over, 0, self.values) - last_values
        return inputs, rewards.astype(np.float32), round_over, infos

    def observe(self, observations):
        self.values = self.champion.assess(observations).margin / POINTS_PER_REWARD
        self.rounds = observations["observation"][:, ROUNDS_LEFT].copy()
        inputs, self.memory = AdaptivePolicy.network_inputs(observations, self.memory)
        return inputs


class Network(nn.Module):
    """`AdaptivePolicy` plays this network's state dict in NumPy."""

    def __init__(self, context=169, move=40, width=128, embedding=32):
        super().__init__()
        self.first, self.second = nn.Linear(context, width), nn.Linear(width, width)
        self.direct = nn.Linear(width, move)  # a weight for each number that describes a move
        self.embedding, self.query = nn.Linear(move, embedding), nn.Linear(width, embedding)
        for parameter in [*self.direct.parameters(), *self.query.parameters()]:
            nn.init.zeros_(parameter)  # so that it starts as the champion

    def forward(self, inputs):
        hidden = self.second(self.first(inputs["context"]).relu()).relu()
        moves = inputs["moves"]
        points = (moves * self.direct(hidden)[:, None]).sum(dim=2)
        points = points + (self.embedding(moves).relu() * self.query(hidden)[:, None]).sum(dim=2)
        return (inputs["preferences"] + inputs["gate"] * points) / TEMPERATURE, hidden


def train(steps, folder=None):
    """Return the trained network's weights."""
    games = min(1024, max(4, steps // 4096))
    options = {"rounds": 10, "luck": True, "opponent_moves": True, "flat": False}
    envs = AdaptationWrapper(make_vec_env(games, opponent=POPULATION, **options))
    if folder and (folder / "checkpoint.zip").exists():
        model = RipplePPO.load(folder / "checkpoint.zip", envs, seed=0, steps=steps)
    else:
        model = RipplePPO(
            envs,
            network=Network,
            steps=steps,
            seed=0,
            rollout=32 * games,
            batch_size=4 * games,
            epochs=1,
            learning_rate=1.5e-3,
            gae_lambda=0.85,
            entropy=0.06,
            barrier=0.1,
            value_weight=20,
        )
    while model.num_timesteps < steps:
        more = min(STEPS_PER_CHECKPOINT, steps - model.num_timesteps)
        model.learn(more, reset_num_timesteps=False)
        print(f"{model.num_timesteps:,} of {steps:,} steps", flush=True)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            model.save(folder / "draft.zip")
            (folder / "draft.zip").replace(folder / "checkpoint.zip")
    return {name: tensor.numpy() for name, tensor in model.network.state_dict().items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int, nargs="?", default=2_000_000)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--trust", action="store_true", help="resume from the folder's checkpoint")
    arguments = parser.parse_args()
    steps, folder = arguments.steps, arguments.folder
    if folder and any(folder.glob("*")):
        if not (folder / "checkpoint.zip").exists():
            sys.exit(f"{folder} holds other files, and no checkpoint: choose another folder")
        if not arguments.trust:
            sys.exit(f"{folder} holds a checkpoint, which can run code: pass --trust to resume")
    weights = train(steps, folder)
    if folder:
        np.savez(folder / "weights.npz", **weights)
    # Tune against the training population, and keep the suites for the final figures.
    results = ripple_agents.evaluate(
        AdaptivePolicy(weights),
        against=[POPULATION, "heuristic"],
        baseline="champion-v2",
        rounds=10,
        games=min(1000, 4 + steps // 8000 * 2),
    )
    print(results)
