"""A training run from start to finish: learn, evaluate, save."""

import itertools
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ripple_env.core.errors import BadValue, UserCodeError
from ripple_env.core.files import write_atomically
from ripple_env.core.seeds import derive_seed
from ripple_env.core.types import Array

from ..archive import MAX_UNPACKED_BYTES, write_archive
from ..arena.entrants import enter
from ..arena.quick import corrected_margin, quick_pairing
from ..jobs import stopping
from ..jobs.blas import one_blas_thread
from ..policies.loading import BEST_FILE, CHECKPOINT_FILE, LATEST_FILE, load
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy
from ..policies.versions import pinned
from ..provenance import versions
from . import folder as files
from . import start
from .curve import draw_curve
from .events import EventLog
from .group import LEADER, ProcessGroup
from .league import SNAPSHOTS
from .learner import Learner, table_rules
from .rollout import Diverged
from .settings import Settings

BASELINES = ("greedy", "heuristic")
CHECKPOINT_SECONDS, _CURVE_SECONDS = 10, 30
_ROOM_FOR_ARRAYS = 0.99
_EVALUATIONS = 25  # at most, in a run
_STEPS_PER_EVALUATION = 400_000  # at least
_STEPS_PER_ROUND = 1200  # of training, for each round of evaluation: that costs a few per cent
_FEWEST_ROUNDS, _MOST_ROUNDS = 240, 4800


