"""Self-play with stock MaskablePPO, and a benchmark. Usage: sb3_self_play.py [STEPS] [SEED]"""

import sys

import torch
from sb3_contrib import MaskablePPO

import ripple_agents
from ripple_env.sb3 import make_vec_env

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000
seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
torch.set_num_threads(1)

league = ripple_agents.League()
model = MaskablePPO(
    "MlpPolicy",
    make_vec_env(1024, opponent=league, rounds=1, flat=True, luck=True),
    learning_rate=lambda remaining: 2e-3 * max(remaining, 0),
    n_steps=16, batch_size=1024, n_epochs=2, gamma=0.98, gae_lambda=0.8, ent_coef=0.01,
    seed=seed * 1024,  # game i starts from seed + i, so this keeps the runs' deals apart
)  # fmt: skip
model.learn(steps, callback=ripple_agents.SelfPlayCallback(league, every=500_000))

policy = ripple_agents.from_sb3(model)
print(ripple_agents.evaluate(policy, "heuristic", games=min(steps, 20_000), rounds=1, seed=101))
