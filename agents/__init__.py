"""Policies for Ripple, and the means to train and benchmark them."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .analysis.values import move_values
    from .arena.results import PolicyFailure, Results
    from .arena.tournament import evaluate
    from .attack.attack import exploit
    from .attack.results import Exploit
    from .policies.loading import load
    from .policies.sb3 import from_sb3
    from .policies.search import Search
    from .study.results import Study
    from .study.study import run_study
    from .study.task import Task
    from .training.callbacks import EvaluationCallback, ResultsCallback, SelfPlayCallback
    from .training.league import League

__all__ = [
    "EvaluationCallback",
    "Exploit",
    "League",
    "PolicyFailure",
    "Results",
    "ResultsCallback",
    "Search",
    "SelfPlayCallback",
    "Study",
    "Task",
    "evaluate",
    "exploit",
    "from_sb3",
    "load",
    "move_values",
    "run_study",
]

# Loaded on first use, so that `--help` answers at once, and only training imports torch.
_HOMES = {
    "EvaluationCallback": ".training.callbacks",
    "League": ".training.league",
    "PolicyFailure": ".arena.results",
    "Results": ".arena.results",
    "ResultsCallback": ".training.callbacks",
    "Search": ".policies.search",
    "SelfPlayCallback": ".training.callbacks",
    "Study": ".study.results",
    "Task": ".study.task",
    "run_study": ".study.study",
    "move_values": ".analysis.values",
    "evaluate": ".arena.tournament",
    "exploit": ".attack.attack",
    "Exploit": ".attack.results",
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
