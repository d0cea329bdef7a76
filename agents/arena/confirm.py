"""Checking a tournament's worst moves by rollouts, before they are shown."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ripple_env import Rules
from ripple_env.game.game import ONLY_ROW

from ..analysis.analyst import Analyst
from ..analysis.gambles import raises_chance
from ..analysis.mistakes import KINDS, kinds_of
from ..analysis.review import game_before
from ..analysis.rollouts import estimate, roll_out
from .audit import costliest
from .findings import WorstMove

WORST_MOVES = 5  # of each policy
_ROLLOUTS = (64, 512)  # a blunder shows in the first lot, and a finer loss gets the second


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
    actions = [move.actions[move.move - 1], move.better]
    for seed, rollouts in enumerate(_ROLLOUTS):
        (played, better), wins = roll_out(analyst, position, actions, rollouts, seed)
        mean, low, high = estimate(better - played)
        if raises_chance(wins) or high <= 0:
            return None
        # A move that may have won more often is kept for the larger lot, which can tell.
        if low > 0 and (wins[0].sum() <= wins[1].sum() or rollouts == _ROLLOUTS[-1]):
            kind = kinds_of(position, ONLY_ROW, *np.array(actions)[:, None])[0]
            return replace(move, mistake=KINDS[kind], loss_in_rollouts=[mean, low, high])
    return None
