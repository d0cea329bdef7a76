"""What a tournament found, and its JSON file."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ripple_env.core.files import check_format, write_atomically
from ripple_env.core.text import printable

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Pairing:
    """`policy` against `opponent`. Margins are points a round, and intervals are 95%."""

    policy: str
    opponent: str
    games: int
    rounds: int
    win_rate: float
    win_rate_ci: list[float]
    margin: float
    margin_ci: list[float]
    margin_corrected: float | None
    margin_corrected_ci: list[float] | None
    verdict: str  # on the policy's margin: "better", "worse" or "cannot be told apart"


@dataclass(frozen=True)
class Rating:
    policy: str
    rating: float
    rating_ci: list[float]


@dataclass(frozen=True)
class Failure:
    """The policy failed at move `move` of `Game(rules, seed)`, after `actions` if known."""

    policy: str
    opponents: list[str]
    seed: int
    seat: int
    move: int
    cause: str
    actions: list[int] | None

    def __str__(self) -> str:
        return printable(
            f"{self.policy} failed against {', '.join(self.opponents)} "
            f"at seed {self.seed}, seat {self.seat}, move {self.move}: {self.cause}"
        )


@dataclass(frozen=True)
class Results:
    suite: str | None
    rules: dict[str, Any]
    seed: int
    mixed: bool
    luck: str | None  # the value function's version
    versions: dict[str, str]
    policies: list[dict[str, Any]]  # each has policy, version, sha256 and style
    pairings: list[Pairing]
    anchor_pairings: list[Pairing]  # played only to tie the ratings to `greedy`
    ratings: list[Rating]
    failures: list[Failure]
    interrupted: bool
    timings: dict[str, Any]  # the one part that differs from run to run

    def save(self, path: str | os.PathLike[str]) -> None:
        values = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_atomically(path, json.dumps(values, indent=1, allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            values = dict(json.loads(Path(path).read_bytes()))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path} is cut short or is no results file: {error}") from None
        check_format(path, values.pop("format_version", None), FORMAT_VERSION)
        kinds = {
            "pairings": Pairing,
            "anchor_pairings": Pairing,
            "ratings": Rating,
            "failures": Failure,
        }
        try:
            lists: dict[str, Any] = {
                key: [kind(**each) for each in values[key]] for key, kind in kinds.items()
            }
            return cls(**values | lists)
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} is no results file: {error!r}") from None

    def __str__(self) -> str:
        from .terminal import summary

        return summary(self)


class PolicyFailure(RuntimeError):
    """A policy failed. `results` holds the pairings that finished all the same."""

    def __init__(self, results: Results) -> None:
        super().__init__("\n".join(map(str, results.failures)))
        self.results = results
