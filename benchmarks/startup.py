"""Start-up times, and the cost of a clone."""

import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ripple_env import Game

from .timing import spread, table

ROOT = Path(__file__).parents[1]
FIRST_STEP = "import ripple_env; env = ripple_env.env(); env.reset(); env.last(); env.step(0)"
_CLONES = 20_000


def _seconds(*arguments: str | Path, folder: str | None = None, **variables: str) -> float:
    command, start = [sys.executable, *arguments], time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - start


@contextmanager
def folder_for(checkout: Path) -> Iterator[str]:
    """A working folder comes first on the path, so its links outrank what is installed."""
    with tempfile.TemporaryDirectory() as folder:
        for name, source in (("ripple_env", "ripple_env"), ("ripple_agents", "agents")):
            Path(folder, name).symlink_to(checkout.resolve() / source, target_is_directory=True)
        yield folder


def command(name: str, flags: str) -> list[str]:
    return ["-c", f"from ripple_agents.cli.{name} import main; exit(main())", *flags.split()]


def _cold_seconds(checkout: Path, arguments: list[str]) -> float:
    with folder_for(checkout) as folder:
        return _seconds(*arguments, folder=folder, NUMBA_CACHE_DIR=f"{folder}/cache")


def _cold_starts(beside: Path | None) -> str:
    example = re.findall("```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    tasks = {
        "the README's example": ["-c", example[0]],
        "a tournament of two games": command("evaluate", "champion greedy --games 2"),
        "`train.py --steps 20000`": command("train", "--steps 20000"),
    }
    if beside is None:
        rows = [[name, f"{_cold_seconds(ROOT, task):.1f}"] for name, task in tasks.items()]
        return table(("from a cold cache", "seconds"), rows)
    rows = []
    for name, task in tasks.items():
        laps = [(_cold_seconds(ROOT, task), _cold_seconds(beside, task)) for _ in range(3)]
        ours, theirs = ([lap[side] for lap in laps] for side in range(2))
        ratios = [mine / other for mine, other in laps]
        rows.append([name, spread(ours, ".1f"), spread(theirs, ".1f"), spread(ratios, ".2f")])
    return table(("from a cold cache", "seconds", "the other checkout", "ratio"), rows)


def run(quick: bool, beside: Path | None) -> str:
    return _warm_starts(quick) if quick else f"{_cold_starts(beside)}\n\n{_warm_starts(quick)}"


def _warm_starts(quick: bool) -> str:
    laps, rows = range(1 if quick else 5), []
    _seconds("-c", FIRST_STEP)
    warm = [_seconds("-c", FIRST_STEP) for _ in laps]
    rows.append(["import to first step, warm cache (s)", spread(warm, ".2f")])
    for script in ("train.py", "evaluate.py"):
        times = [_seconds(ROOT / script, "--help") for _ in laps]
        rows.append([f"`{script} --help` (s)", spread(times, ".2f")])
    game = Game(seed=0)
    for _ in range(100):
        game.step(game.legal_actions()[0])
    clones = [timeit.timeit(game.clone, number=_CLONES) / _CLONES * 1e6 for _ in laps]
    return table(("what", "time"), [*rows, ["`Game.clone()` (µs)", spread(clones, ".1f")]])
