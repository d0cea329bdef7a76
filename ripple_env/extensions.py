"""The only two things that the environments import from `ripple_agents`, both on demand."""

import os
from typing import Any


def load_policy(spec: str | os.PathLike[str]) -> Any:
    """Load an opponent that is not one of the two baselines."""
    from ripple_agents.policies.loading import load_opponent

    return load_opponent(spec)


def luck_correction() -> Any:
    """Return the correction that `luck=True` applies to rewards, which is always `luck-v0`."""
    from ripple_agents.luck import Luck

    return Luck()
