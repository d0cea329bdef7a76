"""Ripple as pure JAX functions. It is the rules' only second copy: tests hold it to the engine."""

from ..core.extras import needs_extra

with needs_extra("jax"):
    from .env import Ripple, State

__all__ = ["Ripple", "State"]
