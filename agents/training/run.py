"""The loop of a training run: learn, evaluate and save."""

import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from ripple_env import Pool
from ripple_env.core.errors import RippleError, RippleTypeError, RippleValueError
from ripple_env.core.files import write_atomically
from ripple_env.core.types import Array

from ..arena.entrants import Entrant, load_entrant
from ..arena.match import quick_pairing
from ..arena.resume import check_same_moves, check_unchanged, replay_checksums
from ..arena.schedule import Chunk
from ..jobs import backends, stopping
from ..jobs.blas import one_blas_thread
from ..networks import own
from ..networks.architectures import USER_NETWORK, Architecture
from ..networks.slots.compiled import compile_backward
from ..networks.slots.in_torch import Slots
from ..policies.loading import BEST_FILE, CHECKPOINT_FILE, LATEST_FILE, load
from ..policies.modular import ModulePolicy
from ..policies.neural import TrainedNetwork
from ..reports.tables import summary_html
from ..storage import migrations
from ..storage.archive import MAX_UNPACKED_BYTES, write_archive
from ..storage.folder import reporting_damage
from ..storage.provenance import software_versions
from ..storage.resuming import ResumeOptions
from ..user_code.errors import log_note_once
from ..user_code.sources import hash_sources
from . import specs, warm_up
from .checkpoint import encode_model, get_league, restore_model
from .curve import draw_curve, summarise_evaluations, write_progress
from .distributed import LEADER, ProcessGroup
from .evaluation import BASELINES, FIRST_WEIGHTS, Evaluator
from .events import EventLog
from .extra_state import UnsavedState, encode_attributes
from .folder import (
    CODE_FOLDER,
    CURVE_FILE,
    LIBRARIES,
    PROGRESS_FILE,
    Checkpoint,
    RunFolder,
    RunInfo,
)
from .league import SNAPSHOTS
from .optimiser import Soap
from .parameters import parameters_of
from .ppo import Diverged, RipplePPO
from .settings import Settings

CHECKPOINT_SECONDS = 10
_CURVE_SECONDS = 30
_ARRAYS_SHARE = 0.99  # of a checkpoint's size limit; the rest is left for its JSON
_MAX_MOMENTS = 3  # the most tensors that a torch optimiser keeps for each parameter
_INPUT_KEYS = ("init", "opponent", "algorithm")  # a checkpoint has a hash of each of these
_PROBE_GAMES, _SLOW_PROBE_GAMES, _PROBE_SEED = 48, 12, 20261229  # for an opponent's saved games


