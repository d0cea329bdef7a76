"""Ripple as pure JAX functions, for training and search on an accelerator.

This is the only second copy of the rules, and the tests compare it with the engine move by move.
Start with `env.py`, and then read `table.py`, `moves.py` and `rounds.py`.
"""

from ..core.extras import needs_extra

with needs_extra("jax"):
    from .env import Ripple, State

__all__ = ["Ripple", "State"]
