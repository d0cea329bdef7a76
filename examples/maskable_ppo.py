"""Stock MaskablePPO against greedy, and then a benchmark of it. Usage: maskable_ppo.py [STEPS]"""

import sys

import torch
from sb3_contrib import MaskablePPO

import ripple_agents
from ripple_env.sb3 import make_vec_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 3_000_000
torch.set_num_threads(1)

# SB3's defaults spend most of their time on tiny updates. These settings suit a cheap environment.
model = MaskablePPO(
    "MultiInputPolicy",
    make_vec_env(512, rounds=1),
    n_steps=32,
    batch_size=1024,
    n_epochs=2,
    gamma=1,
    gae_lambda=0.85,
    ent_coef=0.01,
    learning_rate=lambda remaining: 2e-3 * max(remaining, 0),
    seed=0,
    device="cpu",
)
model.learn(steps)

print(ripple_agents.evaluate(ripple_agents.from_sb3(model), "greedy", games=10_000, rounds=1))
