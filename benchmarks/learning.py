"""How fast `train.py` steps beside MaskablePPO's defaults, and what a second worker adds."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import gymnasium

from ripple_agents.storage.archive import read_archive

from .startup import ROOT, command, folder_for
from .timing import one_core, race, spread, table

SKILL_MINUTES = 0.5
LONG_RUN = {"games": 1024, "rollout": 16_384, "batch_size": 1024, "epochs": 1}


def speed(quick: bool) -> str:
    import torch
    from sb3_contrib import MaskablePPO
    from threadpoolctl import threadpool_limits

    from ripple_agents import RipplePPO

    torch.set_num_threads(1)
    sizes = {"games": 64, "rollout": 256} if quick else LONG_RUN
    networks = {
        "`train.py`": {},
        "`--encoding onehot`": {"encoding": "onehot"},
        "`--network`, a two-layer MLP": {"network": f"{ROOT}/examples/mlp_network.py:Net"},
    }
    env = gymnasium.make("Ripple-v0")
    stock = MaskablePPO("MultiInputPolicy", env, n_steps=64 if quick else 2048, device="cpu")

    def ours(model: RipplePPO) -> int:
        before = model.num_timesteps
        return int(model.learn(1, reset_num_timesteps=False).num_timesteps - before)

    def defaults() -> int:
        stock.learn(stock.n_steps, reset_num_timesteps=False)
        return stock.n_steps

    contenders = {
        name: functools.partial(ours, RipplePPO(steps=10**9, **sizes | flags))
        for name, flags in networks.items()
    }
    with one_core(), threadpool_limits(1):
        rates = race({**contenders, "defaults": defaults}, *((0, 1) if quick else (2, 5)))
    theirs, rows = rates.pop("defaults"), []
    for name, each in rates.items():
        ratios = [a / b for a, b in zip(each, theirs, strict=True)]
        rows.append([name, spread(each, ",.0f"), spread(theirs, ",.0f"), spread(ratios, ".1f")])
    return table(("ours", "steps/s", "MaskablePPO's defaults, steps/s", "ratio"), rows)


def beside(checkout: Path) -> str:
    """Whole runs of the command, with the same sizes, taking turns on one core."""
    sizes = [f"--{name.replace('_', '-')}={value}" for name, value in LONG_RUN.items()]
    with one_core():
        laps = [
            [_train("--steps=390000", *sizes, checkout=side)[0] for side in (ROOT, checkout)]
            for _ in range(5)
        ]
    ours, theirs = zip(*laps, strict=True)
    ratios = [mine / other for mine, other in laps]
    row = ["`train.py`", spread(ours, ",.0f"), spread(theirs, ",.0f"), spread(ratios, ".2f")]
    return table(("ours", "steps/s", "the other checkout", "ratio"), [row])


def time_to_skill(quick: bool) -> str:
    length = ["--steps=2000", "--rollout=2000"] if quick else [f"--minutes={SKILL_MINUTES}"]
    seeds, counts = ([0], [1]) if quick else ([0, 1, 2], [1, 2])
    runs = [
        [_train(*length, f"--seed={seed}", f"--workers={workers}") for workers in counts]
        for seed in seeds
    ]
    rows = []
    for index, workers in enumerate(counts):
        rates, outputs = zip(*(each[index] for each in runs), strict=True)
        margins = [float(re.findall(r"margin (\S+) ", output)[-1]) for output in outputs]
        shares = re.findall(r"Time: (.*)", outputs[-1])
        ratios = [rate / each[0][0] for rate, each in zip(rates, runs, strict=True)]
        figures = spread(rates, ",.0f"), spread(ratios, ".2f"), spread(margins, "+.1f")
        rows.append([str(workers), *figures, shares[-1]])
    heading = (
        "workers",
        "steps/s",
        "ratio",
        "against the champion",
        "where the last run's time went",
    )
    return table(heading, rows)


def _train(*flags: str, checkout: Path = ROOT) -> tuple[float, str]:
    """A run's steps a second, and what it printed."""
    with folder_for(checkout) as folder:
        words = [sys.executable, *command("train", "--out run"), *flags]
        output = subprocess.run(
            words, cwd=folder, capture_output=True, text=True, check=True
        ).stdout
        meta = read_archive(Path(folder, "run", "checkpoint.npz"), "checkpoint").meta
    return meta["steps"] / meta["seconds"], output
