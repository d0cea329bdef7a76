"""The built-in network in JAX, and the recipe that trains `champion-v1` with it."""

from ripple_env.core.extras import needs_extra

with needs_extra("jax"):
    from .loading import load

__all__ = ["load"]
