"""A training run from start to finish: learn, evaluate, save."""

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
from ..networks.architectures import USERS, Architecture
from ..networks.slots.compiled import compile_backward
from ..networks.slots.in_torch import Slots
from ..policies.loading import BEST_FILE, CHECKPOINT_FILE, LATEST_FILE, load
from ..policies.modular import ModulePolicy
from ..policies.neural import TrainedNetwork
from ..storage import migrations
from ..storage.archive import MAX_UNPACKED_BYTES, write_archive
from ..storage.folder import reporting_damage
from ..storage.provenance import software_versions
from ..storage.resuming import ResumeOptions
from ..user_code.errors import log_note_once
from ..user_code.sources import hash_sources
from . import specs, warm_up
from .checkpoint import league_of_run, restore, state_of
from .curve import draw_curve
from .distributed import LEADER, ProcessGroup
from .evaluation import BASELINES, FIRST_WEIGHTS, Evaluator
from .events import EventLog
from .extra_state import UnsavedState, encode_attributes
from .folder import CODE_FOLDER, CURVE_FILE, LIBRARIES, Checkpoint, Recorded, RunFolder
from .league import SNAPSHOTS
from .optimiser import Soap
from .parameters import parameters_of
from .ppo import Diverged, RipplePPO
from .settings import Settings

CHECKPOINT_SECONDS, _CURVE_SECONDS = 10, 30
_ROOM_FOR_ARRAYS = 0.99
_USUAL_MOMENTS = 3  # at most, that an optimiser of torch's keeps for each weight
_BEGAN_WITH = ("init", "opponent", "algorithm")  # a checkpoint's entries that tell these
_PROBE_GAMES, _SLOW_PROBE_GAMES, _PROBE_SEED = 48, 12, 20261229  # for an opponent's saved games


