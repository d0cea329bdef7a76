"""An OpenSpiel adapter for the engine. Importing it registers the game "python_ripple".

`game.py` has the game and its states, and `bots.py` converts between bots and our policies.
"""

from ..core.extras import needs_extra

with needs_extra("openspiel"):
    from .bots import as_bot, as_policy

__all__ = ["as_bot", "as_policy"]
