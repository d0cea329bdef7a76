"""How this process was started, as its environment variables tell. It does not import torch."""

import os

from ripple_env.core.errors import RippleValueError

_TORCHRUN = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
STORE_FILE = "RIPPLE_STORE_FILE"  # set for the helpers that a leader starts
REQUEST_FILE = "request"  # beside that file


def is_helper() -> bool:
    """Was this process started by its leader?"""
    return STORE_FILE in os.environ


def launched_workers() -> int | None:
    """How many workers torchrun has started, on all machines, if it started this one."""
    return variable("WORLD_SIZE") if all(map(os.getenv, _TORCHRUN)) else None


def variable(name: str, default: str = "") -> int:
    if not (text := os.getenv(name, default)).isdecimal():
        raise RippleValueError(f"the variable {name} must be a whole number, not {text!r}")
    return int(text)


def usable_cores() -> int:
    """It heeds the affinity, and a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())
