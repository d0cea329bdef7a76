"""Helpers that time contenders fairly: in turns, on the same core, and several times."""

import os
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

Work = Callable[[], int]  # does a little work, and returns its number of steps


@contextmanager
def one_core() -> Iterator[None]:
    """Pin this thread, and those that it starts, to one core, where the system allows it."""
    if not hasattr(os, "sched_getaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def steps_per_second(work: Work, seconds: float) -> float:
    """Call `work` repeatedly for at least this long, and return its steps a second."""
    steps, start = 0, time.perf_counter()
    while True:
        steps += work()
        elapsed = time.perf_counter() - start
        if elapsed >= seconds:
            return steps / elapsed


def race(contenders: Mapping[str, Work], seconds: float, laps: int) -> dict[str, list[float]]:
    """Return each contender's steps a second in each lap, after a lap to warm up."""
    for work in contenders.values():
        work()
        steps_per_second(work, seconds / 2)
    results = [
        {name: steps_per_second(work, seconds) for name, work in contenders.items()}
        for _ in range(laps)
    ]
    return {name: [lap[name] for lap in results] for name in contenders}


def median_and_range(values: Sequence[float], form: str) -> str:
    """Format the median of some values, with their range."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Format a Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def aec_loop(env: Any) -> Work:
    """Return work that plays one AEC episode of random legal moves, in any environment."""
    env.reset(seed=0)
    uniform = random.Random(0).random

    def episode() -> int:
        env.reset()
        steps = 0
        for _ in env.agent_iter():
            observation, _, terminated, truncated, _ = env.last()
            if terminated or truncated:
                env.step(None)
            else:
                legal = observation["action_mask"].nonzero()[0].tolist()
                env.step(legal[int(uniform() * len(legal))])
                steps += 1
        return steps

    return episode


def gymnasium_loop(env: Any, choose: Callable[[dict[str, Any]], int]) -> Work:
    """Return work that resets and plays one episode. `choose` maps `info` to an action."""
    env.reset(seed=0)

    def episode() -> int:
        info, steps, ended = env.reset()[1], 0, False
        while not ended:
            _, _, terminated, truncated, info = env.step(choose(info))
            steps, ended = steps + 1, terminated or truncated
        return steps

    return episode
