"""A training run from start to finish: learn, evaluate, save."""

import itertools
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ripple_env import Rules
from ripple_env.core.errors import BadValue, UserCodeError
from ripple_env.core.files import write_atomically
from ripple_env.core.seeds import derive_seed
from ripple_env.core.types import Array

from ..archive import MAX_UNPACKED_BYTES, write_archive
from ..arena.entrants import Entrant, enter
from ..arena.identity import KEEP, OtherCode, check_identity, identity_of, reading
from ..arena.quick import corrected_margin, quick_pairing
from ..jobs import backends, stopping
from ..jobs.blas import one_blas_thread
from ..modules import own
from ..modules.architectures import Architecture
from ..policies.loading import BEST_FILE, CHECKPOINT_FILE, LATEST_FILE
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy, TrainedNetwork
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
_FINE_TUNING_FACTOR = 8  # for the fewest rounds, since its policies are close to each other
_ROUNDING_POINTS = 0.2  # by which an evaluation may differ on another kind of processor
FIRST_WEIGHTS = "its first weights"


class Run:
    """A training run. The constructor checks the settings, and only `train` writes files.

    Every worker of a group has one, and only the leader's writes.
    """

    def __init__(
        self,
        folder: Path,
        recorded: files.Recorded,
        named: start.Named,
        checkpoint: files.Checkpoint | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        self.group = group = group or ProcessGroup()
        settings = recorded.settings
        settings.check_workers(group.size)
        device = _set_up_torch(settings, group)
        self.folder, self._recorded = folder, recorded
        self.seconds = self._started = self._drawn = 0.0
        self._stop_agreed = False
        self._log: EventLog | None = None
        self.evaluations: list[dict[str, Any]] = []
        # For a run that is judged against them: its first weights.
        self._first: Mapping[str, Array] | None = None
        self._began_with: dict[str, Any] = {}  # what tells its first weights, and its opponent
        self.settings, architecture, weights = (
            start.fresh(settings, named)
            if checkpoint is None
            else start.resumed(settings, checkpoint, named)
        )
        done = checkpoint.meta if checkpoint else {}
        has_played = bool(done.get("steps") or done.get("evaluations"))
        opponent = start.opponent_of(settings, named, has_played)
        policy, settings = (
            opponent.make() if opponent else None,
            replace(self.settings, device=device),
        )
        self.rivals = {name: enter(name) for name in BASELINES}
        if checkpoint is None:
            self._recorded = recorded._replace(id=secrets.token_hex(8))
            self.learner = Learner(settings, policy, 0, group, architecture)
            if weights is not None:
                self.learner.policy.adopt(weights)
                self._began_with["init"] = start.digest(weights)
                self._first = None if opponent else self.learner.policy.export()
            self._check_size()
        else:
            if architecture.code is not None and group.leads:
                files.check_code(folder, architecture.code)
                self._check_logits(architecture, checkpoint)
            self._restore(checkpoint, settings, policy, own.trimmed(architecture))

        # `best.npz` is chosen against the judges. The baselines are always on the curve.
        self._judges: tuple[str, ...] = BASELINES
        if opponent is not None:
            self._judges, self.rivals[str(settings.opponent)] = (str(settings.opponent),), opponent
            if group.leads:
                self._identify(opponent, has_played and named.changed != KEEP)
        elif self._first is not None:
            self._judges = (FIRST_WEIGHTS,)
            self.rivals[FIRST_WEIGHTS] = enter(self.learner.policy.player(self._first))

    def _restore(
        self,
        checkpoint: files.Checkpoint,
        settings: Settings,
        opponent: Any,
        architecture: Architecture,
    ) -> None:
        try:
            meta = checkpoint.meta
            self.learner = Learner(settings, opponent, int(meta["steps"]), self.group, architecture)
            self.learner.restore(meta, checkpoint.groups)
            self.seconds, self.evaluations = float(meta["seconds"]), list(meta["evaluations"])
        except UserCodeError:
            raise
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise BadValue(
                f"the checkpoint in {self.folder} does not fit its run: {error!r}"
            ) from None
        self._first = checkpoint.groups.get("first")
        self._began_with = {key: meta[key] for key in ("init", "opponent") if key in meta}

    def _check_logits(self, architecture: Architecture, checkpoint: files.Checkpoint) -> None:
        saved = TrainedNetwork(architecture, 0, checkpoint.groups["network"], checkpoint.meta)
        if "sample_logits" not in checkpoint.meta:  # Ripple 0.3 kept them in its policies alone
            saved = TrainedNetwork.read(self.folder / LATEST_FILE)._replace(
                architecture=architecture
            )
        ModulePolicy.of(saved, self.folder)

    def _identify(self, opponent: Entrant, check: bool) -> None:
        """Scores against another opponent could not be compared with those so far."""
        rules = table_rules(self.settings)[0]
        with backends.in_process() as backend:
            if check and "opponent" in self._began_with:
                check_identity(opponent, rules, self._began_with["opponent"], backend, self.folder)
                return
            if check:
                self._repeat_best_evaluation(opponent)
            self._began_with["opponent"] = identity_of(opponent, rules, backend)

    def _repeat_best_evaluation(self, opponent: Entrant) -> None:
        """That is all that a run of Ripple 0.3 can tell of its opponent."""
        name = str(self.settings.opponent)
        met = [each for each in self.evaluations if name in each["margins"]]
        if opponent.version is not None and opponent.label == name:
            return
        if not met or not (self.folder / BEST_FILE).exists():
            raise OtherCode(
                self.folder, f"it has no score that could tell whether {name} has changed"
            )
        best = TrainedNetwork.read(self.folder / BEST_FILE)
        with reading(self.folder / BEST_FILE):
            steps = [0, *(each["steps"] for each in self.evaluations)]
            index = steps.index(best.meta["provenance"]["steps"], 1)
            then = self.evaluations[index - 1]["margins"][name][0]
        policy, since = self.learner.policy.player(best.weights), steps[index] - steps[index - 1]
        now = np.mean([self._margin(policy, opponent, rules, since)[0] for rules in self._tables])
        if abs(now - then) > _ROUNDING_POINTS:
            raise OtherCode(
                self.folder,
                f"its best policy scored {then:+.1f} against {name}, and now {now:+.1f}",
            )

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
            first = None
            if (
                "init" in self._began_with
                and not self.learner.num_timesteps
                and not self.evaluations
            ):
                self._evaluate(first := self.learner.snapshot())  # they compete for `best.npz`
            if overwrite := self.group.all_gather(overwrite)[LEADER]:
                self.learner.iterate(self.progress)
            self._synchronise()
            if self.group.leads:
                self._open_folder(overwrite, first)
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
        meta |= {
            "seconds": self.seconds,
            "evaluations": self.evaluations,
            "best": self._best_score(),
        }
        meta |= {"run": self._recorded.id, "settings": files.lasting(self.settings)}
        first = {f"first/{name}": array for name, array in (self._first or {}).items()}
        return meta | self._began_with, arrays | first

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

    def _open_folder(self, overwrite: bool, first: NeuralPolicy | ModulePolicy | None) -> None:
        with files.replacing(self.folder) if overwrite else nullcontext(self.folder) as place:
            files.write_run(place, self._recorded._replace(settings=self.settings))
            if first is not None:
                self._save_policy(first, place / BEST_FILE, steps=0)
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

    def _evaluate(self, first: NeuralPolicy | ModulePolicy | None = None) -> None:
        policy, steps = first or self.learner.snapshot(), self.learner.num_timesteps
        with self.learner.watch("evaluation"):
            margins = self._margins_of(policy)
        best_before = self._best_score()
        self.evaluations.append({"steps": steps, "progress": self.progress, "margins": margins})
        self._log_scalars({f"margin/{name}": each[0] for name, each in margins.items()})
        if first is not None:
            return  # there is no folder yet
        # A later policy is usually better, so it takes over unless it is measurably worse. But
        # trained first weights are as likely to be the better, so it has to outscore those.
        mean, _, high = np.mean([margins[name] for name in self._judges], axis=0)
        start_score = self._scores()[0] if "init" in self._began_with else -np.inf
        if high >= best_before and mean > start_score:
            self._save_policy(policy, self.folder / BEST_FILE, steps)
        if self.seconds - self._drawn > _CURVE_SECONDS:
            self._draw_curve()

    @property
    def _tables(self) -> list[Rules]:
        return [replace(rules, rounds=1) for rules in dict.fromkeys(table_rules(self.settings))]

    def _margins_of(self, policy: NeuralPolicy | ModulePolicy) -> dict[str, list[float]]:
        """Against each rival, as the mean over the tables. The workers share out the pairings."""
        pairings = list(itertools.product(self.rivals, self._tables))
        steps = self._since_evaluation("steps")
        mine = [
            (name, self._margin(policy, self.rivals[name], rules, steps))
            for name, rules in pairings[self.group.rank :: self.group.size]
        ]
        found = list(itertools.chain(*self.group.all_gather(mine)))
        return {
            rival: np.mean([margin for name, margin in found if name == rival], axis=0).tolist()
            for rival in self.rivals
        }

    def _margin(self, policy: Any, rival: Entrant, rules: Rules, steps: float) -> list[float]:
        """The rounds grow with the `steps` since the last evaluation."""
        if rival is self.rivals.get(FIRST_WEIGHTS) and not self.learner.num_timesteps:
            return [0.0, 0.0, 0.0]
        fewest = _FEWEST_ROUNDS
        if "init" in self._began_with and not rival.slow and rival is self.rivals[self._judges[0]]:
            fewest *= _FINE_TUNING_FACTOR
        games = int(np.clip(steps / _STEPS_PER_ROUND / len(self._tables), fewest, _MOST_ROUNDS))
        seed = derive_seed(self.settings.seed, "validation")
        return corrected_margin(quick_pairing(policy, rival, rules, games, seed))

    def _draw_curve(self) -> None:
        if self.group.leads and self.evaluations:
            with self.learner.watch("evaluation"):
                write_atomically(self.folder / files.CURVE_FILE, draw_curve(self.evaluations))
            self._drawn = self.seconds

    def _scores(self) -> list[float]:
        return [
            float(np.mean([each["margins"][name][0] for name in self._judges]))
            for each in self.evaluations
            if set(self._judges) <= each["margins"].keys()
        ]

    def _best_score(self) -> float:
        scores = self._scores() if self.evaluations else []
        return max(scores, default=float(np.finfo(np.float32).min))  # JSON has no infinity

    def _save(self, folder: Path) -> None:
        if not self.group.leads:
            return
        policy, (meta, arrays) = self.learner.snapshot(), self.state()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise Diverged
        if isinstance(policy, ModulePolicy):
            meta["sample_logits"] = policy.module.sample_logits()
        write_archive(folder / CHECKPOINT_FILE, "checkpoint", meta, arrays)
        self._save_policy(policy, folder / LATEST_FILE, self.learner.num_timesteps)

    def _save_policy(self, policy: NeuralPolicy | ModulePolicy, path: Path, steps: int) -> None:
        if not self.group.leads:
            return
        provenance = {
            "commands": self._recorded.commands,
            "settings": asdict(self.settings),
            "steps": steps,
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
