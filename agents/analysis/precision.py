"""How precise the critics are, and which of their losses may be called mistakes.

A critic's figure for a move's loss is often wrong by a few points. So a move is a mistake only if
its loss is exact, is well beyond that error, or is confirmed by rollouts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ripple_env import Game, Rules
from ripple_env.core.cards import MIN_PLAYERS
from ripple_env.core.seeds import derive_seed
from ripple_env.game.array import GameArray

from .analyst import Analyst, untrained_rules_warning
from .gambles import wins_more_often
from .mistakes import FOR_THE_WIN, MIN_MISTAKE_POINTS
from .review import MoveReview
from .rollouts import Estimate, mean_with_interval, roll_out

# The RMS error of a loss, in points, at two to six seats: `python -m benchmarks rollouts`.
_ERRORS = {
    "champion-v0": (3.9, 3.6, 3.8, 4.2, 3.6),
    "champion-v1": (2.2, 3.3, 3.2, 3.7, 3.2),
    "champion-v2": (2.3, 2.9, 3.3, 3.0, 2.9),
}
_MEASURED_OPTIONS = ("match_by", "block_party", "five_pair_bonus", "ripple_start")
_CLEAR_LOSS = 3.0  # in errors: a larger loss needs no rollouts
_SMALLEST_ROLLED_OUT = 1.5  # points: the rollouts below could seldom confirm less
_BATCHES = (32, 96, 128)  # of rollouts; a clear case ends after the first


class RolloutLoss(NamedTuple):
    """How a move compares in rollouts with the one that the critic prefers."""

    loss: Estimate
    wins_more: bool  # does it raise the chance of winning the game, beyond chance?

    @property
    def is_confirmed(self) -> bool:
        """Whether the move loses significantly, and is not a gamble for the win."""
        return self.loss[1] > 0 and not self.wins_more


class Judgement(NamedTuple):
    """Whether a move is shown to be a mistake, and the rollouts that were needed, if any."""

    is_mistake: bool
    rollouts: RolloutLoss | None = None


def critic_error(version: str, rules: Rules) -> float | None:
    """Return the typical error of a loss, or None if it is not measured for these rules."""
    has_options = any(getattr(rules, name) != getattr(Rules(), name) for name in _MEASURED_OPTIONS)
    if has_options or untrained_rules_warning(version, rules):
        return None
    return _ERRORS[version][rules.players - MIN_PLAYERS]


def describe_precision(version: str, rules: Rules) -> str:
    """Return sentences that say how far to trust the values, and what counts as a mistake."""
    error = critic_error(version, rules)
    if error is None:
        return (
            f"The error of {version} has not been measured under these rules. Before a round's "
            "last turn, which is exact, a move is called a mistake only if rollouts confirm it."
        )
    return (
        f"At {rules.players} seats, a loss by {version} is typically off by {error:.1f} points. "
        "Before a round's last turn, which is exact, a move is called a mistake only if it loses "
        f"over {_CLEAR_LOSS * error:.1f} points, or rollouts confirm it."
    )


def is_loss_clear(version: str, move: MoveReview) -> bool:
    """Return whether the move's loss is exact, or well beyond the critic's error."""
    error = critic_error(version, move.view.rules)
    return move.exact or (error is not None and move.loss > _CLEAR_LOSS * error)


def judge_move(analyst: Analyst, move: MoveReview) -> Judgement:
    """Decide whether a move is a mistake. The answer depends only on the mover's view."""
    if move.loss < MIN_MISTAKE_POINTS or move.kind == FOR_THE_WIN:
        return Judgement(is_mistake=False)
    if is_loss_clear(analyst.version, move):
        return Judgement(is_mistake=True)
    if move.loss < _SMALLEST_ROLLED_OUT:
        return Judgement(is_mistake=False)
    position = Game.from_view(move.view, seed=0)._as_array()
    rollouts = roll_out_loss(analyst, position, move.action, move.choice, _BATCHES)
    return Judgement(rollouts.is_confirmed, rollouts)


def roll_out_loss(
    analyst: Analyst, position: GameArray, played: int, better: int, batches: Sequence[int]
) -> RolloutLoss:
    """Roll out both moves, in batches of these sizes, until the comparison is clear."""
    margins = wins = np.empty((2, 0))
    for number, rollouts in enumerate(batches):
        seed = derive_seed(number, "confirmation")
        batch = roll_out(analyst, position, [played, better], rollouts, seed)
        margins, wins = np.hstack([margins, batch.margins]), np.hstack([wins, batch.wins])
        result = RolloutLoss(mean_with_interval(margins[1] - margins[0]), wins_more_often(wins))
        may_win_more = wins[0].sum() > wins[1].sum()  # only more rollouts can tell
        if result.wins_more or result.loss[0] <= 0 or (result.is_confirmed and not may_win_more):
            break
    return result
