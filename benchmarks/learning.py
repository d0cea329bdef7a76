"""How fast `train.py` steps beside MaskablePPO's defaults, and how soon it has skill."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium

from .timing import one_core, race, spread, table

SKILL_MINUTES = 0.6


def speed(quick: bool) -> str:
    import torch
    from sb3_contrib import MaskablePPO
    from threadpoolctl import threadpool_limits

    from ripple_agents.training.learner import Learner
    from ripple_agents.training.settings import Settings

    torch.set_num_threads(1)
    learner = Learner(Settings(games=64, rollout=256) if quick else Settings())
    env = gymnasium.make("Ripple-v0")
    stock = MaskablePPO("MultiInputPolicy", env, n_steps=64 if quick else 2048, device="cpu")

    def ours() -> int:
        before = learner.num_timesteps
        learner.iterate(progress=0)
        return int(learner.num_timesteps - before)

    def defaults() -> int:
        stock.learn(stock.n_steps, reset_num_timesteps=False)
        return stock.n_steps

    with one_core(), threadpool_limits(1):
        rates = race({"ours": ours, "defaults": defaults}, *((0, 1) if quick else (2, 5)))
    ratios = [a / b for a, b in zip(*rates.values(), strict=True)]
    row = [*(spread(each, ",.0f") for each in rates.values()), spread(ratios, ".1f")]
    return table(("`train.py`, steps/s", "MaskablePPO's defaults, steps/s", "ratio"), [row])


def time_to_skill(quick: bool) -> str:
    rows = []
    for seed in range(1 if quick else 3):
        with tempfile.TemporaryDirectory() as folder:
            length = (
                ["--steps", "2000", "--rollout", "2000"]
                if quick
                else ["--minutes", str(SKILL_MINUTES)]
            )
            command = [sys.executable, str(Path(__file__).parents[1] / "train.py"), *length]
            start = time.perf_counter()
            output = subprocess.run(
                [*command, "--seed", str(seed), "--out", folder],
                capture_output=True,
                text=True,
                check=True,
            ).stdout
        found = re.search(r"steps in (.*?)\.\nTime: (.*)\n.*margin (.*?) points", output)
        assert found, output
        rows.append(
            [str(seed), found[1], f"{time.perf_counter() - start:.0f} s", found[3], found[2]]
        )
    return table(
        ("seed", "training", "whole command", "margin over `greedy`", "where the time went"), rows
    )
