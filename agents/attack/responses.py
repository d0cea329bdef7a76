"""The best responses. Each is a run of the trainer, which resumes after a kill by itself."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ripple_env.core.errors import RippleError
from ripple_env.core.types import Array

from ..arena.entrants import Entrant
from ..jobs.job import CALL, Job
from ..policies.loading import CHECKPOINT_FILE
from ..storage import migrations
from ..storage.archive import read_meta
from ..training.train import train
from ..user_code.errors import describe_error


class Recipe(NamedTuple):
    """How one attacker is trained."""

    share: float  # of `steps`. The champion's network is the wider, so this takes about equal time
    flags: dict[str, Any]
    seconds_per_step: float  # on one core of a server, and only for the first estimate


RECIPES = {
    # It starts strong, but explores little, and so misses a hole that odd play opens.
    "from the champion": Recipe(0.35, {"init": "champion", "learning_rate": 0.001}, 90e-6),
    "from nothing": Recipe(0.65, {}, 45e-6),
}


@dataclass(frozen=True)
class TrainingJob(Job):
    """Trains one attacker. It is a job, so that the trainer ends whenever this process does."""

    folder: Path
    flags: dict[str, Any]
    target: Entrant

    def run(self, status: Array) -> tuple[str, str | None] | None:
        """Train to the end. Return None, or if it fails, the cause and the traceback."""
        os.environ.pop("RANK", None)  # it is not a worker of any torchrun that started the attack
        status[CALL] = 1
        try:
            self.target.make()  # before anything else imports the user's modules
            # Only the margin is measured, so it plays for that. The attack has checked its target.
            opponent = replace(self.target, label=migrations.TARGET)
            train(out=self.folder, opponent=opponent, win_weight=0, changed="keep", **self.flags)
        except RippleError as error:
            return str(error), getattr(error, "details", None)
        except Exception as error:  # whatever the policy raises
            failure = describe_error(error)
            return str(failure), failure.details
        return None

    def result_for_dead_call(self, status: Array, cause: str) -> tuple[str, None]:
        return cause, None

    def saved_progress(self) -> dict[str, Any]:
        """Return the `steps`, `seconds` and `evaluations` of its last checkpoint."""
        path = self.folder / CHECKPOINT_FILE
        if not path.exists():
            return {"steps": 0, "seconds": 0, "evaluations": []}
        return migrations.upgrade_checkpoint(read_meta(path), {})
