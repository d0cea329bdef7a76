"""A language model as a policy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ripple_env import View, text
from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.core.seeds import derive_seed
from ripple_env.text.prompt import Chat, retry_chat
from ripple_env.text.replies import read_reply

from ..user_code.errors import log_note_once


class Decision(NamedTuple):
    """A text policy's action, the calls that it took, and whether the fallback chose it."""

    action: int
    calls: int
    fell_back: bool


class TextPolicy:
    """A policy that asks a language model for its moves, with the standard prompt, in batches.

    An invalid reply gets one more try, with the reason. After that, a fallback plays a random legal
    move, which the position's text determines.

    Args:
        ask: Takes a list of chats, and returns a string for each. A chat is a list of
            `{"role", "content"}`. It must answer each chat on its own, and remember none.
        name: The policy's label in results.
    """

    _is_stateless = True

    def __init__(self, ask: Callable[[list[Chat]], Iterable[str]], name: str = "") -> None:
        if not callable(ask):
            raise RippleTypeError(f"ask must be a function from chats to replies, not {ask!r}")
        self.ask, self.name = ask, name

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # `ask` may hold a large model, or a connection

    def act(self, view: View) -> int:
        """Return the action for the view's seat.

        Args:
            view: The view of the seat that is to move.
        """
        if not text.moves(view):
            raise RippleValueError(f"seat {view.seat} is not to move")
        return self._act_on_views([view])[0]

    def _act_on_views(self, views: Sequence[View]) -> list[int]:
        """Return an action for each view, and log a note the first time that one falls back."""
        decisions = self._decide(views)
        if any(decision.fell_back for decision in decisions):
            log_note_once(
                f"{self.name or type(self).__name__} gave no valid reply in two tries, so a random "
                "move was played for it. This note appears only once."
            )
        return [decision.action for decision in decisions]

    def _decide(self, views: Sequence[View]) -> list[Decision]:
        """Ask about every view, and then ask again about those whose replies were invalid."""
        decisions, retries = {}, {}
        for index, reply in enumerate(self._replies([text.chat(view) for view in views])):
            action, fault = read_reply(reply, views[index])
            if action is None:
                retries[index] = retry_chat(views[index], reply, fault)
            else:
                decisions[index] = Decision(action, calls=1, fell_back=False)

        for index, reply in zip(retries, self._replies(list(retries.values())), strict=True):
            action = text.parse(reply, views[index])
            if action is None:
                decisions[index] = Decision(_fallback_action(views[index]), calls=2, fell_back=True)
            else:
                decisions[index] = Decision(action, calls=2, fell_back=False)
        return [decisions[index] for index in range(len(views))]

    def _replies(self, chats: list[Chat]) -> list[str]:
        """Call `ask` on a batch of chats, and check that it returns one reply for each."""
        count = len(chats)
        if not count:
            return []
        answer = self.ask(chats)
        if isinstance(answer, str | Mapping) or not isinstance(answer, Iterable):
            raise RippleTypeError(
                f"ask must return a list of strings, not a {type(answer).__name__}"
            )
        replies = list(answer)
        if len(replies) != count:
            raise RippleValueError(
                f"ask was given {count} chats, but returned {len(replies)} replies"
            )
        return replies


def _fallback_action(view: View) -> int:
    """Return a random legal action, which the position's text determines."""
    return view.legal_actions[derive_seed(0, text.describe(view)) % len(view.legal_actions)]
