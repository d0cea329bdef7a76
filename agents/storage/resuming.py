"""When saved work may be reused. Training, tournaments, studies and attacks share this rule.

No check can find every change in a user's code. So work that depends on such code is reused only
when the user asks, and even then not if a cheap check finds a change.
"""

import os
from dataclasses import dataclass
from typing import NoReturn, Self

from ripple_env.core.checks import check_choice
from ripple_env.core.errors import RippleTypeError, RippleValueError

KEEP, REDO = "keep", "redo"
_RESTART_COUNTS = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")


def is_restart() -> bool:
    """Return whether torchrun or SLURM reports that it has restarted this command."""
    return any(os.getenv(name, "0") not in ("", "0") for name in _RESTART_COUNTS)


@dataclass(frozen=True)
class ResumeOptions:
    """The user's `--resume` and `--changed` options, for the saved work in `folder`."""

    folder: object
    is_requested: bool
    changed: str | None

    @classmethod
    def of(cls, folder: object, resume: bool, changed: str | None, *choices: str) -> Self:
        """Validate a command's keywords. `changed` may be None, "keep" or one of `choices`."""
        check_choice("changed", changed, (*choices, KEEP, None))
        if not isinstance(resume, bool):
            raise RippleTypeError(
                f"resume must be True or False, not {resume!r}: give the folder as out"
            )
        if resume and not folder:
            raise RippleValueError("Cannot resume: no folder is given. Add `out=`.")
        return cls(folder, resume or changed is not None or is_restart(), changed)

    @property
    def checks_for_changes(self) -> bool:
        """Whether changed code is refused. `--changed keep` turns that off."""
        return self.changed != KEEP

    def require_resume_flag(self, users_code: str) -> None:
        """Refuse to reuse work that depends on a user's code, unless that was requested."""
        if not self.is_requested:
            raise RippleValueError(
                f"Cannot reuse the work in {self.folder}: it depends on your code ({users_code}), "
                "which may have changed. Add `resume=True` if it has not, or "
                "use another `out=`."
            )

    def refuse(self, cause: str, advice: str = '`changed="keep"`') -> NoReturn:
        """Raise the error for saved work that cannot be reused, with a cause and a way out."""
        raise RippleValueError(
            f"Cannot resume {self.folder}: {cause}. Use another `out=`, or {advice}."
        )
