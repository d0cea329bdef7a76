"""A training run from start to finish: learn, evaluate, save."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ripple_env import Rules
from ripple_env.core.files import write_atomically
from ripple_env.core.seeds import derive_seed

from ..archive import write_archive
from ..arena.tournament import round_margin
from ..policies.loading import BEST_FILE, LATEST_FILE, load
from ..policies.neural import Champion, NeuralPolicy
from ..provenance import versions
from . import folder as files
from .curve import draw_curve
from .events import EventLog
from .learner import Learner, table_rules
from .settings import Settings

YARDSTICKS = ("greedy", "heuristic")
CHECKPOINT_SECONDS = 10
_EVALUATIONS = 25  # at most, in a run
_STEPS_PER_EVALUATION = 400_000  # at least
_STEPS_PER_ROUND = 1200  # of training, for each round of evaluation: that costs a few per cent
_FEWEST_ROUNDS, _MOST_ROUNDS = 240, 4800


class Run:
    """Building one checks everything and writes nothing. `train` does the rest."""

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        commands: list[str],
        checkpoint: files.Checkpoint | None = None,
        trust: bool = False,
    ) -> None:
        _set_up_torch(settings)
        self.folder, self._commands = folder, commands
        self.seconds = 0.0
        self.evaluations: list[dict[str, Any]] = []
        self._best = -np.inf
        opponent = (
            None
            if settings.opponent is None
            else load(settings.opponent, settings.seed, trust=trust)
        )
        weights = None
        if settings.init is not None and checkpoint is None:
            weights = _weights_of(settings.init, table_rules(settings)[0])
            settings = replace(settings, width=len(weights["slot"]))
        self.settings = settings
        if checkpoint is None:
            self.learner = Learner(settings, opponent)
            if weights is not None:
                self.learner.policy.adopt(weights)
            return
        try:
            meta = checkpoint.meta
            self.learner = Learner(settings, opponent, int(meta["steps"]))
            self.learner.restore(meta, checkpoint.groups)
            self.seconds, self.evaluations = float(meta["seconds"]), list(meta["evaluations"])
            self._best = float(meta["best"])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"the checkpoint in {folder} does not fit its run: {error!r}"
            ) from None

    @property
    def progress(self) -> float:
        if self.settings.steps is not None:
            return self.learner.steps / self.settings.steps
        return self.seconds / (60 * (self.settings.minutes or 1))

    def train(self, report: Callable[["Run"], None]) -> bool:
        """Train to the end, or until Ctrl-C. Return whether it reached the end."""
        with _deferred_interrupt() as interrupted, threadpool_limits(1, "blas"):
            files.write_run(self.folder, self.settings, self._commands)
            log = EventLog(self.folder)
            self._save()
            self._warm_up()
            started, saved = time.monotonic() - self.seconds, self.seconds
            while self.progress < 1 and not interrupted.is_set():
                self.learner.learn(self.progress)
                self.seconds = time.monotonic() - started
                log.write(self.learner.steps, self._scalars())
                if self.progress >= 1 or self._evaluation_due():
                    self._evaluate(log)
                    self.seconds = time.monotonic() - started
                if self.seconds - saved > CHECKPOINT_SECONDS:
                    self._save()
                    saved = self.seconds
                report(self)
            if self._since_evaluation("steps"):
                self._evaluate(log)
            self._save()
        return not interrupted.is_set()

    def _warm_up(self) -> None:
        """Compile the kernels off the clock, so that a first run gets its full time too."""
        rules = table_rules(self.settings)[0]
        for opponent in YARDSTICKS:
            round_margin(self.learner.snapshot(), opponent, replace(rules, turn_limit=1), 2, seed=0)

    def _scalars(self) -> dict[str, float]:
        scalars = {
            name: float(value) for name, value in self.learner.model.logger.name_to_value.items()
        }
        scalars["time/steps_per_second"] = self.learner.steps / self.seconds
        for index, member in enumerate(self.learner.league.members):
            scalars[f"league/loss_rate_{index}"] = member.loss_rate
        return scalars

    def _since_evaluation(self, key: str) -> float:
        now = {"steps": self.learner.steps, "progress": self.progress}[key]
        return float(now - (self.evaluations[-1][key] if self.evaluations else 0))

    def _evaluation_due(self) -> bool:
        far_enough = abs(self._since_evaluation("progress")) >= 1 / _EVALUATIONS
        return far_enough and self._since_evaluation("steps") >= _STEPS_PER_EVALUATION

    def _evaluate(self, log: EventLog) -> None:
        policy, tables = self.learner.snapshot(), list(dict.fromkeys(table_rules(self.settings)))
        rounds = self._since_evaluation("steps") / _STEPS_PER_ROUND / len(tables)
        games = int(np.clip(rounds, _FEWEST_ROUNDS, _MOST_ROUNDS))
        seed = derive_seed(self.settings.seed, "validation")
        margins = {}
        with self.learner.watch("evaluation"):
            for opponent in YARDSTICKS:
                figures = [round_margin(policy, opponent, rules, games, seed) for rules in tables]
                margins[opponent] = np.mean(figures, axis=0).tolist()
        self.evaluations.append(
            {"steps": self.learner.steps, "progress": self.progress, "margins": margins}
        )
        log.write(self.learner.steps, {f"margin/{name}": each[0] for name, each in margins.items()})

        # A later policy is usually better, so it takes over unless it is measurably worse.
        score, _, high = np.mean(list(margins.values()), axis=0).tolist()
        if high >= self._best:
            self._save_policy(policy, BEST_FILE)
        self._best = max(self._best, score)
        with self.learner.watch("evaluation"):
            write_atomically(self.folder / files.CURVE_FILE, draw_curve(self.evaluations))

    def _save(self) -> None:
        meta, arrays = self.learner.state()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("training diverged; the last checkpoint stands. Lower --learning-rate")
        best = max(self._best, float(np.finfo(np.float32).min))  # JSON has no infinity
        meta |= {"seconds": self.seconds, "evaluations": self.evaluations, "best": best}
        write_archive(self.folder / files.CHECKPOINT_FILE, "checkpoint", meta, arrays)
        self._save_policy(self.learner.snapshot(), LATEST_FILE)

    def _save_policy(self, policy: NeuralPolicy, name: str) -> None:
        provenance = {
            "commands": self._commands,
            "settings": asdict(self.settings),
            "steps": self.learner.steps,
            "versions": versions(*files.LIBRARIES),
        }
        policy.save(self.folder / name, list(dict.fromkeys(table_rules(self.settings))), provenance)


def _weights_of(spec: str, rules: Rules) -> Mapping[str, Any]:
    policy = load(spec)
    if not isinstance(policy, NeuralPolicy):
        raise ValueError(f"--init needs a trained network, such as a run or champion, not {spec}")
    return policy.weights_for(rules) if isinstance(policy, Champion) else policy.weights


def _set_up_torch(settings: Settings) -> None:
    torch.set_num_threads(settings.threads)
    if settings.device != "auto":
        try:
            torch.zeros(1, device=settings.device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise ValueError(f"cannot use --device {settings.device}: {error}") from None


@contextmanager
def _deferred_interrupt() -> Iterator[Event]:
    """Ctrl-C sets an event, so that an update or a save is never cut in half."""
    interrupted = Event()
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
