"""Tune the reference algorithms, all alike, or see how sensitive their tuned settings are.

It prints Markdown. The chosen settings go into each algorithm's `TUNED` by hand.
"""

import argparse
import functools
import importlib
import itertools
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch

from ripple_agents import Task
from ripple_agents.arena.entrants import load_entrant
from ripple_agents.arena.match import corrected_margin
from ripple_agents.jobs.blas import one_blas_thread
from ripple_agents.reports.tables import plus_minus
from ripple_agents.study import entries, kit, statistics
from ripple_agents.study.testing import play_test
from ripple_agents.study.trial import seed_global_generators

from .timing import table

TRIALS, TUNING_SEED, TEST_GAMES = 14, 1000, 640
MIN_GAIN = 1.0  # in points: a test's own noise
# What each setting is multiplied or divided by, in the order of trying. Dividing first, where the
# factor is below 1, means more updates first. The planners' `updates` are their epochs.
FACTORS = {
    "epochs": 2,
    "updates": 2,
    "games": 1 / 4,
    "batch": 1 / 2,
    "rate": 1 / 2,
    "rollout": 1 / 2,
}
MIN_GAMES, MIN_STEPS_PER_UPDATE = 8, 16  # these bound a run's time
CHECKING_SEEDS = range(2000, 2003)
CHECKS = tuple(itertools.product(("games", "rate"), (1 / 4, 4)))
ON_FEATURES = [
    *(f"{name}:round" for name in entries.SINGLE_SEAT),
    *(f"{name}:duel" for name in entries.SELF_PLAY if name != entries.BOTH_TRACKS),
]
# Raw cards take another network, and a whole game's reward needs longer rollouts. The stock
# algorithms learn little of either, even in 1M steps.
OWN_SETTINGS = ["ripple-ppo:raw", "ripple-ppo:win", "ripple-ppo:zero", "td:zero", "alphazero:zero"]
ALL_REFERENCES = [*ON_FEATURES, *OWN_SETTINGS]

Settings = dict[str, float]


class Reference(NamedTuple):
    """A reference algorithm on one task, with one budget of steps."""

    algorithm: str
    task: str
    steps: int

    def module(self) -> Any:
        return importlib.import_module(entries.reference_module(self.algorithm, self.task))

    def settings(self) -> Settings:
        """Return the algorithm's present settings, as far as `FACTORS` tunes them."""
        by_budget = getattr(self.module(), "ON_TASK", {}).get(self.task, self.module().TUNED)
        own = kit.tuned(Task(self.task, steps=self.steps), by_budget, {})._asdict()
        return {name: value for name, value in own.items() if name in FACTORS}

    def margin(self, settings: Settings, seed: int) -> float:
        """Train once with these settings, and return the last policy's test margin."""
        learn, start = self.module().learn, time.monotonic()
        torch.set_num_threads(1)
        logging.getLogger("ripple_env").setLevel(logging.ERROR)
        seed_global_generators(seed)
        with one_blas_thread():
            (policy,) = deque(learn(Task(self.task, seed, self.steps), seed, **settings), maxlen=1)
            pairing, _ = play_test(
                load_entrant(policy), self.task, seed, min(TEST_GAMES, self.steps)
            )
        margin: float = corrected_margin(pairing)[0]
        print(
            *self,
            seed,
            settings,
            f"{margin:+.1f}, {time.monotonic() - start:.0f} s",
            file=sys.stderr,
        )
        return margin


def scaled(settings: Settings, name: str, factor: float) -> Settings:
    """Return the settings with one of them multiplied by a factor."""
    value = settings[name] * factor
    return settings | {name: value if name == "rate" else max(1, round(value))}


def is_affordable(settings: Settings) -> bool:
    """Return whether a run with these settings would finish in a reasonable time."""
    if "updates" in settings:
        steps_an_update = settings["games"] * settings["rollout"] / settings["updates"]
    else:
        steps_an_update = settings["batch"] / settings["epochs"]
    return settings["games"] >= MIN_GAMES and steps_an_update >= MIN_STEPS_PER_UPDATE


def search(
    start: Settings, margin_of: Callable[[Settings], float]
) -> Iterator[tuple[Settings, float, bool]]:
    """Coordinate search. Yield each trial's settings, its margin, and whether it is taken up.

    A setting moves one way for as long as that gains. If the first move does not, it tries the
    other way. After a pass over the settings that gains nothing, the moves grow longer.
    """
    best, to_beat, tried, reach = start, margin_of(start), [start], 1
    yield best, to_beat, True
    while True:
        before_pass = best
        for name in filter(start.__contains__, FACTORS):
            before = best
            for factor in (FACTORS[name] ** reach, FACTORS[name] ** -reach):
                while (trial := scaled(best, name, factor)) not in tried and is_affordable(trial):
                    tried.append(trial)
                    gains = (margin := margin_of(trial)) > to_beat + MIN_GAIN
                    yield trial, margin, gains
                    if gains:
                        best, to_beat = trial, margin
                if best is not before:
                    break
        reach += best is before_pass


def tune(reference: Reference, trials: int = TRIALS) -> str:
    """Search for better settings, and return a table of the trials."""
    start = reference.settings()
    found = search(start, functools.partial(reference.margin, seed=TUNING_SEED))
    rows = [
        [
            *(f"{value:g}" for value in settings.values()),
            f"{margin:+.1f}",
            "yes" if is_taken else "",
        ]
        for settings, margin, is_taken in itertools.islice(found, trials)
    ]
    title = f"`{reference.algorithm}` on `{reference.task}`, at {reference.steps:,} steps"
    return f"{title}\n\n{table([*start, 'margin', 'taken up'], rows)}\n"


def sensitivity(reference: Reference) -> list[str]:
    """Return the tuned settings' margin, and the gain of each of the `CHECKS`, on new seeds."""
    tuned = reference.settings()
    usual, *changed = (
        [reference.margin(settings, seed) for seed in CHECKING_SEEDS]
        for settings in (tuned, *(scaled(tuned, *check) for check in CHECKS))
    )
    gains = (statistics.difference(each, usual) for each in changed)
    figures = (plus_minus(*each, "+.1f") for each in (statistics.mean(usual), *gains))
    return [f"`{reference.algorithm}`", f"`{reference.task}`", *figures]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", description=__doc__)
    parser.add_argument(
        "references", nargs="*", default=ALL_REFERENCES, help="as in td:duel; by default, all"
    )
    parser.add_argument("--steps", type=int, default=100_000, help="the budget (%(default)s)")
    parser.add_argument("--workers", type=int, default=1, help="references at once (%(default)s)")
    parser.add_argument("--sensitivity", action="store_true", help="check, and do not tune")
    options = parser.parse_args()
    unknown = set(options.references) - set(ALL_REFERENCES)
    if unknown:
        parser.error(
            f"unknown reference {unknown.pop()!r}: choose from {', '.join(ALL_REFERENCES)}"
        )
    pairs = (each.split(":") for each in options.references)
    chosen = [Reference(algorithm, task, options.steps) for algorithm, task in pairs]
    with ProcessPoolExecutor(options.workers) as workers:
        if options.sensitivity:
            checks = [f"{name} times {factor:g}" for name, factor in CHECKS]
            print(
                table(
                    ["algorithm", "task", "margin", *checks], list(workers.map(sensitivity, chosen))
                )
            )
        else:
            for text in workers.map(tune, chosen):
                print(text, flush=True)


if __name__ == "__main__":
    main()
