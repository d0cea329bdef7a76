"""Better errors for libraries that only an optional extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add the `pip install` command for `extra` to any `ModuleNotFoundError` in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error}: run `pip install ".[{extra}]"` in the checkout', name=error.name
        ) from error
