"""How fast `train.py` steps and learns: beside MaskablePPO, another checkout, and its own limit."""

import functools
import re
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
NETWORKS: dict[str, dict[str, Any]] = {
    "`train.py`": {},
    "`--encoding onehot`": {"encoding": "onehot"},
    "`--network`, a two-layer MLP": {"network": f"{ROOT}/examples/mlp_network.py:Net"},
}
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
    env = gymnasium.make("Ripple-v0")
    stock = MaskablePPO("MultiInputPolicy", env, n_steps=64 if quick else 2048, device="cpu")

    def defaults() -> int:
        stock.learn(stock.n_steps, reset_num_timesteps=False)
        return stock.n_steps

    contenders = {
        name: functools.partial(_update, RipplePPO(steps=10**9, **sizes | flags))
        for name, flags in NETWORKS.items()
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
        for side in (ROOT, checkout):
            _train("--steps=5000", checkout=side)  # so that the kernels are compiled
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


def time_to_strength() -> str:
    """Train with the default settings on one core, and report the margins and the times."""
    rows = []
    with one_core():
        _train("--steps=2000")  # so that the kernels are compiled
        for steps in RUN_LENGTHS:
            runs = [_train(f"--steps={steps}", f"--seed={seed}") for seed in SEEDS]
            rows.append(
                [
                    f"{steps:,}",
                    median_and_range([_margin(run) for run in runs], "+.2f"),
                    median_and_range([run.training_seconds for run in runs], ".1f"),
                    median_and_range([run.command_seconds for run in runs], ".1f"),
                ]
            )
    return table(("steps", "against `champion-v0`", "training (s)", "whole command (s)"), rows)


def cost_of_curve() -> str:
    """Time short runs with their learning curve, and with only the final evaluation, in turns."""
    flags = [f"--steps={RUN_LENGTHS[0]}"], [f"--steps={RUN_LENGTHS[0]}", "--evaluate-every=1000000"]
    with one_core():
        _train("--steps=2000")  # so that the kernels are compiled
        pairs = [[_train(*side, f"--seed={seed}") for side in flags] for seed in SEEDS]
    training = [run.training_seconds / plain.training_seconds for run, plain in pairs]
    whole = [run.command_seconds / plain.command_seconds for run, plain in pairs]
    row = [median_and_range(training, ".2f"), median_and_range(whole, ".2f")]
    return table(("ratio of training times", "ratio of whole commands"), [row])


def on_gpu() -> str:
    """Race the trainer on a GPU against the same trainer on one core, for each kind of network."""
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    rows = []
    for name, flags in NETWORKS.items():
        contenders: dict[str, Work] = {
            device: functools.partial(
                _update, ripple_agents.RipplePPO(steps=10**9, device=device, **LONG_RUN | flags)
            )
            for device in ("cuda", "cpu")
        }
        with threadpool_limits(1):
            rates = race(contenders, 1, 5)
        ratios = [gpu / cpu for gpu, cpu in zip(rates["cuda"], rates["cpu"], strict=True)]
        speeds = [median_and_range(device_rates, ",.0f") for device_rates in rates.values()]
        rows.append([name, *speeds, median_and_range(ratios, ".2f")])
    heading = "trainer", "`cuda`, steps/s", "one core, steps/s", "ratio"
    return f"On {torch.cuda.get_device_name()}\n\n{table(heading, rows)}"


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