class TrainingRun:
    """A training run, as `train` returns it.

    Attributes:
        folder: Its folder, which can be used as a spec for its best policy.
        model: The `RipplePPO`, with the latest weights.
        seconds: Its total training time, including the time before it was resumed.
        resumed_steps: The steps that it had already made when this call began.
    """

    def __init__(
        self,
        run_folder: RunFolder | None,
        info: RunInfo,
        checkpoint: Checkpoint | None,
        group: ProcessGroup,
    ) -> None:
        """Validate the run, and build its model. Nothing is written yet."""
        self._run_folder = run_folder
        self._group = group
        self._stop_agreed = False
        self.folder = run_folder.folder if run_folder else Path()
        self.seconds = 0.0

        settings = info.settings
        settings.check_workers(group.size)
        if isinstance(settings.given.get("opponent"), Pool):
            raise RippleValueError(
                "Cannot train a run against a Pool, since a checkpoint cannot hold one. Use "
                "RipplePPO(opponent=pool), or give one policy."
            )
        meta = checkpoint.meta if checkpoint else {}
        self._inputs = {key: meta[key] for key in _INPUT_KEYS if key in meta}
        reuse = self._check_may_reuse(settings, checkpoint)

        algorithm = specs.load_algorithm(settings)
        if algorithm is not None:
            hashes = hash_sources(algorithm).hashes
            self._check_sources("algorithm", str(settings.algorithm), hashes, reuse)
        if checkpoint is None:
            settings = specs.load_for_new_model(settings, bundle_code=True, workers=group.size)
            info = info._replace(id=secrets.token_hex(8))
        else:
            settings = specs.load_for_checkpoint(settings, checkpoint, self.folder)
            architecture = self._check_network(settings.given["network"], checkpoint)
            settings = settings.with_objects(network=architecture)
        self._info = info._replace(settings=settings.without_objects())
        opponent = settings.given.get("opponent")
        if opponent is not None and group.is_leader:
            self._check_opponent(opponent, reuse)

        self.model = _make_model(algorithm or RipplePPO, settings, group)
        # When fine-tuning with no fixed opponent, the best policy is chosen against these.
        self._initial_weights: Mapping[str, Array] | None = None
        if checkpoint is not None:
            self._restore(checkpoint)
        elif "init" in settings.given:
            self._inputs["init"] = specs.hash_weights(settings.given["init"].weights)
            self._initial_weights = None if opponent else self.model.policy.module.to_arrays()
        self.resumed_steps = self.steps
        self._unsaved_state = UnsavedState(self.model)
        self._check_size()

        deciding_opponent = {str(settings.opponent): opponent} if opponent else {}
        if self._initial_weights is not None:
            deciding_opponent = {
                FIRST_WEIGHTS: load_entrant(self.model.policy.player(self._initial_weights))
            }
        self._evaluator = Evaluator(self.model, deciding_opponent, "init" in self._inputs)

    @property
    def policy(self) -> Any:
        """The best policy, ready to play."""
        if not self._group.is_leader:  # this worker may be on a machine without the folder
            return self.model.snapshot()
        return load(self.folder, trust=True)  # it runs no code that training has not run

    @property
    def steps(self) -> int:
        """The learner's total steps."""
        return self.model.num_timesteps

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        """A dict for each evaluation, with `steps`, `progress`, `margins`, `metrics` and `quick`.

        `margins` maps each opponent to `[mean, low, high]`, and `metrics` has what the last update
        logged. A `quick` evaluation only adds a point to the curve, and cannot choose `policy`.
        """
        return self.model.evaluations

    @property
    def progress(self) -> float:
        """The share of the run that is done. It ends under 1 if a callback stopped the run."""
        settings = self._info.settings
        if settings.steps is not None:
            return self.steps / settings.steps
        return self.seconds / (60 * (settings.minutes or 1))

    def __repr__(self) -> str:
        return (
            f"<TrainingRun in {str(self.folder)!r}: {self.steps:,} steps in {self.seconds:.0f} s>"
        )

    def _repr_html_(self) -> str:
        title = f"Training run in {self.folder}: {self.steps:,} steps in {self.seconds:.0f} s."
        return summary_html([title, *summarise_evaluations(self.evaluations)])

    def _check_may_reuse(
        self, settings: Settings, checkpoint: Checkpoint | None
    ) -> ResumeOptions | None:
        """Refuse to continue work that depends on a user's code, unless resuming was requested.

        Returns None if the run has not played yet, and so has no work that a change could spoil.
        """
        if checkpoint is None or not checkpoint.has_played:
            return None
        reuse = ResumeOptions.of(self.folder, bool(settings.resume), settings.changed)
        users_code = _name_users_code(settings, checkpoint.meta)
        if users_code is not None:
            reuse.require_resume_flag(users_code)
        return reuse

    def _check_network(self, architecture: Architecture, checkpoint: Checkpoint) -> Architecture:
        """Check that a user's network still gives its saved logits, and return its architecture."""
        if architecture.code is not None and self._run_folder is not None:
            self._run_folder.check_code(architecture.code)
            weights = checkpoint.groups.get("network", {})
            ModulePolicy.of(TrainedNetwork(architecture, 0, weights, checkpoint.meta), self.folder)
        return own.minimise_stored_code(architecture)

    def _restore(self, checkpoint: Checkpoint) -> None:
        """Load a checkpoint into the model, and report a damaged one clearly."""
        try:
            restore_model(self.model, checkpoint)
            self.seconds = float(checkpoint.meta["seconds"])
            self._initial_weights = checkpoint.groups.get("first")
        except RippleError:
            raise
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise RippleValueError(
                f"the checkpoint in {self.folder} does not fit its run: {error!r}"
            ) from None

    def _check_sources(
        self, part: str, label: str, hashes: dict[str, str], reuse: ResumeOptions | None
    ) -> None:
        """Refuse an algorithm or an opponent that has changed, and record it as it is now."""
        with reporting_damage(self.folder):
            saved = migrations.upgrade_run_part(self._inputs.get(part, {}))
        if reuse is not None:
            check_unchanged(label, saved["sources"], hashes, reuse)
        self._inputs[part] = saved | {"sources": hashes}

    def _check_opponent(self, opponent: Entrant, reuse: ResumeOptions | None) -> None:
        """Refuse an opponent that has changed, since old and new scores could not be compared.

        Its source hashes are checked, and unless it is built in, its moves in a few saved games.
        """
        if reuse is not None and opponent.has_user_code:
            reuse.require_resume_flag(opponent.label)
        self._check_sources("opponent", opponent.label, opponent.sources.hashes, reuse)
        if opponent.version is not None or opponent.is_text:
            return
        rules = replace(self._info.settings.tables()[0], rounds=1)
        games = _SLOW_PROBE_GAMES if opponent.is_slow else _PROBE_GAMES
        sides = opponent, load_entrant("greedy")
        lineup = tuple(min(seat, 1) for seat in range(rules.players))
        probe = Chunk(sides, lineup, rules, _PROBE_SEED, range(games), replays=games)
        saved = self._inputs["opponent"]
        with backends.in_process() as backend:
            if reuse is not None and reuse.checks_for_changes and saved["games"]:
                check_same_moves(probe, saved["games"], backend, reuse)
            else:
                saved["games"] = replay_checksums(probe, backend)

    def _check_size(self) -> None:
        """Refuse a network whose checkpoint could not be read back."""
        policy = self.model.policy
        copies = 1 + SNAPSHOTS  # of the weights
        if self._initial_weights is not None:
            copies += 1
        parameters = [
            parameter for parameter in parameters_of(policy.optimizer) if parameter.requires_grad
        ]
        moments: list[Any] = parameters * _MAX_MOMENTS
        if isinstance(policy.optimizer, torch.optim.LBFGS):  # it keeps two for each past step
            moments += parameters * 2 * policy.optimizer.defaults["history_size"]
        elif isinstance(policy.optimizer, Soap):
            moments = [
                moment
                for parameter in parameters
                for moment in policy.optimizer.state_of(parameter).values()
            ]
        weights = list(policy.module.to_arrays().values())
        attributes = encode_attributes(self.model)[1].values()
        size = sum(array.nbytes for array in [*moments, *weights * copies, *attributes])
        if size > MAX_UNPACKED_BYTES * _ARRAYS_SHARE:
            raise RippleValueError(
                f"{policy.architecture} is too large: with its optimiser and its league, a "
                f"checkpoint would take {size // 2**20} MiB, and the limit is "
                f"{MAX_UNPACKED_BYTES // 2**20}"
            )

    def _train(
        self, run_folder: RunFolder | None, callback: Any, report: Callable[["TrainingRun"], None]
    ) -> None:
        """Train to the end, or until a signal or the callback asks to stop.

        If `run_folder` holds another run, that is replaced only after this one's first update.
        """
        is_new_folder = run_folder is not self._run_folder
        overwrite = run_folder is not None and is_new_folder and bool(run_folder.setup)
        self._run_folder = run_folder
        self.folder = run_folder.folder if run_folder else Path()
        with stopping.deferred(), one_blas_thread():
            started_callback = self._warm_up(callback)
            self._start_time = time.monotonic() - self.seconds
            self._last_saved = self._last_drawn = self.seconds

            initial_policy = None
            if "init" in self._inputs and not self.steps and not self.evaluations:
                initial_policy = self.model.snapshot()  # it is a candidate for the best policy
                self._evaluator.evaluate(initial_policy, 0)
            keep_going = True
            overwrite = self._group.all_gather(overwrite)[LEADER]
            if overwrite:
                keep_going = self.model.iterate(self.progress, started_callback)
            self._synchronise()
            if run_folder is not None:
                self._write_first_files(run_folder, overwrite, initial_policy)

            while keep_going and self.progress < 1 and not self._stop_agreed:
                keep_going = self.model.iterate(self.progress, started_callback)
                self._after_update()
                report(self)
            self._finish()
            if started_callback is not None:
                started_callback.on_training_end()

    def _after_update(self) -> None:
        """Log the update. Evaluate, draw the curve and save a checkpoint, if each is due."""
        self._synchronise()
        evaluator = self._evaluator
        if evaluator.steps_since_last and (self.progress >= 1 or evaluator.is_due(self.progress)):
            self._evaluate()
            self._after_evaluation()
        elif evaluator.is_quick_due(self.progress):
            evaluator.evaluate_quickly(self.model.snapshot(), self.progress)
            self._after_evaluation()
        self._log()
        if self.seconds - self._last_saved > CHECKPOINT_SECONDS:
            self._save(self.folder)
            self._last_saved = self.seconds

    def _after_evaluation(self) -> None:
        """Count the evaluation's time, and draw the curve if it has not been drawn for a while."""
        self._synchronise()
        if self.seconds - self._last_drawn > _CURVE_SECONDS:
            self._draw_curve()
            self._last_drawn = self.seconds

    def _finish(self) -> None:
        """Evaluate any steps since the last evaluation, save, and draw the final curve."""
        if self._evaluator.steps_since_last:
            self._save(self.folder)  # first, since a kill may follow a request to stop
            self._evaluate()
            self._log()
        self._save(self.folder)
        self._draw_curve()

    def _warm_up(self, callback: Any) -> BaseCallback | None:
        """Compile the kernels before the clock starts, and start the callback, if there is one."""
        model = self.model
        rules = replace(self._evaluator.tables[0], turn_limit=1)
        if not model._custom_logger:
            model.set_logger(Logger(str(self.folder), []))
        steps_left = max(0, (self._info.settings.steps or 0) - self.steps)
        total_timesteps, started_callback = model._setup_learn(steps_left, callback, False)
        for opponent in BASELINES:
            quick_pairing(model.snapshot(), opponent, rules, games=2, seed=0)
        warm_up.compile_sampling()
        module = model.policy.module
        if isinstance(module, Slots) and module.is_compiled:
            compile_backward()
            warm_up.compile_loss()
        started_callback.on_training_start({"self": model, "total_timesteps": total_timesteps}, {})
        self._group.all_gather("ready")
        self._group.is_timing = True
        return None if callback is None else started_callback

    def _write_first_files(
        self, run_folder: RunFolder, overwrite: bool, initial_policy: Any
    ) -> None:
        """Write `run.json`, a first checkpoint and a user's code, and start the TensorBoard log."""
        architecture = self.model.policy.architecture
        with run_folder.replacing() if overwrite else nullcontext(run_folder.folder) as folder:
            run_folder.write_setup(self._info.as_json(), folder)
            self._save(
                folder
            )  # first, since a folder with a policy and no checkpoint cannot resume
            if initial_policy is not None:
                self._save_policy(initial_policy, folder / BEST_FILE, steps=0)
            if architecture.code is not None:
                architecture.code.write(folder / CODE_FOLDER)
                _replace_stored_code(folder / BEST_FILE, architecture)
                if architecture.code.note:
                    log_note_once(f"the policy files in {self.folder} {architecture.code.note}.")
        self.model.logger.output_formats.append(EventLog(self.folder, self.steps))

    def _synchronise(self) -> None:
        """Adopt rank 0's clock, and agree to stop if any worker has had a signal."""
        reports = self._group.all_gather(
            [time.monotonic() - self._start_time, stopping.requesting_signal()]
        )
        self.seconds = reports[LEADER][0]
        for _, signal in reports:
            if signal is not None:
                stopping.request(signal)
                self._stop_agreed = True

    def _log(self) -> None:
        """Write the speed, the league's loss rates and the model's metrics to the log."""
        logger = self.model.logger
        logger.record("time/steps_per_second", self.steps / self.seconds)
        for index, loss_rate in enumerate(get_league(self.model).loss_rates.values()):
            logger.record(f"league/loss_rate_{index}", loss_rate)
        self.model.dump_logs()

    def _evaluate(self) -> None:
        """Evaluate the present policy, and save it as the best if it is."""
        policy = self.model.snapshot()
        if self._evaluator.evaluate(policy, self.progress):
            self._save_policy(policy, self.folder / BEST_FILE, self.steps)

    def _draw_curve(self) -> None:
        if self._group.is_leader and self.evaluations:
            with self._group.stopwatch("evaluation"):
                write_atomically(self.folder / CURVE_FILE, draw_curve(self.evaluations))

    def _checkpoint_contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the JSON metadata and the arrays of a checkpoint."""
        meta, arrays = encode_model(self.model)
        meta |= {"seconds": self.seconds, "evaluations": self.evaluations} | self._inputs
        meta |= {"run": self._info.id, "settings": self._info.fixed_settings()}
        return meta, arrays | {
            f"first/{name}": array for name, array in (self._initial_weights or {}).items()
        }

    def _save(self, folder: Path) -> None:
        """Write the checkpoint, the latest policy and `progress.csv`. Only rank 0 writes."""
        if not self._group.is_leader:
            return
        policy = self.model.snapshot()
        meta, arrays = self._checkpoint_contents()
        self._unsaved_state.report()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise Diverged
        if isinstance(policy, ModulePolicy):
            meta["sample_logits"] = policy.module.sample_logits()
        write_archive(folder / CHECKPOINT_FILE, "checkpoint", meta, arrays)
        self._save_policy(policy, folder / LATEST_FILE, self.steps)
        write_progress(folder / PROGRESS_FILE, self.evaluations)

    def _save_policy(self, policy: Any, path: Path, steps: int) -> None:
        """Write a policy file, with the commands and versions that produced it."""
        if self._group.is_leader:
            settings, commands, *_ = self._info
            provenance = {"commands": commands, "settings": settings.to_json(), "steps": steps}
            provenance["versions"] = software_versions(*LIBRARIES)
            policy.save(path, list(dict.fromkeys(settings.tables())), provenance)


def _replace_stored_code(path: Path, architecture: Architecture) -> None:
    """Rewrite a policy file with the run's present code, if its own copy differs.

    The two differ when the run's code has been migrated, as when secrets were removed from it.
    """
    if not path.exists():
        return
    saved = TrainedNetwork.read(path)
    meta, code = architecture.to_stored()
    saved_code = saved.architecture.to_stored()[1]
    if code.keys() != saved_code.keys() or any(
        not np.array_equal(code[name], saved_code[name]) for name in code
    ):
        write_archive(path, "policy", saved.meta | meta, {**saved.weights, **code})


def _name_users_code(settings: Settings, meta: Mapping[str, Any]) -> str | None:
    """Name the user's own algorithm, network or optimiser, if a checkpoint depends on one."""
    if meta["architecture"] == USER_NETWORK:
        return settings.algorithm or settings.network or "its network"
    optimiser = meta["optimiser"]["name"]
    is_known = optimiser == Soap.__name__ or hasattr(torch.optim, optimiser)
    return settings.algorithm or (None if is_known else optimiser)


def _make_model(algorithm: Any, settings: Settings, group: ProcessGroup) -> RipplePPO:
    """Construct `RipplePPO` or a subclass, from settings whose specs are already loaded."""
    kind = getattr(algorithm, "func", algorithm)
    if not (isinstance(kind, type) and issubclass(kind, RipplePPO)):
        raise RippleTypeError(f"algorithm must be a subclass of RipplePPO, not {algorithm!r}")
    names = settings.given.keys() & {"optimizer_class", "optimizer_kwargs"}
    optimizer = {name: settings.given[name] for name in names}
    model: RipplePPO = algorithm(_settings=settings, _group=group, **optimizer)
    return model
