"""How fast `train.py` steps and learns: beside MaskablePPO, another checkout, and its own limit."""

import functools
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import ripple_agents
from ripple_agents.arena.match import corrected_margin, quick_pairing
from ripple_agents.networks.slots.layers import layer_shapes
from ripple_agents.storage.archive import read_archive
from ripple_env import Rules
from ripple_env.core.cards import COLUMNS, SLOTS

from .startup import ROOT, command, folder_for
from .timing import Work, median_and_range, one_core, race, table

SKILL_MINUTES = 0.5
LONG_RUN = {"games": 1024, "rollout": 16_384, "batch_size": 1024, "epochs": 1}
# Fixed sizes, so that any two checkouts do the same work. Each has the steps of a timed run.
FIXED_SIZES = (
    ({"games": 48, "rollout": 512, "batch_size": 128, "epochs": 3}, 50_000),
    ({"games": 256, "rollout": 4096, "batch_size": 512, "epochs": 2}, 200_000),
    (LONG_RUN, 390_000),
)
RUN_LENGTHS, SEEDS = (100_000, 2_000_000), range(51, 56)  # no default was tuned on these seeds
TEST_GAMES, TEST_SEED = 20_000, 101
_MORE_STEPS = (1.0, 1.25, 1.6, 2.0)  # the shares of the other checkout's steps that ours may try
# How many times a layer runs for one position with two seats, if that is more than once.
_RUNS_PER_POSITION = {"slot": SLOTS} | dict.fromkeys(
    ("column", "neighbours", "their_column", "column_question"), COLUMNS
)
_MATRIX_SIDE = 512
_SIZES_HEADING = "games / rollout / batch / epochs"


class Run(NamedTuple):
    """A finished run of the training command."""

    steps: int
    training_seconds: float
    command_seconds: float
    output: str
    policy: Any

    @property
    def rate(self) -> float:
        return self.steps / self.training_seconds


def speed(quick: bool) -> str:
    """Race the trainer, with three networks, against MaskablePPO's defaults."""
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

    def defaults() -> int:
        stock.learn(stock.n_steps, reset_num_timesteps=False)
        return stock.n_steps

    contenders = {
        name: functools.partial(_update, RipplePPO(steps=10**9, **sizes | flags))
        for name, flags in networks.items()
    }
    with one_core(), threadpool_limits(1):
        rates = race({**contenders, "defaults": defaults}, *((0, 1) if quick else (2, 5)))
    theirs, rows = rates.pop("defaults"), []
    for name, own_rates in rates.items():
        ratios = [a / b for a, b in zip(own_rates, theirs, strict=True)]
        rows.append(
            [
                name,
                median_and_range(own_rates, ",.0f"),
                median_and_range(theirs, ",.0f"),
                median_and_range(ratios, ".1f"),
            ]
        )
    return table(("ours", "steps/s", "MaskablePPO's defaults, steps/s", "ratio"), rows)


def share_of_limit(quick: bool) -> str:
    """Compare the trainer's speed with the limit that its matrix products alone would set."""
    from threadpoolctl import threadpool_limits

    matrix = np.random.default_rng(0).random((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)

    def multiply() -> int:
        matrix @ matrix
        return 2 * _MATRIX_SIDE**3

    rows = []
    for sizes, _ in FIXED_SIZES[:1] if quick else FIXED_SIZES:
        model = ripple_agents.RipplePPO(steps=10**9, **sizes)
        contenders: dict[str, Work] = {
            "steps": functools.partial(_update, model),
            "operations": multiply,
        }
        with one_core(), threadpool_limits(1):
            rates = race(contenders, *((0, 1) if quick else (1, 7)))
        needed = operations_per_step(model.settings.width, sizes["epochs"])
        shares = [steps * needed / peak for steps, peak in zip(*rates.values(), strict=True)]
        peaks = [peak / 1e9 for peak in rates["operations"]]
        figures = (
            median_and_range(rates["steps"], ",.0f"),
            median_and_range(peaks, ".0f"),
            median_and_range(shares, ".0%"),
        )
        rows.append([_describe(sizes), f"{needed / 1e6:.2f}", *figures])
    heading = _SIZES_HEADING, "MFLOP a step", "steps/s", "NumPy's GFLOP/s", "share of the limit"
    return table(heading, rows)


def operations_per_step(width: int, epochs: int) -> int:
    """Count the floating-point operations that one step of training needs.

    That is a forward pass to play, and in each epoch another and a backward pass, which costs two.
    """
    forward_pass = sum(
        2 * units * inputs * _RUNS_PER_POSITION.get(name, 1)
        for name, (units, inputs) in layer_shapes(width, version=0).items()
    )
    return forward_pass * (1 + 3 * epochs)


def beside(checkout: Path) -> str:
    """Time whole runs of this checkout and another, with the same sizes, in turns on one core."""
    rows = []
    with one_core():
        _fill_caches(checkout)
        for sizes, steps in FIXED_SIZES:
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in sizes.items()]
            laps = [
                [
                    _train(f"--steps={steps}", *flags, checkout=side).rate
                    for side in (ROOT, checkout)
                ]
                for _ in range(5)
            ]
            ours, theirs = zip(*laps, strict=True)
            ratios = [mine / other for mine, other in laps]
            figures = (
                median_and_range(ours, ",.0f"),
                median_and_range(theirs, ",.0f"),
                median_and_range(ratios, ".2f"),
            )
            rows.append([_describe(sizes), *figures])
    return table((_SIZES_HEADING, "steps/s", "the other checkout", "ratio"), rows)


