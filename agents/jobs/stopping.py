"""The one way to stop: SIGINT, SIGTERM and SIGHUP all act as Ctrl-C does."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_KILLED = 128  # plus a signal's number is the usual exit status
BROKEN_PIPE = 13  # SIGPIPE's number, which Windows does not define


@dataclass
class _Request:
    signal: int | None = None
    deferred: bool = False


_request = _Request()


def requested() -> bool:
    return _request.signal is not None


def requested_by() -> int | None:
    """The number of the signal that has asked to stop, if one has."""
    return _request.signal


def exit_status() -> int:
    return _KILLED + (_request.signal or signal.SIGINT)


def request(number: int) -> None:
    """Stop as if by this signal. Only the first request raises, so none cuts a save in half."""
    if not requested():
        _request.signal = number
        if not _request.deferred:
            raise KeyboardInterrupt


@contextmanager
def on_signals() -> Iterator[None]:
    """Within this, the first of the signals raises `KeyboardInterrupt`."""
    previous: dict[int, Callable[..., object] | int | None] = {}
    _request.signal = None
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                previous[number] = signal.signal(number, lambda number, _: request(number))
    try:
        yield
    finally:
        _request.signal = None
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def deferred() -> Iterator[None]:
    """Within this, a signal only makes `requested` true."""
    before, _request.deferred = _request.deferred, True
    try:
        yield
    finally:
        _request.deferred = before
