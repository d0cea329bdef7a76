"""One thread for BLAS, as in a worker, so that rounding is the same wherever work is done."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

# The limit belongs to the whole process, so only the last thread to leave may lift it.
_limit, _lock, _users = ExitStack(), threading.Lock(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread within the block. Several threads may be in such blocks at once."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
