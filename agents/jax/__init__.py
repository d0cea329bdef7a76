"""The built-in network in JAX: a champion, or a training run, as a pure function."""

from ripple_env.core.extras import needs_extra

with needs_extra("jax"):
    from .loading import load

__all__ = ["load"]
