"""`Results`: everything that a tournament or a suite found."""

import os
import reprlib
from dataclasses import dataclass
from typing import Any, Self

from ripple_env.core.text import escape_unprintable

from ..reports import opponents, positions, tournament
from ..reports.common import describe_setting
from ..reports.tables import Block, summary_html, summary_text
from ..storage import json_files
from ..storage.json_files import optional
from . import suites
from .findings import Failure, Gains, Pairing, PositionScore, Rating, WorstMove

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Results:
    """The results of `evaluate`. Printing them gives a table.

    Attributes:
        suite: The suite's name, if one was played.
        rules: The fields of `Rules`.
        seed: The seed that decided the deals.
        mixed: Whether all the policies shared one table.
        luck: The version of the luck correction, or None.
        versions: The versions of Ripple and of the libraries.
        policies: A dict for each policy, with `policy`, `version`, `sha256` and `style`.
        pairings: A `Pairing` for each policy and opponent.
        anchor_pairings: The pairings that were played only to link the ratings to `greedy`.
        ratings: Each has `policy`, `rating` and `rating_ci`. The best comes first.
        failures: Each has the keys of a failure in the JSON file as its attributes. Its `details`
            has the error's message, which is never saved.
        interrupted: Whether it was stopped before every pairing had finished.
        timings: The only part that differs from run to run. With `out`, it has `reused_games`.
        analysis: The version of the champion that analysed the moves, or None.
        worst_moves: With analysis, each policy's costliest moves that rollouts confirm.
        positions: On a suite of positions, how many of them were used.
        position_baselines: On that suite, the losses of "champion-v2", and of always playing the
            "first move", the "last move" or a "random move", each as `[mean, low, high]`.
        position_loss: On that suite, the first policy's loss as `[mean, low, high]`.
        position_scores: On that suite, a `PositionScore` for each policy.
        gain: With a baseline, the first policy's `Gains.gain`, or None if that is partial.
        gains: With a baseline, the `Gains` of each policy. The suites of opponents have one.
        baseline: The baseline's spec or name.
        quick: Whether `games` changed a suite's length, so that its figures are not citable.
    """

    suite: str | None
    rules: dict[str, Any]
    seed: int
    mixed: bool
    luck: str | None
    versions: dict[str, str]
    policies: list[dict[str, Any]]
    pairings: list[Pairing]
    anchor_pairings: list[Pairing]
    ratings: list[Rating]
    failures: list[Failure]
    interrupted: bool
    timings: dict[str, Any]
    analysis: str | None = optional()
    worst_moves: list[WorstMove] | None = optional()
    positions: int | None = optional()
    position_baselines: dict[str, list[float]] | None = optional()
    position_loss: list[float] | None = optional()
    position_scores: list[PositionScore] | None = optional()
    gain: dict[str, list[float]] | None = optional()
    gains: list[Gains] | None = optional()
    baseline: str | None = optional()
    quick: bool = optional(False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the results as JSON.

        Args:
            path: The file.
        """
        json_files.write_json(path, FORMAT_VERSION, json_files.to_json(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a results file.

        Args:
            path: The file.
        """
        return json_files.load_dataclass(
            cls,
            path,
            FORMAT_VERSION,
            "results",
            pairings=Pairing,
            anchor_pairings=Pairing,
            ratings=Rating,
            failures=Failure,
            worst_moves=WorstMove,
            position_scores=PositionScore,
            gains=Gains,
        )

    def __str__(self) -> str:
        return summary_text(self._summary())

    def __repr__(self) -> str:
        names = reprlib.repr([policy["policy"] for policy in self.policies])
        setting = f"suite {self.suite}" if self.suite else describe_setting(self)
        return escape_unprintable(f"<Results of {names}: {setting}>")

    def _repr_html_(self) -> str:
        return summary_html(self._summary())

    def _summary(self) -> list[Block]:
        if self.suite in suites.OPPONENTS:
            return opponents.summarise(self, suites.load_opponent_suite(self.suite))
        if self.position_scores is not None:
            return positions.summarise(self)
        return tournament.summarise(self)


class PolicyFailure(RuntimeError):
    """Raised by `evaluate` if a policy failed. `results` holds the pairings that did finish."""

    def __init__(self, results: Results) -> None:
        reports = [f"{failure}\n{failure.details or ''}".strip() for failure in results.failures]
        super().__init__("\n".join(reports))
        self.results = results