def time_to_strength(checkout: Path) -> str:
    """Time the default settings on one core, until they reach the other checkout's margin.

    The checkouts take turns, seed by seed. Ours has the same steps, and more if it falls short.
    """
    rows = []
    with one_core():
        _fill_caches(checkout)
        for steps in RUN_LENGTHS:
            ours, theirs = [], []
            for seed in SEEDS:
                ours.append(_train(f"--steps={steps}", f"--seed={seed}"))
                theirs.append(_train(f"--steps={steps}", f"--seed={seed}", checkout=checkout))
            wanted = list(map(_margin, theirs))
            rows.append(_strength_row("the other checkout", steps, wanted, theirs, theirs))
            for share in _MORE_STEPS:
                length = round(share * steps)
                if length != steps:
                    ours = [_train(f"--steps={length}", f"--seed={seed}") for seed in SEEDS]
                margins = list(map(_margin, ours))
                rows.append(_strength_row("ours", length, margins, ours, theirs))
                if statistics.median(margins) >= statistics.median(wanted):
                    break
    heading = "trainer", "steps", "against `champion-v0`", "training (s)", "ratio"
    return table((*heading, "whole command (s)", "ratio"), rows)


def _strength_row(
    name: str, steps: int, margins: list[float], runs: list[Run], others: list[Run]
) -> list[str]:
    """Format the margins and times of some runs, with their ratios to those of `others`."""
    row = [name, f"{steps:,}", median_and_range(margins, "+.2f")]
    for clock in ("training_seconds", "command_seconds"):
        ours, theirs = ([getattr(run, clock) for run in side] for side in (runs, others))
        ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
        row += [
            median_and_range(ours, ".1f"),
            "" if runs is others else median_and_range(ratios, ".2f"),
        ]
    return row


def _margin(run: Run) -> float:
    """Return a run's luck-corrected margin against `champion-v0`, on the test deals."""
    pairing = quick_pairing(run.policy, "champion-v0", Rules(rounds=1), TEST_GAMES, TEST_SEED)
    return float(corrected_margin(pairing)[0])


def time_to_skill(quick: bool) -> str:
    """Train for a fixed time with one worker and with two, and report speed and strength."""
    length = ["--steps=2000", "--rollout=2000"] if quick else [f"--minutes={SKILL_MINUTES}"]
    seeds, counts = ([0], [1]) if quick else ([0, 1, 2], [1, 2])
    runs = [
        [_train(*length, f"--seed={seed}", f"--workers={workers}") for workers in counts]
        for seed in seeds
    ]
    rows = []
    for index, workers in enumerate(counts):
        rates = [seed_runs[index].rate for seed_runs in runs]
        outputs = [seed_runs[index].output for seed_runs in runs]
        margins = [float(re.findall(r"margin (\S+) ", output)[-1]) for output in outputs]
        shares = re.findall(r"Time: (.*)", outputs[-1])
        ratios = [rate / seed_runs[0].rate for rate, seed_runs in zip(rates, runs, strict=True)]
        figures = (
            median_and_range(rates, ",.0f"),
            median_and_range(ratios, ".2f"),
            median_and_range(margins, "+.1f"),
        )
        rows.append([str(workers), *figures, shares[-1]])
    heading = (
        "workers",
        "steps/s",
        "ratio",
        "against the champion",
        "where the last run's time went",
    )
    return table(heading, rows)


def _describe(sizes: dict[str, int]) -> str:
    return " / ".join(f"{size:,}" for size in sizes.values())


def _update(model: Any) -> int:
    """Play one rollout and learn from it. Return its steps."""
    before = model.num_timesteps
    return int(model.learn(1, reset_num_timesteps=False).num_timesteps - before)


def _fill_caches(checkout: Path) -> None:
    """Make a short run in both checkouts, so that their kernels are compiled."""
    for side in (ROOT, checkout):
        _train("--steps=5000", checkout=side)


def _train(*flags: str, checkout: Path = ROOT) -> Run:
    """Run a checkout's training command in a new folder, and return its results."""
    with folder_for(checkout) as folder:
        words, start = [sys.executable, *command("train", "--out run"), *flags], time.perf_counter()
        output = subprocess.run(
            words, cwd=folder, capture_output=True, text=True, check=True
        ).stdout
        seconds = time.perf_counter() - start
        meta = read_archive(Path(folder, "run", "checkpoint.npz"), "checkpoint").meta
        policy = ripple_agents.load(Path(folder, "run"))
    return Run(meta["steps"], meta["seconds"], seconds, output, policy)
