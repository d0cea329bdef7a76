"""The `opponent` and `seat` keywords of the single-seat environments."""

import os
from collections.abc import Sequence
from typing import TypeAlias

from ..core.checks import whole_number
from ..core.rules import Rules
from ..game.options import KEYWORDS
from .baselines import Greedy, Random
from .protocol import Policy, checked_policy

Opponent: TypeAlias = str | os.PathLike[str] | Policy
SEAT_KEYWORDS = (*KEYWORDS, "opponent", "seat")
BASELINES: dict[str, type[Random | Greedy]] = {"random": Random, "greedy": Greedy}


def opponents_for(opponent: Opponent | Sequence[Opponent], rules: Rules) -> list[Policy]:
    """A policy for each other seat, from the learner's left onwards."""
    others = rules.players - 1
    if isinstance(opponent, str) or not isinstance(opponent, Sequence):
        return [_policy(opponent)] * others
    if len(opponent) != others:
        raise ValueError(
            f"{rules.players} players need one opponent or {others}, not {len(opponent)}"
        )
    return [_policy(each) for each in opponent]


def checked_seat(seat: int | None, rules: Rules) -> int | None:
    return None if seat is None else whole_number("seat", seat, 0, rules.players - 1)


def _policy(opponent: Opponent) -> Policy:
    if not isinstance(opponent, str | os.PathLike):
        return checked_policy(opponent)
    if isinstance(opponent, str) and opponent in BASELINES:
        return BASELINES[opponent]()
    from ripple_agents import load  # the one import from the layer above, hence lazy

    return checked_policy(load(opponent))
