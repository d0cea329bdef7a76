"""The software versions that results record."""

import functools
import importlib.metadata
import platform

import ripple_env

_library_version = functools.cache(importlib.metadata.version)


def software_versions(*libraries: str) -> dict[str, str]:
    """Return the versions of Ripple, its environment, Python and these libraries."""
    own = {
        "ripple": ripple_env.__version__,
        "environment": "Ripple-v0",
        "python": platform.python_version(),
    }
    return own | {name: _library_version(name) for name in libraries}
