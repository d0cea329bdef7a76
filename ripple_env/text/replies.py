"""Finding the move in a model's reply. No pattern can backtrack far, so the time is linear."""

import re
from typing import NamedTuple

from ..core.actions import DISCARD, DRAW_STOCK, TAKE_PILE, Phase
from ..core.cards import RANK_NAMES, SLOTS
from ..core.errors import BadType
from ..game.view import View
from .position import NAMES, moves
from .spellings import moves_by_spelling, squeezed

MAX_REPLY = 200_000  # characters
_ILLEGAL = -1  # in place of the action of a move that is named but cannot be made

# A sentence is cut down to plain words, and the patterns below are written in those.
_WORD = re.compile(r"(?<![^\W_])-\d+|\d+(?:\.\d+)?|[^\W\d_]+")
_LEFT_OUT = {"the", "card", "s", "top", "of", "number"}
_SAME_AS = {
    **dict.fromkeys(("into", "on", "onto", "at"), "in"),
    **dict.fromkeys(("place", "swap", "ripple"), "put"),
    **{"your": "my", "deck": "stock", "flip": "turn up", "draw": "take"},
    **{"ace": "a", "jack": "j", "queen": "q", "king": "k"},
}
_RANK = rf"(?:{'|'.join(RANK_NAMES).casefold()})\b"
_MOVE = re.compile(
    rf"""\b(?:
        (?P<stock>take(?:\ a)?(?:\ from)?\ stock(?:\ pile)?)
      | take(?:\ (?P<top>{_RANK}))?(?:\ from)?\ (?:my\ own|my|own|player\ (?P<owner>\d))
        (?:\ discard)?\ (?P<pile>pile)
      | (?:(?P<flip>turn\ up)|put(?:\ (?P<placed>{_RANK})|\ it)?)(?:\ in)?\ slot\ (?P<slot>\S+)
        (?:\ which\ is\ face\ down|\ in\ put\ {_RANK})?
      | discard(?!\ pile)(?:\ (?P<discarded>{_RANK})|\ it)?
    )\b""",
    re.VERBOSE,
)
_SLOT = re.compile(r"\bslot (\d)\b")
_SENTENCE = re.compile(r"(?:[^\n.!?;]|\.(?=\d))+\??")
_LABEL = r"(?:move|answer|action|choice|decision)[*_\"' ]{0,4}(?:is[*_ ]{0,4})?:"
_CLEAR_LABEL = re.compile(
    rf"^[*_#>` ]{{0,8}}(?:final |my )?{_LABEL}|\\boxed|<answer>", re.MULTILINE
)
_ANY_LABEL = re.compile(rf"\b{_LABEL}")
_LIST_ITEM = re.compile(r"^ {0,8}(?:[-*+]|\d{1,2}[.)]) ", re.MULTILINE)
_IN_A_LIST = "\0"
_DOUBT = {"not", "no", "t", "never", "cannot", "avoid", "or", "either", "if", "unless", "than"}
_DOUBT |= {"maybe", "perhaps", "might", "could", "instead", "bad", "worse", "mistake", "wrong"}
_LEAD_IN = {"so", "then", "therefore", "thus", "ok", "okay", "now", "i", "ll", "will", "should"}
_LEAD_IN |= {"choose", "pick", "play", "to", "let", "me", "my", "best", "final", "move", "answer"}
_LEAD_IN |= {"is", "text"}


class Reading(NamedTuple):
    """The action, or else what is wrong with the reply."""

    action: int | None
    fault: str = ""


class _Sentence(NamedTuple):
    named: set[int]
    is_doubtful: bool  # it denies, asks or offers a choice
    is_plain: bool  # it states one move and says nothing else


def parse(reply: str, view: View) -> int | None:
    """The legal action that a reply chooses, or None if it chooses none, or might mean two.

    Args:
        reply: A move's words, alone or after any reasoning. Over 200,000 characters is invalid.
        view: The view of the seat that is to move.
    """
    return read(reply, view).action