class TrainingRun:
    """What `train` returns.

    Attributes:
        folder: Its folder, which is a spec for its best policy.
        model: The `RipplePPO`, with the latest weights.
        seconds: Its time in training, over all the calls that it took.
        resumed_steps: The steps that it had when this call began.
    """

    def __init__(
        self,
        stored: RunFolder | None,
        recorded: Recorded,
        checkpoint: Checkpoint | None,
        group: ProcessGroup,
    ) -> None:
        """Validate the run. Nothing is written yet, and later only the leader writes."""
        self._stored, self._group, self._stop_agreed = stored, group, False
        self.folder, self.seconds = stored.folder if stored else Path(), 0.0
        settings, meta = recorded.settings, checkpoint.meta if checkpoint else {}
        settings.check_workers(group.size)
        if isinstance(settings.given.get("opponent"), Pool):
            raise RippleValueError(
                "Cannot train a run against a Pool, since a checkpoint cannot hold one. Use "
                "RipplePPO(opponent=pool), or give one policy."
            )
        self._began_with = {key: meta[key] for key in _BEGAN_WITH if key in meta}
        # Until a run has played, it holds no work that changed code could spoil.
        reuse = None
        if checkpoint is not None and checkpoint.has_played:
            reuse = ResumeOptions.of(self.folder, bool(settings.resume), settings.changed)
            if (code := _users_code(settings, meta)) is not None:
                reuse.require_resume_flag(code)
        if (algorithm := specs.load_algorithm(settings)) is not None:
            self._check_sources(
                "algorithm", str(settings.algorithm), hash_sources(algorithm).hashes, reuse
            )
        if checkpoint is None:
            settings = specs.load_for_new_model(settings, bundle_code=True, workers=group.size)
            recorded = recorded._replace(id=secrets.token_hex(8))
        else:
            settings = specs.load_for_checkpoint(settings, checkpoint, self.folder)
            architecture = self._check_network(settings.given["network"], checkpoint)
            settings = settings.with_objects(network=architecture)
        self._recorded = recorded._replace(settings=settings.without_objects())
        opponent = settings.given.get("opponent")
        if opponent is not None and group.leads:
            self._check_opponent(opponent, reuse)
        self.model = _make_model(algorithm or RipplePPO, settings, group)
        self._first: Mapping[str, Array] | None = None  # its first weights, if they are its judge
        if checkpoint is not None:
            self._restore(checkpoint)
        elif "init" in settings.given:
            self._began_with["init"] = specs.digest(settings.given["init"].weights)
            self._first = None if opponent else self.model.policy.module.export()
        self.resumed_steps = self.steps
        self._unsaved_state = UnsavedState(self.model)
        self._check_size()
        judge = {str(settings.opponent): opponent} if opponent else {}
        if self._first is not None:
            judge = {FIRST_WEIGHTS: load_entrant(self.model.policy.player(self._first))}
        self._evaluator = Evaluator(self.model, judge, "init" in self._began_with)

    @property
    def policy(self) -> Any:
        """The best policy, ready to play."""
        if not self._group.leads:  # this worker may be on a machine without the folder
            return self.model.snapshot()
        return load(self.folder, trust=True)  # it runs no code that training has not run

    @property
    def steps(self) -> int:
        """The learner's steps, in all."""
        return self.model.num_timesteps

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        """Each has `steps`, `progress` and `margins`, which maps a rival to `[mean, low, high]`."""
        return self.model.evaluations

    @property
    def progress(self) -> float:
        """The share of its length that is done. It is under 1 if a callback has stopped it."""
        settings = self._recorded.settings
        if settings.steps is not None:
            return self.steps / settings.steps
        return self.seconds / (60 * (settings.minutes or 1))

    def _check_network(self, architecture: Architecture, checkpoint: Checkpoint) -> Architecture:
        """A user's network must still give its logits, before anything is written."""
        if architecture.code is not None and self._stored is not None:
            self._stored.check_code(architecture.code)
            weights = checkpoint.groups.get("network", {})
            ModulePolicy.of(TrainedNetwork(architecture, 0, weights, checkpoint.meta), self.folder)
        return own.trimmed(architecture)

    def _restore(self, checkpoint: Checkpoint) -> None:
        try:
            restore(self.model, checkpoint)
            self.seconds, self._first = (
                float(checkpoint.meta["seconds"]),
                checkpoint.groups.get("first"),
            )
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
            saved = migrations.upgrade_run_part(self._began_with.get(part, {}))
        if reuse is not None:
            check_unchanged(label, saved["sources"], hashes, reuse)
        self._began_with[part] = saved | {"sources": hashes}

    def _check_opponent(self, opponent: Entrant, reuse: ResumeOptions | None) -> None:
        """Scores against another opponent could not be compared with those so far."""
        if reuse is not None and opponent.has_user_code:
            reuse.require_resume_flag(opponent.label)
        self._check_sources("opponent", opponent.label, opponent.sources.hashes, reuse)
        if opponent.version is not None or opponent.is_text:
            return
        rules = replace(self._recorded.settings.tables()[0], rounds=1)
        games = _SLOW_PROBE_GAMES if opponent.is_slow else _PROBE_GAMES
        sides = opponent, load_entrant("greedy")
        lineup = tuple(min(seat, 1) for seat in range(rules.players))
        probe = Chunk(sides, lineup, rules, _PROBE_SEED, range(games), replays=games)
        saved = self._began_with["opponent"]
        with backends.in_process() as backend:
            if reuse is not None and reuse.checks_for_changes and saved["games"]:
                check_same_moves(probe, saved["games"], backend, reuse)
            else:
                saved["games"] = replay_checksums(probe, backend)

    def _check_size(self) -> None:
        """Refuse a network whose checkpoint could not be read back."""
        policy, copies = self.model.policy, 1 + SNAPSHOTS + (self._first is not None)
        layers = [layer for layer in parameters_of(policy.optimizer) if layer.requires_grad]
        moments: list[Any] = layers * _USUAL_MOMENTS
        if isinstance(policy.optimizer, torch.optim.LBFGS):  # it keeps two for each past step
            moments += layers * 2 * policy.optimizer.defaults["history_size"]
        elif isinstance(policy.optimizer, Soap):
            moments = [
                moment for layer in layers for moment in policy.optimizer.state_of(layer).values()
            ]
        weights = list(policy.module.export().values())
        attributes = encode_attributes(self.model)[1].values()
        size = sum(array.nbytes for array in [*moments, *weights * copies, *attributes])
        if size > MAX_UNPACKED_BYTES * _ROOM_FOR_ARRAYS:
            raise RippleValueError(
                f"{policy.architecture} is too large: with its optimiser and its league, a "
                f"checkpoint would take {size // 2**20} MiB, and the limit is "
                f"{MAX_UNPACKED_BYTES // 2**20}"
            )

    def _train(
        self, stored: RunFolder | None, callback: Any, report: Callable[["TrainingRun"], None]
    ) -> None:
        """Train to the end, or until a signal or the callback asks to stop.

        If `stored` holds another run, that stays until this one has made an update.
        """
        model, evaluator = self.model, self._evaluator
        overwrite = stored is not None and stored is not self._stored and bool(stored.setup)
        self._stored, self.folder = stored, stored.folder if stored else Path()
        with stopping.deferred(), one_blas_thread():
            listener = self._warm_up(callback)
            self._started, saved, drawn = (
                time.monotonic() - self.seconds,
                self.seconds,
                self.seconds,
            )
            first = None
            if "init" in self._began_with and not self.steps and not self.evaluations:
                evaluator.evaluate(first := model.snapshot(), 0)  # they compete for `best.npz`
            goes_on = True
            if overwrite := self._group.all_gather(overwrite)[LEADER]:
                goes_on = model.iterate(self.progress, listener)
            self._synchronise()
            if stored is not None:
                self._open(stored, overwrite, first)
            while goes_on and self.progress < 1 and not self._stop_agreed:
                goes_on = model.iterate(self.progress, listener)
                self._synchronise()
                if evaluator.steps_since_last and (
                    self.progress >= 1 or evaluator.is_due(self.progress)
                ):
                    self._evaluate()
                    self._synchronise()
                    if self.seconds - drawn > _CURVE_SECONDS:
                        self._draw_curve()
                        drawn = self.seconds
                self._log()
                if self.seconds - saved > CHECKPOINT_SECONDS:
                    self._save(self.folder)
                    saved = self.seconds
                report(self)
            if evaluator.steps_since_last:
                self._save(self.folder)  # first, since a kill may follow a request to stop
                self._evaluate()
                self._log()
            self._save(self.folder)
            self._draw_curve()
            if listener is not None:
                listener.on_training_end()

    def _warm_up(self, callback: Any) -> BaseCallback | None:
        """Compile the kernels off the clock, so that a first run gets its full time too."""
        model, rules = self.model, replace(self._evaluator.tables[0], turn_limit=1)
        if not model._custom_logger:
            model.set_logger(Logger(str(self.folder), []))
        left = max(0, (self._recorded.settings.steps or 0) - self.steps)
        total_timesteps, listener = model._setup_learn(left, callback, False)
        for opponent in BASELINES:
            quick_pairing(model.snapshot(), opponent, rules, games=2, seed=0)
        warm_up.compile_sampling()
        if isinstance(module := model.policy.module, Slots) and module.is_compiled:
            compile_backward()
            warm_up.compile_loss()
        listener.on_training_start({"self": model, "total_timesteps": total_timesteps}, {})
        self._group.all_gather("ready")
        self._group.on_the_clock = True
        return None if callback is None else listener

    def _open(self, stored: RunFolder, overwrite: bool, first: Any) -> None:
        with stored.replacing() if overwrite else nullcontext(stored.folder) as place:
            stored.write_setup(self._recorded.as_json(), place)
            self._save(place)  # first, since a folder with a policy and no checkpoint cannot resume
            if first is not None:
                self._save_policy(first, place / BEST_FILE, steps=0)
            if (code := self.model.policy.architecture.code) is not None:
                code.write(place / CODE_FOLDER)
                _replace_stored_code(place / BEST_FILE, self.model.policy.architecture)
                if code.note:
                    log_note_once(f"the policy files in {self.folder} {code.note}.")
        self.model.logger.output_formats.append(EventLog(self.folder, self.steps))

    def _synchronise(self) -> None:
        """All go by the leader's clock, and stop together if any one has been asked to."""
        reports = self._group.all_gather(
            [time.monotonic() - self._started, stopping.requesting_signal()]
        )
        self.seconds = reports[LEADER][0]
        for _, signal in reports:
            if signal is not None:
                stopping.request(signal)
                self._stop_agreed = True

    def _log(self) -> None:
        logger = self.model.logger
        logger.record("time/steps_per_second", self.steps / self.seconds)
        for index, loss_rate in enumerate(league_of_run(self.model).loss_rates.values()):
            logger.record(f"league/loss_rate_{index}", loss_rate)
        self.model.dump_logs()

    def _evaluate(self) -> None:
        if self._evaluator.evaluate(policy := self.model.snapshot(), self.progress):
            self._save_policy(policy, self.folder / BEST_FILE, self.steps)

    def _draw_curve(self) -> None:
        if self._group.leads and self.evaluations:
            with self._group.watch("evaluation"):
                write_atomically(self.folder / CURVE_FILE, draw_curve(self.evaluations))

    def _state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON and arrays for a checkpoint."""
        meta, arrays = state_of(self.model)
        meta |= {"seconds": self.seconds, "evaluations": self.evaluations} | self._began_with
        meta |= {"run": self._recorded.id, "settings": self._recorded.lasting()}
        return meta, arrays | {
            f"first/{name}": array for name, array in (self._first or {}).items()
        }

    def _save(self, folder: Path) -> None:
        if not self._group.leads:
            return
        policy, (meta, arrays) = self.model.snapshot(), self._state()
        self._unsaved_state.report()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise Diverged
        if isinstance(policy, ModulePolicy):
            meta["sample_logits"] = policy.module.sample_logits()
        write_archive(folder / CHECKPOINT_FILE, "checkpoint", meta, arrays)
        self._save_policy(policy, folder / LATEST_FILE, self.steps)

    def _save_policy(self, policy: Any, path: Path, steps: int) -> None:
        if self._group.leads:
            settings, commands, *_ = self._recorded
            provenance = {"commands": commands, "settings": settings.to_json(), "steps": steps}
            provenance["versions"] = software_versions(*LIBRARIES)
            policy.save(path, list(dict.fromkeys(settings.tables())), provenance)


def _replace_stored_code(path: Path, architecture: Architecture) -> None:
    """Give an earlier policy file the run's present code. Ripple 0.4 left secrets in it."""
    if not path.exists():
        return
    saved = TrainedNetwork.read(path)
    meta, code = architecture.stored()
    saved_code = saved.architecture.stored()[1]
    if code.keys() != saved_code.keys() or any(
        not np.array_equal(code[name], saved_code[name]) for name in code
    ):
        write_archive(path, "policy", saved.meta | meta, {**saved.weights, **code})


def _users_code(settings: Settings, meta: Mapping[str, Any]) -> str | None:
    """Name the user's own algorithm, network or optimiser, if a checkpoint depends on one."""
    if meta["architecture"] == USERS:
        return settings.algorithm or settings.network or "its network"
    optimiser = meta["optimiser"]["name"]
    is_known = optimiser == Soap.__name__ or hasattr(torch.optim, optimiser)
    return settings.algorithm or (None if is_known else optimiser)


def _make_model(algorithm: Any, settings: Settings, group: ProcessGroup) -> RipplePPO:
    kind = getattr(algorithm, "func", algorithm)
    if not (isinstance(kind, type) and issubclass(kind, RipplePPO)):
        raise RippleTypeError(f"algorithm must be a subclass of RipplePPO, not {algorithm!r}")
    names = settings.given.keys() & {"optimizer_class", "optimizer_kwargs"}
    optimizer = {name: settings.given[name] for name in names}
    model: RipplePPO = algorithm(_settings=settings, _group=group, **optimizer)
    return model
