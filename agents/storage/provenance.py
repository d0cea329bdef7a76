"""The versions that work was done with."""

import functools
import importlib.metadata
import platform

import ripple_env

_library_version = functools.cache(importlib.metadata.version)


def versions(*libraries: str) -> dict[str, str]:
    own = {
        "ripple": ripple_env.__version__,
        "environment": "Ripple-v0",
        "python": platform.python_version(),
    }
    return own | {name: _library_version(name) for name in libraries}
