"""Policies for Ripple, and the means to train and benchmark them."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .arena.results import PolicyFailure, Results
    from .arena.tournament import evaluate
    from .policies.loading import load
    from .policies.sb3 import from_sb3
    from .policies.search import Search

__all__ = ["PolicyFailure", "Results", "Search", "evaluate", "from_sb3", "load"]

# Loaded on first use, so that `--help` answers at once.
_HOMES = {
    "PolicyFailure": ".arena.results",
    "Results": ".arena.results",
    "Search": ".policies.search",
    "evaluate": ".arena.tournament",
    "from_sb3": ".policies.sb3",
    "load": ".policies.loading",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)


if __name__ == "agents":  # imported from a checkout, by the folder's name
    if importlib.util.find_spec("ripple_agents") is None:
        raise ImportError("Ripple is not installed: run `pip install -e .` in the checkout")
    importlib.import_module("ripple_agents._alias").install(__name__)
