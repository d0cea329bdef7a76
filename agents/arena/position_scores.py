"""Scoring moves on the frozen positions, beside each other and beside the baselines."""

from collections.abc import Mapping

import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.types import Array

from ..analysis import frozen
from ..analysis.mistakes import FOR_THE_WIN, MISTAKE_KINDS, classify_mistakes
from ..policies.loading import load
from . import statistics
from .findings import PositionScore

_MOST_LOST = 10**4  # it only keeps the interval of a single deal finite


class PositionScorer:
    """Scores moves on the suite's first `count` positions, in points a round."""

    def __init__(self, count: int) -> None:
        suite = frozen.frozen_positions()
        self._games, self._best = suite.games(range(count)), suite.best[:count]
        self._losses = suite.losses[:count] * suite.decisions_per_round
        self._deals = np.unique(suite.seeds[:count], return_inverse=True)[1]
        masks = self._games.action_masks()
        champions_moves = load(frozen.CHAMPION)._act_in_games(self._games, self._games.all_rows)
        # A prompt lists the moves in the order of their actions.
        self._baselines = {
            frozen.CHAMPION: self._losses_of(champions_moves),
            "first move": self._losses_of(masks.argmax(axis=1)),
            "last move": self._losses_of(ACTIONS - 1 - masks[:, ::-1].argmax(axis=1)),
            "random move": self._losses.mean(axis=1, where=masks.astype(bool)),
        }

    def baseline_losses(self) -> dict[str, list[float]]:
        return {name: self._mean(losses) for name, losses in self._baselines.items()}

    def score(self, policy: str, actions: Mapping[str, Array]) -> PositionScore:
        """Score one policy. `actions` has the moves of every policy, by label."""
        losses = self._losses_of(actions[policy])
        kinds = classify_mistakes(self._games, self._games.all_rows, actions[policy], self._best)
        mistakes = {
            kind: self._mean(losses * (kinds == index))
            for index, kind in enumerate(MISTAKE_KINDS)
            if kind != FOR_THE_WIN
        }
        return PositionScore(
            policy,
            len(losses),
            self._mean(losses),
            dict(sorted(mistakes.items(), key=lambda item: -item[1][0])),
            lead_over={
                other: self._mean(self._losses_of(moves) - losses)
                for other, moves in actions.items()
                if other != policy
            },
            lead_over_baselines={
                name: self._mean(theirs - losses) for name, theirs in self._baselines.items()
            },
        )

    def _losses_of(self, actions: Array) -> Array:
        losses: Array = self._losses[self._games.all_rows, actions]
        return losses

    def _mean(self, values: Array) -> list[float]:
        """The mean over positions, with an interval that counts each deal as one sample."""
        sums, counts = np.bincount(self._deals, values), np.bincount(self._deals)
        value, ends = statistics.ratio(sums, counts, _MOST_LOST)
        return [value, *ends]
