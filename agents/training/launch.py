"""Tell from the environment variables how this process was started, without importing torch."""

import os

from ripple_env.core.errors import RippleValueError

_TORCHRUN_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
STORE_FILE = "RIPPLE_STORE_FILE"  # the rendezvous file of the workers that rank 0 starts
REQUEST_FILE = "request"  # their pickled settings, beside that file


def is_local_worker() -> bool:
    """Return whether rank 0 of a run started this process, as one of its workers."""
    return STORE_FILE in os.environ


def torchrun_world_size() -> int | None:
    """Return the number of workers on all machines, or None if not run by torchrun."""
    return int_variable("WORLD_SIZE") if all(map(os.getenv, _TORCHRUN_VARIABLES)) else None


def int_variable(name: str, default: str = "") -> int:
    """Read an environment variable that must hold a whole number."""
    text = os.getenv(name, default)
    if not text.isdecimal():
        raise RippleValueError(f"the variable {name} must be a whole number, not {text!r}")
    return int(text)


def usable_cores() -> int:
    """Return the number of cores, allowing for CPU affinity and a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())
