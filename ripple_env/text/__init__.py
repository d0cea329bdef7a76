"""The game in words, for language models. A change to the words or parser is a new `VERSION`."""

from .position import describe, moves
from .prompt import VERSION, chat
from .replies import parse
from .rulebook import rules

__all__ = ["VERSION", "chat", "describe", "moves", "parse", "rules"]
