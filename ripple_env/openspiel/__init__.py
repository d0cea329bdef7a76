"""Ripple in OpenSpiel, as an adapter on the engine. Importing it registers "python_ripple"."""

from ..core.extras import needs_extra

with needs_extra("openspiel"):
    from .bots import as_bot, as_policy

__all__ = ["as_bot", "as_policy"]
