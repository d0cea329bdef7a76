"""The best responses. Each is a run of the trainer, which resumes after a kill by itself."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ripple_env.core.errors import BadValue, Refusal
from ripple_env.core.types import Array

from ..arena.entrants import Entrant
from ..jobs.job import CALL
from ..policies.loading import CHECKPOINT_FILE
from ..storage import migrations
from ..storage.archive import read_meta
from ..training.train import train
from ..user_code import user_traceback
from ..user_code.fingerprint import listed
from ..user_code.reads import Reads


class Recipe(NamedTuple):
    share: float  # of `steps`. The champion's network is the wider, so this takes about equal time
    flags: dict[str, Any]
    seconds_a_step: float  # on one core of a server, and only for the first estimate


RECIPES = {
    # It starts strong, but explores little, and so misses a hole that odd play opens.
    "from the champion": Recipe(0.35, {"init": "champion", "learning_rate": 0.001}, 90e-6),
    "from nothing": Recipe(0.65, {}, 45e-6),
}


class AttackFailed(BadValue):
    """The policy failed in mid-attack, or an attacker's training did."""

    def __init__(self, message: str, traceback: str | None = None) -> None:
        super().__init__(message)
        self.traceback = traceback


@dataclass(frozen=True)
class Training:
    """A job, so that the trainer and its workers end whenever this process does."""

    folder: Path
    flags: dict[str, Any]
    target: Entrant
    needs_fresh_process = True

    def run(self, status: Array) -> tuple[str, str | None] | None:
        """If it fails, the cause and the traceback."""
        os.environ.pop("RANK", None)  # it is no worker of a torchrun that has started the attack
        status[CALL] = 1
        try:
            with Reads() as reads:
                self.target.make()
            if self.target.fingerprint and (edited := self.target.fingerprint.edited(reads)):
                return f"{listed(edited)} changed while the attack was running", None
            # Only the margin is measured, so it plays for that. The attack has checked its target.
            opponent = replace(self.target, label=migrations.TARGET)
            train(out=self.folder, opponent=opponent, win_weight=0, changed="keep", **self.flags)
        except Refusal as error:
            return str(error), getattr(error, "traceback", None)
        except Exception as error:  # whatever the policy raises
            return f"{type(error).__name__}: {error}", user_traceback(error)
        return None

    def time_limit(self, status: Array) -> None:
        return None

    def blame(self, status: Array, cause: str) -> tuple[str, None]:
        return cause, None

    def so_far(self) -> dict[str, Any]:
        """Its last checkpoint's `steps`, `seconds` and `evaluations`."""
        if not (path := self.folder / CHECKPOINT_FILE).exists():
            return {"steps": 0, "seconds": 0, "evaluations": []}
        return migrations.checkpoint(read_meta(path), ())
