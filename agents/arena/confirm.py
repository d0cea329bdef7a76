"""Checking a tournament's worst moves by rollouts, before they are shown."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ripple_env import Rules
from ripple_env.game.game import ONLY_ROW

from ..analysis.analyst import Analyst
from ..analysis.mistakes import MISTAKE_KINDS, classify_mistakes
from ..analysis.precision import roll_out_loss
from ..analysis.review import game_before
from .audit import costliest
from .findings import WorstMove

WORST_MOVES = 5  # of each policy
_BATCHES = (64, 448)  # of rollouts: a blunder shows in the first, and a finer loss needs both


def confirmed(analyst: Analyst, moves: Iterable[WorstMove], rules: Rules) -> list[WorstMove]:
    """Each policy's costliest moves that rollouts find costly too, costliest first."""
    counts: Counter[str] = Counter()
    kept = []
    for move in costliest(moves):
        if counts[move.policy] < WORST_MOVES and (checked := _checked(analyst, move, rules)):
            counts[move.policy] += 1
            kept.append(checked)
    return kept


def _checked(analyst: Analyst, move: WorstMove, rules: Rules) -> WorstMove | None:
    position = game_before(move.replay(rules), move.move - 1)._as_array()
    played = move.actions[move.move - 1]
    rollouts = roll_out_loss(analyst, position, played, move.better, _BATCHES)
    if not rollouts.is_confirmed:
        return None
    kind = classify_mistakes(position, ONLY_ROW, np.array([played]), np.array([move.better]))[0]
    return replace(move, mistake=MISTAKE_KINDS[kind], loss_in_rollouts=list(rollouts.loss))
