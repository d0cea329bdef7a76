"""A tournament's results: its findings, with their JSON file and their text."""

import os
from typing import Self

from ..storage import json_files
from . import habit_report, habit_suite, position_report
from .findings import Failure, Findings, Gains, Pairing, PositionScore, Rating, WorstMove
from .terminal import summary

FORMAT_VERSION = 1


class Results(Findings):
    """What `evaluate` found. Printing it gives the table.

    Attributes:
        suite: Its name, if one was played.
        rules: The fields of `Rules`.
        seed: It decided the deals.
        mixed: Whether all the policies shared one table.
        luck: The version of the luck correction, or None.
        versions: Of Ripple and the libraries.
        policies: Each has `policy`, `version`, `sha256` and `style`.
        pairings: A `Pairing` for each policy and opponent.
        anchor_pairings: Those played only to tie the ratings to `greedy`.
        ratings: Each has `policy`, `rating` and `rating_ci`; best first.
        failures: Each has the keys of a failure in the JSON file as its attributes. Its
            `details` has the error's message, which is never saved.
        interrupted: Whether it was stopped before every pairing had finished.
        timings: The one part that differs from run to run. With `out`, it has `reused_games`.
        analysis: The version of the champion that analysed the moves, or None.
        worst_moves: With analysis, each policy's costliest moves that rollouts confirm.
        positions: On a suite of positions, how many of them were used.
        position_baselines: There, the losses of "champion-v2", and of always playing the
            "first move", the "last move" or a "random move", each as `[mean, low, high]`.
        position_loss: There, the first policy's loss as `[mean, low, high]`.
        position_scores: There, a `PositionScore` for each policy.
        gain: With a baseline, the first policy's `Gains.gain`; None if that is partial.
        gains: With a baseline, the `Gains` of each policy. The suites of opponents have one.
        baseline: Its spec or name.
        quick: Whether `games` changed a suite's length, so that its figures are not citable.
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them as JSON.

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
        if self.suite in habit_suite.OPPONENTS:
            return habit_report.summary(self)
        return summary(self) if self.position_scores is None else position_report.summary(self)


class PolicyFailure(RuntimeError):
    """A policy failed. `results` holds the pairings that finished all the same."""

    def __init__(self, results: Results) -> None:
        reports = [f"{failure}\n{failure.details or ''}".strip() for failure in results.failures]
        super().__init__("\n".join(reports))
        self.results = results
