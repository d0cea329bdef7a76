"""The chats that a model is given."""

from typing import TypeAlias

from ..game.view import View
from .position import describe
from .rulebook import rules

Chat: TypeAlias = list[dict[str, str]]

VERSION = "text-v1"
_HOW_TO_REPLY = 'End your reply with one line: "Move: " and then one of the legal moves.'
_MAX_QUOTED_CHARACTERS = 2000  # of an invalid reply, to keep the second prompt short


def chat(view: View) -> Chat:
    """Return the standard prompt, as a list of `{"role", "content"}`: the rules, then the position.

    Args:
        view: The view of the seat that is to move.
    """
    position = describe(view)
    return [
        {"role": "system", "content": rules(view.rules)},
        {"role": "user", "content": f"{position}\n{_HOW_TO_REPLY}"},
    ]


def retry_chat(view: View, reply: str, fault: str) -> Chat:
    """Return the chat for a second attempt, which quotes the invalid reply and its `fault`."""
    return [
        *chat(view),
        {"role": "assistant", "content": reply[-_MAX_QUOTED_CHARACTERS:].strip() or "(nothing)"},
        {"role": "user", "content": f"That is not valid: {fault}. {_HOW_TO_REPLY}"},
    ]
