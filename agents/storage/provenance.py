"""The versions that work was done with."""

import importlib.metadata
import platform

import ripple_env


def versions(*libraries: str) -> dict[str, str]:
    own = {
        "ripple": ripple_env.__version__,
        "environment": "Ripple-v0",
        "python": platform.python_version(),
    }
    return own | {name: importlib.metadata.version(name) for name in libraries}
