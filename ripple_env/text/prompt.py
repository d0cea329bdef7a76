"""The chats that a model is given."""

from typing import TypeAlias

from ..game.view import View
from .position import describe
from .rulebook import rules

Chat: TypeAlias = list[dict[str, str]]

VERSION = "text-v1"
_HOW_TO_REPLY = 'End your reply with one line: "Move: " and then one of the legal moves.'
_QUOTED = 2000  # characters of a bad reply, so that a second try fits where the first did


def chat(view: View) -> Chat:
    """The standard prompt, as a list of `{"role", "content"}`: the rules, and then the position.

    Args:
        view: The view of the seat that is to move.
    """
    position = describe(view)
    return [
        {"role": "system", "content": rules(view.rules)},
        {"role": "user", "content": f"{position}\n{_HOW_TO_REPLY}"},
    ]


def second_try(view: View, reply: str, fault: str) -> Chat:
    return [
        *chat(view),
        {"role": "assistant", "content": reply[-_QUOTED:].strip() or "(nothing)"},
        {"role": "user", "content": f"That is not valid: {fault}. {_HOW_TO_REPLY}"},
    ]
