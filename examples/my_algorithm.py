"""An algorithm for a study: ripple-study examples/my_algorithm.py:learn --out studies/mine

It is a linear actor-critic in NumPy. Run this file for a small study from Python.
"""

import sys

import numpy as np

import ripple_agents

GAMES, RATE, GAMMA = 64, 0.02, 0.95


class Linear:
    def __init__(self, encoding, inputs):
        self.encoding, self.weights = encoding, np.zeros((inputs, 18), np.float32)

    def logits(self, observations):
        logits = observations["observation"].astype(np.float32) @ self.weights
        return np.where(observations["action_mask"], logits, -1e9)

    def act_batch(self, observations):
        return self.logits(observations).argmax(axis=1)


def learn(task, seed):
    envs, rng = task.make_vec(GAMES, autoreset_mode="SameStep"), np.random.default_rng(seed)
    observations, _ = envs.reset()
    inputs = observations["observation"].astype(np.float32)
    policy = Linear("onehot" if task.name == "raw" else "features", inputs.shape[1])
    critic = np.zeros(inputs.shape[1], np.float32)
    while task.steps_used + GAMES <= task.steps:
        logits = policy.logits(observations)
        actions = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        observations, rewards, terminated, *_ = envs.step(actions)
        last_inputs, inputs = inputs, observations["observation"].astype(np.float32)
        td_errors = rewards + GAMMA * ~terminated * (inputs @ critic) - last_inputs @ critic
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        direction = np.eye(18)[actions] - weights / weights.sum(axis=1, keepdims=True)
        critic += RATE * last_inputs.T @ td_errors / GAMES
        policy.weights += 50 * RATE * last_inputs.T @ (direction * td_errors[:, None]) / GAMES
        yield policy


if __name__ == "__main__":
    steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    # "redo" trains again on a rerun, since you may have edited this file.
    study = ripple_agents.run_study(
        learn, tasks=["round"], seeds=1, steps=steps, out="studies/linear", changed="redo"
    )
    print(study)
