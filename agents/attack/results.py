"""`Exploit`: the results of an attack, and their JSON file."""

from dataclasses import dataclass
from typing import Any, Self

from ripple_env.core.files import PathLike
from ripple_env.core.text import escape_unprintable

from ..reports.tables import format_number, text_table, with_interval
from ..storage import json_files

FORMAT_VERSION = 1
PLAIN = "champion"  # the attacker that is not trained
_HALFWAY = 0.6  # or a little past it, since evaluations come only between updates
_MIN_CURVE_POINTS = 3  # of a curve that can show a trend


@dataclass(frozen=True)
class Attacker:
    """One attacker's results. Margins are points per round against the policy, luck-corrected."""

    name: str
    margin: float  # on the deals that measure, which had no part in the choice
    margin_ci: list[float]
    choice_margin: float  # on the deals that chose the best attacker
    steps: int
    curve: list[dict[str, Any]]  # each point has steps, margin and margin_ci
    best_steps: int | None = json_files.optional()  # of the weights that the margins are for

    @property
    def measured_steps(self) -> int:
        """The steps behind the measured weights, or all its steps if that is not recorded."""
        return self.steps if self.best_steps is None else self.best_steps

    def is_still_rising(self) -> bool:
        """Return whether it improved significantly over the second half of its training."""
        earlier = [point for point in self.curve if point["steps"] <= _HALFWAY * self.steps]
        return bool(earlier) and self.curve[-1]["margin_ci"][0] > earlier[-1]["margin_ci"][1]

    def trend(self) -> str:
        """Return a sentence on whether its learning curve had levelled off."""
        if self.is_still_rising():
            return (
                f"The attacker {self.name} had not levelled off, so a longer attack may find more."
            )
        return f"The attacker {self.name} had levelled off."


@dataclass(frozen=True)
class Exploit:
    """The results of `exploit`. Printing them gives the attackers' table and the verdict.

    Attributes:
        policy: The policy that was attacked.
        sha256: The hash of its file or its source files, if it has any.
        rules: The fields of `Rules`.
        seed: The seed of the deals and the training.
        attacker: The name of the best attacker.
        margin: Its points a round against the policy, on deals that did not choose it.
        margin_ci: The 95% interval of that margin.
        games: The games that measured each attacker.
        attackers: Each has `name`, `margin`, `margin_ci`, `choice_margin`, `steps` and `curve`.
            Its margins are those of its best weights, which it had after `best_steps`.
        champion: The version of the champion among the attackers.
        versions: The versions of Ripple and the libraries.
        timings: `seconds`, and the `reused_steps` of training that the folder already held.
    """

    policy: str
    sha256: str | None
    rules: dict[str, Any]
    seed: int
    attacker: str
    margin: float
    margin_ci: list[float]
    games: int
    attackers: list[Attacker]
    champion: str
    versions: dict[str, str]
    timings: dict[str, Any]

    def save(self, path: PathLike) -> None:
        """Write the results as JSON.

        Args:
            path: The file.
        """
        json_files.write_json(path, FORMAT_VERSION, json_files.to_json(self))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an `exploit.json`.

        Args:
            path: The file.
        """
        return json_files.load_dataclass(cls, path, FORMAT_VERSION, "exploit", attackers=Attacker)

    def __str__(self) -> str:
        rows = [
            [
                attacker.name + (" (chosen)" if attacker.name == self.attacker else ""),
                f"{attacker.steps:,}",
                "-" if attacker.best_steps is None else f"{attacker.best_steps:,}",
                format_number(attacker.choice_margin, "+.2f"),
                with_interval(attacker.margin, attacker.margin_ci, "+.2f"),
            ]
            for attacker in self.attackers
        ]
        heading = ["attacker", "steps", "best after", "margin when choosing"]
        heading.append(f"on {self.games:,} other games")
        reused = f"Reused {self.timings['reused_steps']:,} saved steps of training."
        return f"{text_table(heading, rows, names=1)}{reused}\n\n{self.verdict()}"

    def verdict(self) -> str:
        """Return sentences on what was gained, and whether a longer attack may find more."""
        trained = [attacker for attacker in self.attackers if attacker.name != PLAIN]
        sentences = [self._describe_gain()]
        for attacker in trained:
            if attacker.best_steps == 0:
                sentences.append(
                    f"Training did not improve on the start for the attacker {attacker.name}, so "
                    "its figure is that of its first weights."
                )
        if any(len(attacker.curve) < _MIN_CURVE_POINTS for attacker in trained):
            sentences.append("It was too short to tell whether the attackers had levelled off.")
        else:
            sentences += [attacker.trend() for attacker in trained]
        return escape_unprintable(" ".join(sentences))

    def _describe_gain(self) -> str:
        """Return a sentence on the best attacker's gain, beside the plain champion's."""
        low, high = (format_number(end, "+.2f") for end in self.margin_ci)
        figure = (
            f"{format_number(self.margin, '+.2f')} points a round (95% interval {low} to {high})"
        )
        plain = next(attacker for attacker in self.attackers if attacker.name == PLAIN)
        share = format_number(plain.margin, "+.2f")
        if self.margin_ci[0] <= 0:
            return (
                f"No gain was found against {self.policy}: the best attacker makes {figure} and "
                f"the plain champion {share}, which is only a lower bound on what can be gained."
            )
        is_all = self.attacker == PLAIN or plain.margin >= self.margin
        return (
            f"An attacker gains {figure} against {self.policy}, which is a lower bound; the plain "
            f"champion gains {'all' if is_all else share} of that."
        )
