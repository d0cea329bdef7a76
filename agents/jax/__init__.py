"""The built-in network in JAX: a champion, or a training run, as a pure function.

`loading.py` has `load`. The network itself is in `networks/slots/in_jax.py`.
"""

from ripple_env.core.extras import needs_extra

with needs_extra("jax"):
    from .loading import load

__all__ = ["load"]
