"""Record which built-in policies some code loads, since a study's protocol forbids using them."""

from collections.abc import Iterator
from contextlib import contextmanager

_watchers: list[set[str]] = []


@contextmanager
def record_loads(versions: set[str]) -> Iterator[None]:
    """Within this block, add to `versions` each built-in policy that this process loads."""
    _watchers.append(versions)
    try:
        yield
    finally:
        _watchers.pop()


def note_loaded(version: str) -> None:
    """Tell every active `record_loads` block that this built-in policy has been loaded."""
    if version != "random":  # it knows nothing that an algorithm could learn from
        for versions in _watchers:
            versions.add(version)
