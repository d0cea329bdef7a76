"""The best responses. Each is a run of `ripple-train`, which carries on after a kill by itself."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ripple_env.core.errors import BadValue
from ripple_env.core.files import write_atomically
from ripple_env.core.types import Array
from ripple_env.policies.protocol import Policy

from ..archive import read_meta
from ..arena.entrants import Entrant
from ..jobs.processes import worker_command, worker_variables
from ..policies.loading import CHECKPOINT_FILE
from ..user_code import pickling
from ..user_code.fingerprint import listed
from ..user_code.reads import Reads

TARGET_SPEC = f"{__name__}:target"  # so any policy can be the opponent, and the folder can move
_TARGET_FILE = "RIPPLE_TARGET_FILE"
_TRAINER = "ripple_agents.cli.train"
# An attacker plays for the margin alone, since that is what is measured.
_SHARED_FLAGS = ("--opponent", TARGET_SPEC, "--win-weight=0", "--changed=keep")


class Recipe(NamedTuple):
    share: float  # of `steps`. The champion's network is the wider, so this takes about equal time
    flags: tuple[str, ...]  # {champion} stands for the attack's
    seconds_a_step: float  # on one core of a server, and only for the first estimate


RECIPES = {
    # It starts strong, but explores little, and so misses a hole that odd play opens.
    "from the champion": Recipe(
        0.35,
        ("--init={champion}", "--learning-rate=0.001", "--entropy=0.008", "--barrier=0.1"),
        90e-6,
    ),
    "from nothing": Recipe(0.65, (), 45e-6),
}


class AttackFailed(BadValue):
    """The policy failed in mid-attack, or an attacker's training did."""

    def __init__(self, message: str, traceback: str | None = None) -> None:
        super().__init__(message)
        self.traceback = traceback


def target() -> Policy:
    """In a trainer's process: the policy under attack, unless its files have been edited since."""
    if _TARGET_FILE not in os.environ:
        raise BadValue(
            "this run is an attack's attacker: repeat its ripple-exploit command, or start a run "
            "from it with --init and --opponent"
        )
    entrant: Entrant = pickling.loads(Path(os.environ[_TARGET_FILE]).read_bytes())
    with Reads() as reads:
        policy = entrant.make()
    if entrant.fingerprint and (edited := entrant.fingerprint.edited(reads)):
        raise BadValue(f"{listed(edited)} changed while the attack was running")
    return policy


@dataclass(frozen=True)
class Training:
    """A job, so that the trainer and its workers end whenever this process does."""

    folder: Path
    flags: tuple[str, ...]
    target: Entrant
    needs_fresh_process = True

    def run(self, status: Array) -> tuple[int, str]:
        """The trainer's exit status, and its errors."""
        # The trainer is no worker of the torchrun that may have started this command.
        variables = {name: each for name, each in worker_variables().items() if name != "RANK"}
        with contextlib.ExitStack() as stack:
            file = self.folder.with_suffix(".target")
            file.parent.mkdir(exist_ok=True)
            stack.callback(file.unlink, missing_ok=True)
            write_atomically(file, pickling.dumps(self.target))
            ended = subprocess.run(
                worker_command(_TRAINER, *self.flags, *_SHARED_FLAGS, f"--out={self.folder}"),
                env=variables | {_TARGET_FILE: str(file)},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                errors="backslashreplace",
            )
        return ended.returncode, ended.stderr

    def time_limit(self, status: Array) -> None:
        return None

    def blame(self, status: Array, cause: str) -> tuple[int, str]:
        return 1, cause

    def so_far(self) -> dict[str, Any]:
        """Its last checkpoint's `steps`, `seconds` and `evaluations`."""
        path = self.folder / CHECKPOINT_FILE
        return read_meta(path) if path.exists() else {"steps": 0, "seconds": 0, "evaluations": []}

    def failure(self, name: str, status: int, errors: str) -> AttackFailed:
        lines = [line for line in errors.splitlines() if not line.startswith("training ")]
        cause = lines[-1].removeprefix("error: ") if lines else f"its exit status was {status}"
        start = next((at for at, line in enumerate(lines) if line.startswith("Traceback")), None)
        return AttackFailed(
            f"the attacker {name} stopped as it trained against {self.target.label}: {cause}. "
            "Its last checkpoint stands",
            None if start is None else "\n".join(lines[start:]),
        )
