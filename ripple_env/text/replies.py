"""Reading the move in a model's reply.

The parser never searches prose for a move. A rejected reply gets a second try, whereas a misread
one would be scored as the model's own choice. Every pattern that scans a whole reply has a bounded
length, so the time is linear.
"""

import re
from typing import NamedTuple

from ..core.actions import DISCARD, DRAW_STOCK, TAKE_PILE, Phase
from ..core.cards import NO_CARD, RANK_NAMES
from ..core.errors import RippleTypeError
from ..game.view import View
from ..game.words import pile_owner
from .position import moves

_THINKING = r"(?:think|thinking|reasoning)"
_REASONING_START = re.compile(rf"[<\[◁]{_THINKING}[>\]▷]")
_REASONING_END = re.compile(rf"[<\[◁]/{_THINKING}[>\]▷]|assistantfinal|final<\|message\|>")
_LABEL = re.compile(r"(?:move|answer|action|choice|decision)(?: is)?[*_\" ]{0,4}:|\\boxed|<answer>")
_SENTENCE_START = re.compile(r"[\n.!{]|, ?\"")
# Only these words may stand before a label in its sentence, so "Worst move:" chooses nothing.
_LEAD_IN = {"so", "therefore", "here", "is", "my", "final", "best", "chosen", "corrected"}
_LEAD_IN |= {"revised", "move", "answer"}
# Markup, the punctuation that changes no meaning, and the tokens that end a model's turn.
_IGNORED = re.compile(
    r"</\w{1,9}>|<\|\w{1,20}\|>|\\text(?:bf)?|\bthe\b|-(?!\d)|[*_`\"'\u2019.,:!#$>()\[\]{}\\]"
)
_RANK_WORDS = {"ace": "a", "jack": "j", "queen": "q", "king": "k"}
_NO_ANSWER = "it was cut off, or has no answer"


class ParsedReply(NamedTuple):
    """The action that a reply chooses, or else None and what is wrong with the reply."""

    action: int | None
    fault: str = ""


def parse(reply: str, view: View) -> int | None:
    """Return the legal action that a reply chooses, or None if the reply is not valid.

    All the text after the last label, such as "Move:", must be one legal move. A reply with no
    label must be nothing but a move.

    Args:
        reply: The model's text, with any reasoning.
        view: The view of the seat that is to move.
    """
    return read_reply(reply, view).action


def read_reply(reply: str, view: View) -> ParsedReply:
    """Like `parse`, but an invalid reply comes with the reason, for the model's second try."""
    if not isinstance(reply, str):
        raise RippleTypeError(f"a reply must be a string, not {type(reply).__name__}")
    legal_moves, reply = moves(view), reply.casefold().strip()
    if not reply:
        return ParsedReply(None, _NO_ANSWER)
    last_line = reply.splitlines()[-1].strip()
    for action, words in legal_moves.items():  # the line that the prompt asks for always counts
        if last_line == f"move: {words.casefold()}":
            return ParsedReply(action)

    answer = _REASONING_END.split(reply)[-1]
    if not answer or _REASONING_START.search(answer):
        return ParsedReply(None, _NO_ANSWER)
    *before_labels, move = _LABEL.split(answer)
    if before_labels:
        lead_in = _SENTENCE_START.split(" ".join(before_labels))[-1]
        if not _LEAD_IN.issuperset(_normalised_words(lead_in)):
            return ParsedReply(None, 'its last label does not start a line, as "Move:" must')

    phrase = " ".join(_normalised_words(move))
    actions = [
        action for action in legal_moves if re.fullmatch(_action_pattern(view, action), phrase)
    ]
    if len(actions) == 1:
        return ParsedReply(actions[0])
    if not before_labels:
        return ParsedReply(None, 'it has no "Move:" line')
    return ParsedReply(None, "what follows its last label is not exactly one of the legal moves")


def _normalised_words(text: str) -> list[str]:
    """Split text into words, without markup or punctuation, and with short rank names."""
    return [_RANK_WORDS.get(word, word) for word in _IGNORED.sub(" ", text).split()]


def _action_pattern(view: View, action: int) -> str:
    """Return a regular expression for the ways to word an action, in normalised words."""
    if action == DRAW_STOCK:
        return "((draw|take) (a )?(new |top )?(card )?(from |of )?)?(stock|deck)( ?pile)?"
    if action >= TAKE_PILE:
        owner = pile_owner(view, action)
        card, whose = _card_name(view.discards[owner][-1]), f"player {owner}( s)?"
        if owner == view.seat:
            whose += "|my|(my |your )?own"
        named_pile = f"(({card}|top card) )?(from |of )?({whose})(( discard)? pile)?"
        return f"(take|draw) ({named_pile}|{card} from (discard )?pile)"
    if view.held is None:
        return f"((turn up|flip|reveal) (card in )?)?(slot )?{action}"

    held = f"( ({_card_name(view.held)}|it|card))?"
    if action == DISCARD:
        return f"discard{held}" + ("|stop" if view.phase == Phase.RIPPLE else "")
    there = view.grids[view.seat].flat[action]
    detail = "(which is )?face down" if there == NO_CARD else f"in place of {_card_name(there)}"
    verb = f"(put|place|play|swap|ripple){held}( face up)?( in| into| on| at)?"
    pattern = f"({verb} )?slot {action}( {detail})?"
    # A number alone is a slot, unless it could mean the card in hand.
    return pattern if str(action) == _card_name(view.held) else f"{pattern}|{action}"


def _card_name(card: int) -> str:
    return RANK_NAMES[card].casefold()
