"""The one way to stop: SIGINT, SIGTERM, SIGHUP and SIGUSR1 all act as Ctrl-C does."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# Clusters send SIGUSR1 as a warning of pre-emption.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")
SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_SIGNAL_EXIT_OFFSET = 128  # plus a signal's number is the usual exit status
BROKEN_PIPE = 13  # SIGPIPE's number, which Windows does not define


@dataclass
class _Request:
    """The process's request to stop: the signal that made it, and whether handlers are set."""

    signal: int | None = None
    is_listening: bool = False


class _ThisThread(threading.local):
    defers = False


_request, _this_thread = _Request(), _ThisThread()


def is_requested() -> bool:
    """Return whether a signal has asked this process to stop."""
    return _request.signal is not None


def requesting_signal() -> int | None:
    """Return the number of the signal that has asked this process to stop, or None."""
    return _request.signal


def exit_status() -> int:
    """Return the shell's usual exit status for the signal that stopped the command."""
    return _SIGNAL_EXIT_OFFSET + (_request.signal or signal.SIGINT)


def request(number: int) -> None:
    """Stop as if by this signal. Only the first request raises, so none can interrupt a save."""
    if not is_requested():
        _request.signal = number
        if not _this_thread.defers:
            raise KeyboardInterrupt


@contextmanager
def handling_signals() -> Iterator[None]:
    """Make the first of the signals raise `KeyboardInterrupt` within the block."""
    if _request.is_listening:  # a command has called a function that listens too
        yield
        return
    previous: dict[int, Callable[..., object] | int | None] = {}
    _request.signal, _request.is_listening = None, True
    if threading.current_thread() is threading.main_thread():
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                previous[number] = signal.signal(number, lambda number, _: request(number))
    try:
        yield
    finally:
        _request.signal, _request.is_listening = None, False
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def deferred() -> Iterator[None]:
    """Defer signals within the block: they raise nothing, and only make `is_requested` true."""
    before, _this_thread.defers = _this_thread.defers, True
    try:
        yield
    finally:
        _this_thread.defers = before
