"""Start-up times, and the cost of a clone."""

import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from ripple_env import Game

from .timing import median_and_range, one_core, table

ROOT = Path(__file__).parents[1]
FIRST_STEP = "import ripple_env; env = ripple_env.env(); env.reset(); env.last(); env.step(0)"
_CLONES = 20_000


def _seconds(*arguments: str | Path, folder: str | None = None, **variables: str) -> float:
    """Time a new Python process with these arguments and environment variables."""
    command, start = [sys.executable, *arguments], time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - start


@contextmanager
def folder_for(checkout: Path) -> Iterator[str]:
    """Yield a working folder from which Python imports this checkout, not the installed one."""
    with tempfile.TemporaryDirectory() as folder:
        for name, source in (("ripple_env", "ripple_env"), ("ripple_agents", "agents")):
            Path(folder, name).symlink_to(checkout.resolve() / source, target_is_directory=True)
        yield folder


def command(name: str, flags: str) -> list[str]:
    """Return the arguments with which Python runs one of Ripple's commands."""
    return ["-c", f"from ripple_agents.cli.{name} import main; exit(main())", *flags.split()]


def _cold_and_warm_seconds(checkout: Path, arguments: list[str]) -> list[float]:
    """Time a command with an empty cache, and then again."""
    with folder_for(checkout) as folder:
        cache = f"{folder}/cache"
        return [_seconds(*arguments, folder=folder, NUMBA_CACHE_DIR=cache) for _ in range(2)]


def _whole_commands(beside: Path | None) -> str:
    """Time the README's example and a short run, with cold and warm caches."""
    example = re.findall("```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    tasks = {
        "the README's example": ["-c", example[0]],
        "`train.py --steps 20000`": command("train", "--steps 20000"),
    }
    checkouts = [ROOT] if beside is None else [ROOT, beside]
    rows = []
    for name, task in tasks.items():
        for cores, pinning in (("all cores", nullcontext), ("one core", one_core)):
            with pinning():
                laps = [
                    [_cold_and_warm_seconds(checkout, task) for checkout in checkouts]
                    for _ in range(3)
                ]
            for index, cache in enumerate(("cold", "warm")):
                seconds = np.array(laps)[:, :, index].T
                row = [
                    name,
                    f"{cache}, {cores}",
                    *(median_and_range(side, ".1f") for side in seconds),
                ]
                if beside is not None:
                    row.append(median_and_range(seconds[0] / seconds[1], ".2f"))
                rows.append(row)
    heading = ["command", "cache", "seconds"]
    return table(heading if beside is None else [*heading, "the other checkout", "ratio"], rows)


def run(quick: bool, beside: Path | None) -> str:
    return _warm_starts(quick) if quick else f"{_whole_commands(beside)}\n\n{_warm_starts(quick)}"


def _warm_starts(quick: bool) -> str:
    """Time the first step, `--help` and `Game.clone`, with a warm cache."""
    laps, rows = range(1 if quick else 5), []
    _seconds("-c", FIRST_STEP)
    warm = [_seconds("-c", FIRST_STEP) for _ in laps]
    rows.append(["import to first step, warm cache (s)", median_and_range(warm, ".2f")])
    for script in ("train.py", "evaluate.py"):
        times = [_seconds(ROOT / script, "--help") for _ in laps]
        rows.append([f"`{script} --help` (s)", median_and_range(times, ".2f")])
    game = Game(seed=0)
    for _ in range(100):
        game.step(game.legal_actions()[0])
    clones = [timeit.timeit(game.clone, number=_CLONES) / _CLONES * 1e6 for _ in laps]
    return table(
        ("what", "time"), [*rows, ["`Game.clone()` (µs)", median_and_range(clones, ".1f")]]
    )
