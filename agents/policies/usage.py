"""Noting which built-in policies some code loads, since a study's protocol forbids them."""

from collections.abc import Iterator
from contextlib import contextmanager

_watchers: list[set[str]] = []


@contextmanager
def noting_loads(versions: set[str]) -> Iterator[None]:
    """Within this block, add to `versions` each built-in policy that this process loads."""
    _watchers.append(versions)
    try:
        yield
    finally:
        _watchers.pop()


def note_loaded(version: str) -> None:
    if version != "random":  # it knows nothing that an algorithm could learn from
        for versions in _watchers:
            versions.add(version)
