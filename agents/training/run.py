"""A training run from start to finish: learn, evaluate, save."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ripple_env import Rules
from ripple_env.core.errors import BadValue
from ripple_env.core.files import write_atomically
from ripple_env.core.seeds import derive_seed

from ..archive import write_archive
from ..arena.entrants import enter
from ..arena.quick import corrected_margin, quick_pairing
from ..jobs import stopping
from ..policies.loading import BEST_FILE, LATEST_FILE, load
from ..policies.neural import Champion, NeuralPolicy
from ..provenance import versions
from . import folder as files
from .curve import draw_curve
from .events import EventLog
from .learner import DIVERGED, Learner, table_rules
from .settings import Settings

YARDSTICKS = ("greedy", "heuristic")
CHECKPOINT_SECONDS = 10
_EVALUATIONS = 25  # at most, in a run
_STEPS_PER_EVALUATION = 400_000  # at least
_STEPS_PER_ROUND = 1200  # of training, for each round of evaluation: that costs a few per cent
_FEWEST_ROUNDS, _MOST_ROUNDS = 240, 4800


class Run:
    """A training run. The constructor checks the settings, and only `train` writes files."""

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
        opponent = (
            None
            if settings.opponent is None
            else load(settings.opponent, settings.seed, trust=trust)
        )
        # `best.npz` is chosen against the judges. The yardsticks are always on the curve.
        self._judges = YARDSTICKS if settings.opponent is None else (settings.opponent,)
        self._rivals = {name: enter(name, trust) for name in (*YARDSTICKS, *self._judges)}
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
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise BadValue(f"the checkpoint in {folder} does not fit its run: {error!r}") from None

    @property
    def progress(self) -> float:
        if self.settings.steps is not None:
            return self.learner.num_timesteps / self.settings.steps
        return self.seconds / (60 * (self.settings.minutes or 1))

    def train(self, report: Callable[["Run"], None], overwrite: bool = False) -> bool:
        """Train to the end, or until a signal asks to stop. Return whether it reached the end.

        With `overwrite`, the run that is in the folder stays until this one has made an update.
        """
        with stopping.deferred(), threadpool_limits(1, "blas"):
            self._warm_up()
            started, saved = time.monotonic() - self.seconds, self.seconds
            if overwrite:
                self.learner.iterate(self.progress)
                self.seconds = time.monotonic() - started
            with files.replacing(self.folder) if overwrite else nullcontext(self.folder) as place:
                files.write_run(place, self.settings, self._commands)
                self._save(place)
            log = EventLog(self.folder, self.learner.num_timesteps)
            while self.progress < 1 and not stopping.requested():
                self.learner.iterate(self.progress)
                self.seconds = time.monotonic() - started
                log.write(self.learner.num_timesteps, self._scalars())
                if self.progress >= 1 or self._evaluation_due():
                    self._evaluate(log)
                    self.seconds = time.monotonic() - started
                if self.seconds - saved > CHECKPOINT_SECONDS:
                    self._save(self.folder)
                    saved = self.seconds
                report(self)
            if self._since_evaluation("steps"):
                self._save(self.folder)  # first, since a kill may follow a request to stop
                self._evaluate(log)
            self._save(self.folder)
        return not stopping.requested()

    def _warm_up(self) -> None:
        """Compile the kernels off the clock, so that a first run gets its full time too."""
        rules = replace(table_rules(self.settings)[0], rounds=1, turn_limit=1)
        for opponent in YARDSTICKS:
            quick_pairing(self.learner.snapshot(), opponent, rules, games=2, seed=0)

    def _scalars(self) -> dict[str, float]:
        scalars = {name: float(value) for name, value in self.learner.logger.name_to_value.items()}
        scalars["time/steps_per_second"] = self.learner.num_timesteps / self.seconds
        for index, loss_rate in enumerate(self.learner.league.loss_rates.values()):
            scalars[f"league/loss_rate_{index}"] = loss_rate
        return scalars

    def _since_evaluation(self, key: str) -> float:
        now = {"steps": self.learner.num_timesteps, "progress": self.progress}[key]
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
            for name, opponent in self._rivals.items():
                pairings = [
                    quick_pairing(policy, opponent, replace(rules, rounds=1), games, seed)
                    for rules in tables
                ]
                margins[name] = np.mean(list(map(corrected_margin, pairings)), axis=0).tolist()
        best_before = self._best_score()
        self.evaluations.append(
            {"steps": self.learner.num_timesteps, "progress": self.progress, "margins": margins}
        )
        log.write(
            self.learner.num_timesteps,
            {f"margin/{name}": each[0] for name, each in margins.items()},
        )

        # A later policy is usually better, so it takes over unless it is measurably worse.
        if np.mean([margins[name][-1] for name in self._judges]) >= best_before:
            self._save_policy(policy, self.folder / BEST_FILE)
        with self.learner.watch("evaluation"):
            write_atomically(self.folder / files.CURVE_FILE, draw_curve(self.evaluations))

    def _best_score(self) -> float:
        judged = [
            float(np.mean([each["margins"][name][0] for name in self._judges]))
            for each in self.evaluations
            if set(self._judges) <= each["margins"].keys()
        ]
        return max(judged, default=float(np.finfo(np.float32).min))  # JSON has no infinity

    def _save(self, folder: Path) -> None:
        meta, arrays = self.learner.state()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise BadValue(DIVERGED)
        best = self._best_score()
        meta |= {"seconds": self.seconds, "evaluations": self.evaluations, "best": best}
        write_archive(folder / files.CHECKPOINT_FILE, "checkpoint", meta, arrays)
        self._save_policy(self.learner.snapshot(), folder / LATEST_FILE)

    def _save_policy(self, policy: NeuralPolicy, path: Path) -> None:
        provenance = {
            "commands": self._commands,
            "settings": asdict(self.settings),
            "steps": self.learner.num_timesteps,
            "versions": versions(*files.LIBRARIES),
        }
        policy.save(path, list(dict.fromkeys(table_rules(self.settings))), provenance)


def _weights_of(spec: str, rules: Rules) -> Mapping[str, Any]:
    policy = load(spec)
    if not isinstance(policy, NeuralPolicy):
        raise BadValue(f"--init needs a trained network, such as a run or champion, not {spec}")
    return policy.weights_for(rules) if isinstance(policy, Champion) else policy.weights


def _set_up_torch(settings: Settings) -> None:
    torch.set_num_threads(settings.threads)
    if settings.device != "auto":
        try:
            torch.zeros(1, device=settings.device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise BadValue(f"cannot use --device {settings.device}: {error}") from None
