"""The game in words, for language models.

Start with `prompt.py`, which puts the rules and a position into a chat. `replies.py` parses the
answer. Any change to the wording or to the parser needs a new `VERSION`.
"""

from .position import describe, moves
from .prompt import VERSION, chat
from .replies import parse
from .rulebook import rules

__all__ = ["VERSION", "chat", "describe", "moves", "parse", "rules"]
