"""A tournament's results as a summary, and the sentences that its page shares with that."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import account, conclusions
from .common import (
    ALL_OPPONENTS,
    FigureFormatter,
    complete_gains,
    describe_all_replies,
    describe_setting,
    gains_to_show,
    values_by_side,
)
from .tables import Block, Table

if TYPE_CHECKING:
    from ..arena.findings import Pairing
    from ..arena.results import Results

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
_SMALL = 0.2  # points a round
_BRIEF_STYLE = ("card_points", "bonus", "ripples", "went_out", "left_face_down")


def how_to_read(results: Results) -> list[str]:
    """Return sentences on what a margin is, who holds which seats, and an even win rate."""
    intervals = (
        "intervals are 95%"
        if FigureFormatter(results).has_intervals
        else "one deal gives no interval"
    )
    sentences = [f"Margins are points a round, higher is better; {intervals}."]
    players, names = results.rules["players"], paired_policies(results)
    if players == 2 or not names:
        return sentences
    even = f"so an even share is {1 / players:.1%}"
    if not results.mixed:
        return [
            *sentences,
            f"The policy holds one seat, and its opponent the other {players - 1}, {even}.",
        ]
    seats = [len(range(index, players, len(names))) for index in range(len(names))]
    held = ", ".join(f"{name} holds {count}" for name, count in zip(names, seats, strict=True))
    sentences.append(f"Of the {players} seats, {held}.")
    if len(names) > 2:
        return [
            *sentences,
            '"Lower total" is how often a seat of the policy ended below a seat of that opponent, '
            "so an even share is 50%.",
        ]
    together = results.pairings[0].win_rate * seats[0]
    return [
        *sentences,
        f"The win rate is for one seat, {even}. "
        f"Together, the seats of {names[0]} won {together:.1%} of the games.",
    ]


def win_heading(results: Results) -> str:
    """Return the heading of the win rate, which at a mixed table compares only two policies."""
    return "lower total" if results.mixed and len(results.pairings) > 1 else "win rate"


def paired_policies(results: Results) -> list[str]:
    """Return the policies of the requested pairings, in the order in which they were given."""
    paired = {name for pairing in results.pairings for name in (pairing.policy, pairing.opponent)}
    return [policy["policy"] for policy in results.policies if policy["policy"] in paired]


def margin_format(pairing: Pairing) -> str:
    """Return the format spec for a pairing's margins, with two decimals if they are small."""
    value, (low, high) = pairing.narrowest_margin()
    return "+.2f" if any(0 < size < _SMALL for size in (abs(value), high - low)) else "+.1f"


def _describe_verdict(pairing: Pairing) -> str:
    """Return a sentence for a verdict that is neither plainly better nor plainly worse."""
    if " by " in pairing.verdict:
        return f"{pairing.policy} against {pairing.opponent}: {pairing.verdict}."
    return f"{pairing.policy} and {pairing.opponent} {pairing.verdict}."


def gains_table(results: Results) -> tuple[str, list[str], list[list[str]]]:
    """Return a caption, the policies, and a row of their gains for each opponent."""
    shown, figures = gains_to_show(results), FigureFormatter(results)
    opponents = dict.fromkeys(name for gains in shown for name in gains.by_opponent)
    rows = [
        [name, *(figures.gain(gains.by_opponent.get(name)) for gains in shown)]
        for name in opponents
    ]
    if len(rows) > 1:
        rows.append(
            ["their mean", *(figures.gain(gains.gain.get(ALL_OPPONENTS)) for gains in shown)]
        )
    kind = "luck-corrected margin" if results.luck else "margin"
    caption = f"The gain: the {kind} minus that of {results.baseline}, on the same deals"
    if any(gains.partial for gains in shown):
        caption += " (partial: some pairings did not finish)"
    return caption, [gains.policy for gains in shown], rows


def conclusion_sentences(results: Results) -> list[str]:
    """Return the sentences that end a report, if it is of the suite `v0` or has a baseline."""
    if results.baseline is None:
        return conclusions.ladder_conclusions(results)
    return conclusions.gain_conclusions(
        complete_gains(results), results.baseline, "Over {} the opponents"
    )


