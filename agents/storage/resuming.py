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
    """Does torchrun or SLURM say that it has started this command again?"""
    return any(os.getenv(name, "0") not in ("", "0") for name in _RESTART_COUNTS)


@dataclass(frozen=True)
class Reuse:
    """What the user has said about the saved work in `folder`."""

    folder: object
    is_asked_for: bool
    changed: str | None

    @classmethod
    def of(cls, folder: object, resume: bool, changed: str | None, *choices: str) -> Self:
        """Check a command's keywords. `changed` may be "keep", or one of `choices`."""
        check_choice("changed", changed, (*choices, KEEP, None))
        if not isinstance(resume, bool):
            raise RippleTypeError(
                f"resume must be True or False, not {resume!r}: give the folder as out"
            )
        if resume and not folder:
            raise RippleValueError("Cannot resume: no folder is given. Add --out (out= in Python).")
        return cls(folder, resume or changed is not None or is_restart(), changed)

    @property
    def is_checked(self) -> bool:
        return self.changed != KEEP

    def require_for(self, users_code: str) -> None:
        """Refuse to reuse work that depends on this code, unless the user has asked for that."""
        if not self.is_asked_for:
            raise RippleValueError(
                f"Cannot reuse the work in {self.folder}: it depends on your code ({users_code}), "
                "which may have changed. Add --resume (resume=True in Python) if it has not, or "
                "use another --out."
            )

    def refuse(self, cause: str, advice: str = "--changed keep") -> NoReturn:
        raise RippleValueError(
            f"Cannot resume {self.folder}: {cause}. Use another --out, or {advice}."
        )
