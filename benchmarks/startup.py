"""Start-up times, and the cost of a clone."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from ripple_env import Game

from .timing import spread, table

FIRST_STEP = "import ripple_env; env = ripple_env.env(); env.reset(); env.last(); env.step(0)"
_CLONES = 20_000


def _seconds(*arguments: str | Path, cache: str | None = None) -> float:
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if cache else {})
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def run(quick: bool) -> str:
    laps, rows = range(1 if quick else 5), []
    if not quick:
        with tempfile.TemporaryDirectory() as folder:
            cold = [_seconds("-c", FIRST_STEP, cache=f"{folder}/{lap}") for lap in range(2)]
        rows.append(["import to first step, cold cache (s)", spread(cold, ".1f")])
    _seconds("-c", FIRST_STEP)
    warm = [_seconds("-c", FIRST_STEP) for _ in laps]
    rows.append(["import to first step, warm cache (s)", spread(warm, ".2f")])
    for script in ("train.py", "evaluate.py"):
        times = [_seconds(Path(__file__).parents[1] / script, "--help") for _ in laps]
        rows.append([f"`{script} --help` (s)", spread(times, ".2f")])
    game = Game(seed=0)
    for _ in range(100):
        game.step(game.legal_actions()[0])
    clones = [timeit.timeit(game.clone, number=_CLONES) / _CLONES * 1e6 for _ in laps]
    return table(("what", "time"), [*rows, ["`Game.clone()` (µs)", spread(clones, ".1f")]])