class Run:
    """A training run. The constructor checks the settings, and only `train` writes files.

    Every worker of a group has one, and only the leader's writes.
    """

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        commands: list[str],
        checkpoint: files.Checkpoint | None = None,
        trust: bool = False,
        group: ProcessGroup | None = None,
        network: str | None = None,
    ) -> None:
        """`network` is the one that this command names, which must be a checkpoint's own."""
        self.group = group = group or ProcessGroup()
        settings.check_workers(group.size)
        device = _set_up_torch(settings, group)
        self.folder, self._commands = folder, commands
        self.seconds = self._started = self._drawn = 0.0
        self._stop_agreed = False
        self._log: EventLog | None = None
        self.evaluations: list[dict[str, Any]] = []
        opponent = (
            None
            if settings.opponent is None
            else load(pinned(settings.opponent, settings.champion), settings.seed, trust=trust)
        )
        # `best.npz` is chosen against the judges. The baselines are always on the curve.
        self._judges = BASELINES if settings.opponent is None else (settings.opponent,)
        self.rivals = {
            name: enter(pinned(name, settings.champion), trust)
            for name in (*BASELINES, *self._judges)
        }
        self.settings, architecture, weights = (
            start.fresh(settings, trust)
            if checkpoint is None
            else start.resumed(settings, checkpoint, network, trust)
        )
        settings = replace(self.settings, device=device)
        if checkpoint is not None and architecture.code is not None and group.leads:
            files.check_code(folder, architecture.code)
        if checkpoint is None:
            self.learner = Learner(settings, opponent, 0, group, architecture)
            if weights is not None:
                self.learner.policy.adopt(weights)
            self._check_size()
            return
        try:
            meta = checkpoint.meta
            self.learner = Learner(settings, opponent, int(meta["steps"]), group, architecture)
            self.learner.restore(meta, checkpoint.groups)
            self.seconds, self.evaluations = float(meta["seconds"]), list(meta["evaluations"])
        except UserCodeError:
            raise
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
        with stopping.deferred(), one_blas_thread():
            self._warm_up()
            self._started, saved = time.monotonic() - self.seconds, self.seconds
            self._drawn = self.seconds
            if overwrite := self.group.all_gather(overwrite)[LEADER]:
                self.learner.iterate(self.progress)
            self._synchronise()
            if self.group.leads:
                self._open_folder(overwrite)
            while self.progress < 1 and not self._stop_agreed:
                self.learner.iterate(self.progress)
                self._synchronise()
                self._log_scalars(self._scalars())
                if self.progress >= 1 or self._evaluation_due():
                    self._evaluate()
                    self._synchronise()
                if self.seconds - saved > CHECKPOINT_SECONDS:
                    self._save(self.folder)
                    saved = self.seconds
                report(self)
            if self._since_evaluation("steps"):
                self._save(self.folder)  # first, since a kill may follow a request to stop
                self._evaluate()
            self._save(self.folder)
            self._draw_curve()
        return not stopping.requested()

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON and arrays for a checkpoint."""
        meta, arrays = self.learner.state()
        own = {"seconds": self.seconds, "evaluations": self.evaluations, "best": self._best_score()}
        return meta | own, arrays

    def _check_size(self) -> None:
        """Refuse a network whose checkpoint could not be read back."""
        size = sum(array.nbytes for array in self.state()[1].values())
        size += SNAPSHOTS * sum(array.nbytes for array in self.learner.policy.export().values())
        if size > MAX_UNPACKED_BYTES * _ROOM_FOR_ARRAYS:
            raise BadValue(
                f"{self.learner.architecture} is too large: with its optimiser and its league, a "
                f"checkpoint would take {size // 2**20} MiB, and the limit is "
                f"{MAX_UNPACKED_BYTES // 2**20}"
            )

    def _open_folder(self, overwrite: bool) -> None:
        with files.replacing(self.folder) if overwrite else nullcontext(self.folder) as place:
            files.write_run(place, self.settings, self._commands)
            self._save(place)
            if (code := self.learner.architecture.code) is not None:
                code.write(place / files.CODE_FOLDER)
        self._log = EventLog(self.folder, self.learner.num_timesteps)

    def _synchronise(self) -> None:
        """All go by the leader's clock, and stop together if any one has been asked to."""
        reports = self.group.all_gather([time.monotonic() - self._started, stopping.requested_by()])
        self.seconds = reports[LEADER][0]
        for _, signal in reports:
            if signal is not None:
                stopping.request(signal)
                self._stop_agreed = True

    def _log_scalars(self, scalars: Mapping[str, float]) -> None:
        if self._log is not None:
            self._log.write(self.learner.num_timesteps, scalars)

    def _warm_up(self) -> None:
        """Compile the kernels off the clock, so that a first run gets its full time too."""
        rules = replace(table_rules(self.settings)[0], rounds=1, turn_limit=1)
        for opponent in BASELINES:
            quick_pairing(self.learner.snapshot(), opponent, rules, games=2, seed=0)
        self.learner.policy.compile_now()
        self.group.all_gather("ready")
        self.group.on_the_clock = True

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

    def _evaluate(self) -> None:
        policy, steps = self.learner.snapshot(), self.learner.num_timesteps
        with self.learner.watch("evaluation"):
            margins = self._margins_of(policy)
        best_before = self._best_score()
        self.evaluations.append({"steps": steps, "progress": self.progress, "margins": margins})
        self._log_scalars({f"margin/{name}": each[0] for name, each in margins.items()})
        # A later policy is usually better, so it takes over unless it is measurably worse.
        if np.mean([margins[name][-1] for name in self._judges]) >= best_before:
            self._save_policy(policy, self.folder / BEST_FILE)
        if self.seconds - self._drawn > _CURVE_SECONDS:
            self._draw_curve()

    def _margins_of(self, policy: NeuralPolicy | ModulePolicy) -> dict[str, list[float]]:
        """Against each rival, as the mean over the tables. The workers share out the pairings."""
        tables = [replace(rules, rounds=1) for rules in dict.fromkeys(table_rules(self.settings))]
        rounds = self._since_evaluation("steps") / _STEPS_PER_ROUND / len(tables)
        games = int(np.clip(rounds, _FEWEST_ROUNDS, _MOST_ROUNDS))
        seed = derive_seed(self.settings.seed, "validation")
        pairings = list(itertools.product(self.rivals, tables))
        own = [
            (name, corrected_margin(quick_pairing(policy, self.rivals[name], rules, games, seed)))
            for name, rules in pairings[self.group.rank :: self.group.size]
        ]
        found = list(itertools.chain(*self.group.all_gather(own)))
        return {
            rival: np.mean([margin for name, margin in found if name == rival], axis=0).tolist()
            for rival in self.rivals
        }

    def _draw_curve(self) -> None:
        if self.group.leads and self.evaluations:
            with self.learner.watch("evaluation"):
                write_atomically(self.folder / files.CURVE_FILE, draw_curve(self.evaluations))
            self._drawn = self.seconds

    def _best_score(self) -> float:
        judged = [
            float(np.mean([each["margins"][name][0] for name in self._judges]))
            for each in self.evaluations
            if set(self._judges) <= each["margins"].keys()
        ]
        return max(judged, default=float(np.finfo(np.float32).min))  # JSON has no infinity

    def _save(self, folder: Path) -> None:
        if not self.group.leads:
            return
        meta, arrays = self.state()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise Diverged
        write_archive(folder / CHECKPOINT_FILE, "checkpoint", meta, arrays)
        self._save_policy(self.learner.snapshot(), folder / LATEST_FILE)

    def _save_policy(self, policy: NeuralPolicy | ModulePolicy, path: Path) -> None:
        if not self.group.leads:
            return
        provenance = {
            "commands": self._commands,
            "settings": asdict(self.settings),
            "steps": self.learner.num_timesteps,
            "versions": versions(*files.LIBRARIES),
        }
        policy.save(path, list(dict.fromkeys(table_rules(self.settings))), provenance)


def _set_up_torch(settings: Settings, group: ProcessGroup) -> str:
    """Return this worker's device. The workers on a machine share out its GPUs."""
    torch.set_num_threads(settings.threads)
    device = settings.device
    if device in ("auto", "cuda") and torch.cuda.is_available():
        device = f"cuda:{group.local_rank % torch.cuda.device_count()}"
    if device != "auto":
        try:
            torch.zeros(1, device=device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise BadValue(f"cannot use --device {settings.device}: {cause}") from None
    return device