def summarise(results: Results) -> list[Block]:
    """Return a tournament's results as a summary: its tables, with sentences that explain them."""
    figures = FigureFormatter(results)
    blocks: list[Block] = [describe_setting(results), *how_to_read(results), ""]
    if results.pairings:
        blocks.append(_pairings_table(results, figures))
    unclear = [
        pairing for pairing in results.pairings if pairing.verdict not in ("better", "worse")
    ]
    notes = [*map(_describe_verdict, unclear), *describe_all_replies(results)]
    if notes:
        blocks += [*notes, ""]
    blocks += _analysis_section(results, figures)
    if results.pairings:
        blocks.append(
            "Ratings, with greedy at 0, and each policy's mean round in the pairings above:"
        )
        blocks.append(_styles_table(results, figures))
    caption, policies, gains = gains_table(results)
    if gains:
        blocks.append(f"{caption}:")
        blocks.append(Table(["opponent", *policies], gains, names=1))
    if results.interrupted:
        blocks.append("Interrupted: these are the pairings that had finished.")
    if "reused_games" in results.timings:
        reused, new = results.timings["reused_games"], results.timings["new_games"]
        blocks.append(f"Reused {reused:,} saved games, and played {new:,}.")
    blocks += conclusion_sentences(results)
    return blocks


def _analysis_section(results: Results, figures: FigureFormatter) -> list[Block]:
    """Return the tables of points lost and how the margins add up, or none without analysis."""
    losses = values_by_side(results, "points_lost")
    if not losses:
        return []
    rows = []
    for policy, opponent, by_kind in losses:
        cells = [figures.plus_minus(value, interval) for value, *interval in by_kind.values()]
        rows.append([policy, opponent, *cells])
    return [
        f"Points lost a round, in the opinion of {results.analysis}:",
        Table(["policy", "against", *losses[0][2]], rows, names=2),
        "How each margin adds up:",
        _accounts_table(results, figures),
        *account.diagnoses(results),
        "",
    ]


def _pairings_table(results: Results, figures: FigureFormatter) -> Table:
    """Format the win rate and the margins of each pairing."""
    margins = {"margin": "margin", "luck-corrected": "margin_corrected"}
    margins |= {"analysed": "margin_analysed"} if results.analysis else {}
    rows = [
        [
            pairing.policy,
            pairing.opponent,
            figures.with_interval(pairing.win_rate, pairing.win_rate_ci, ".1%"),
        ]
        + [
            figures.with_interval(
                getattr(pairing, name), getattr(pairing, f"{name}_ci"), margin_format(pairing)
            )
            for name in margins.values()
        ]
        for pairing in results.pairings
    ]
    return Table(["policy", "opponent", win_heading(results), *margins], rows, names=2)


def _accounts_table(results: Results, figures: FigureFormatter) -> Table:
    """Format the parts of each analysed margin."""
    rows = [
        [row.policy, row.opponent, *(figures.with_interval(*part, "+.2f") for part in row[2:])]
        for row in account.accounts(results)
    ]
    return Table(["policy", "opponent", *account.HEADINGS], rows, names=2)


def _styles_table(results: Results, figures: FigureFormatter) -> Table:
    """Format each policy's rating, and the main statistics of its style."""
    styles = {policy["policy"]: policy["style"] or {} for policy in results.policies}
    rated = {
        rating.policy: figures.with_interval(rating.rating, rating.rating_ci, "+.0f")
        for rating in results.ratings
    }
    names = paired_policies(results)
    rows = [
        [label, rated.get(label, "-")]
        + [
            figures.plus_minus(styles[label].get(name), styles[label].get(f"{name}_ci"))
            for name in _BRIEF_STYLE
        ]
        for label in dict.fromkeys([*rated, *names])
        if label in names
    ]
    heading = ["policy", "Elo", *(STYLE_HEADINGS[name] for name in _BRIEF_STYLE)]
    return Table(heading, rows, names=1)
