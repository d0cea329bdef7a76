"""Results as plain text."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from ripple_env import Rules
from ripple_env.core.text import printable

from ..tables import plus_minus, text_table, with_interval

if TYPE_CHECKING:
    from .results import Results

STYLE_HEADINGS = {
    "score": "score",
    "card_points": "card points",
    "bonus": "bonus",
    "pairs": "pairs",
    "block_parties": "Block Parties",
    "ripples": "ripples",
    "went_out": "went out",
    "left_face_down": "left face down",
    "pile_draws": "from a pile",
}
_DECISIONS = {
    "flip": "its opening flips",
    "draw": "choosing where to draw",
    "place": "placing or discarding the card it has drawn",
    "ripple": "deciding whether to ripple",
}
_NOTICEABLE = 0.1  # points a round
_BRIEF_STYLE = ("card_points", "bonus", "ripples", "went_out", "left_face_down")


def setting(results: "Results") -> str:
    usual = asdict(Rules())
    parts = [f"suite {results.suite}"] if results.suite else []
    parts.append(f"{results.rules['players']} players" + (" at a mixed table" * results.mixed))
    changed = {name: value for name, value in results.rules.items() if value != usual[name]}
    parts += [f"{name}={value}" for name, value in changed.items() if name != "players"]
    if results.pairings:
        parts.append(f"{results.pairings[0].games:,} games a pairing")
    return ", ".join([*parts, f"seed {results.seed}"])


def losses(results: "Results") -> list[tuple[str, str, dict[str, list[float]]]]:
    """For both sides of each analysed pairing: the policy, its opponent and its points lost."""
    return [
        (policy, opponent, lost)
        for each in results.pairings
        for policy, opponent, lost in (
            (each.policy, each.opponent, each.points_lost),
            (each.opponent, each.policy, each.opponent_points_lost),
        )
        if lost is not None
    ]


def diagnoses(results: "Results") -> list[str]:
    """A sentence for each policy, on where it loses most, on average over its pairings."""
    sentences, rows = [], losses(results)
    for policy in dict.fromkeys(row[0] for row in rows):
        own = [lost for name, _, lost in rows if name == policy]
        means = {kind: sum(lost[kind][0] for lost in own) / len(own) for kind in own[0]}
        total, kind = means.pop("total"), max(_DECISIONS, key=means.__getitem__)
        if means[kind] < _NOTICEABLE:
            sentences.append(f"{policy} loses next to nothing in any kind of decision.")
        else:
            sentences.append(
                f"{policy} loses most in {_DECISIONS[kind]}: {means[kind]:.1f} of its "
                f"{total:.1f} points a round."
            )
    return sentences


def summary(results: "Results") -> str:
    lines = [
        setting(results),
        "Margins are points a round, higher is better; intervals are 95%.",
        "",
    ]
    if results.pairings:
        at_one_table = results.mixed and len(results.pairings) > 1
        heading = [
            "policy",
            "opponent",
            "lower total" if at_one_table else "win rate",
            "margin",
            "luck-corrected",
        ]
        rows = [
            [
                each.policy,
                each.opponent,
                with_interval(each.win_rate, each.win_rate_ci, ".1%"),
                with_interval(each.margin, each.margin_ci, "+.1f"),
                with_interval(each.margin_corrected, each.margin_corrected_ci, "+.1f"),
            ]
            for each in results.pairings
        ]
        if results.analysis:
            heading.append("analysed")
            for row, each in zip(rows, results.pairings, strict=True):
                row.append(with_interval(each.margin_analysed, each.margin_analysed_ci, "+.1f"))
        lines.append(text_table(heading, rows, names=2))
    close = [each for each in results.pairings if each.verdict not in ("better", "worse")]
    lines += [printable(f"{each.policy} and {each.opponent} {each.verdict}.") for each in close]
    lines += [""] * bool(close)

    if lost := losses(results):
        rows = [
            [policy, opponent, *(plus_minus(value, ends) for value, *ends in by_kind.values())]
            for policy, opponent, by_kind in lost
        ]
        lines += [
            f"Points lost a round, in the opinion of {printable(str(results.analysis))}:",
            text_table(["policy", "against", *lost[0][2]], rows, names=2),
            *map(printable, diagnoses(results)),
            "",
        ]

    styles = {each["policy"]: each["style"] for each in results.policies if each["style"]}
    rated = {
        each.policy: with_interval(each.rating, each.rating_ci, "+.0f") for each in results.ratings
    }
    if styles:
        heading = ["policy", "Elo", *(STYLE_HEADINGS[name] for name in _BRIEF_STYLE)]
        rows = [
            [label, rated.get(label, "-")]
            + [
                plus_minus(styles[label][name], styles[label][f"{name}_ci"])
                for name in _BRIEF_STYLE
            ]
            for label in {**rated, **styles}
            if label in styles
        ]
        lines += ["Ratings, and each policy's mean round:", text_table(heading, rows, names=1)]
    if results.interrupted:
        lines.append("Interrupted: these are the pairings that had finished.")
    return "\n".join(lines).rstrip()