def read(reply: str, view: View) -> Reading:
    if not isinstance(reply, str):
        raise BadType(f"a reply must be a string, not {type(reply).__name__}")
    legal = moves(view)
    if len(reply) > MAX_REPLY:
        return Reading(None, f"it has more than {MAX_REPLY:,} characters")
    # Thinking that was cut off before its closing tag is no answer.
    answer = reply.casefold().rpartition("</think>")[2].partition("<think>")[0]
    chosen = _chosen(answer, view)
    if len(chosen) > 1:
        return Reading(None, "it names more than one move")
    if not chosen:
        return Reading(None, "it states no move")
    (action,) = chosen
    return Reading(action) if action in legal else Reading(None, "that move is not legal now")


def _chosen(answer: str, view: View) -> set[int]:
    """The moves that an answer may mean.

    A label such as "Move:" settles it. Without one, so does a closing sentence that only states a
    move. Failing that, the answer must speak of one move alone.
    """
    short = moves_by_spelling(view, NAMES)
    for label in (_CLEAR_LABEL, _ANY_LABEL):
        labelled: set[int] = set()
        for text in label.split(answer)[1:]:
            line = next((line for line in text.splitlines() if _WORD.search(line)), "")
            labelled |= _stated(line.partition("</")[0], view, short)
            if _LIST_ITEM.match(line) and len(_LIST_ITEM.findall(text)) > 1:  # of options
                labelled |= _stated(text, view, short)
        if label is _ANY_LABEL and labelled:  # in mid-line, it may be part of the reasoning
            labelled |= _stated(text, view, short)
        if labelled:
            return labelled
    return _stated(answer, view, short)


def _stated(text: str, view: View, short: dict[str, int]) -> set[int]:
    words = _WORD.findall(text)
    is_one_number = sum(word[-1].isdigit() for word in words) <= 1
    if is_one_number and "?" not in text and squeezed("".join(words)) in short:
        return {short[squeezed("".join(words))]}
    parts = _SENTENCE.findall(_LIST_ITEM.sub(_IN_A_LIST, text))
    sentences = [each for each in (_sentence(part, view) for part in parts) if each.named]
    if sentences and sentences[-1].is_plain:
        return {action for each in sentences if each.is_plain for action in each.named}
    named = {action for each in sentences for action in each.named}
    return set() if len(named) == 1 and sentences[-1].is_doubtful else named


def _sentence(text: str, view: View) -> _Sentence:
    words = " ".join(
        _SAME_AS.get(word, word) for word in _WORD.findall(text) if word not in _LEFT_OUT
    )
    named = {_action(found, view) for found in _MOVE.finditer(words)}
    rest = _MOVE.sub("", words)
    others = set(rest.split())
    if not named and (slots := _SLOT.findall(rest)) and others <= {*_LEAD_IN, "slot", *slots}:
        named, others = set(map(int, slots)), set()
    elif named and min(named) < SLOTS and re.search(r"\bslot \S+ (?:and )?(?:slot )?\d", words):
        named.add(_ILLEGAL)  # a second slot follows the first
    is_doubtful = bool(others & _DOUBT) or text.endswith("?")
    is_plain = len(named) == 1 and others <= _LEAD_IN and not text.startswith(_IN_A_LIST)
    return _Sentence(named, is_doubtful, is_plain and not is_doubtful)


def _action(found: re.Match[str], view: View) -> int:
    def is_card(name: str | None, card: int | None) -> bool:
        return name is None or (card is not None and name == RANK_NAMES[card].casefold())

    if found["stock"]:
        return DRAW_STOCK
    if found["pile"]:
        owner = view.seat if found["owner"] is None else int(found["owner"])
        pile = view.discards[owner] if owner < view.rules.players else ()
        fits = bool(pile) and is_card(found["top"], pile[-1])
        return TAKE_PILE + (owner - view.seat) % view.rules.players if fits else _ILLEGAL
    if found["slot"] is None:
        return DISCARD if is_card(found["discarded"], view.held) else _ILLEGAL
    fits = bool(found["flip"]) == (view.phase == Phase.FLIP) and is_card(found["placed"], view.held)
    return int(found["slot"]) if fits and re.fullmatch("[0-9]", found["slot"]) else _ILLEGAL
