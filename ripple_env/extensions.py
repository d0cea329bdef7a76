"""The two things that the environments take from `ripple_agents`, and only when asked for them."""

import os
from typing import Any


def load_policy(spec: str | os.PathLike[str]) -> Any:
    from ripple_agents.policies.loading import load_opponent

    return load_opponent(spec)


def luck_correction() -> Any:
    """`luck=True` removes the luck, always with `luck-v0`."""
    from ripple_agents.luck import Luck

    return Luck()
