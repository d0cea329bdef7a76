"""Results as plain text, and the sentences that the report shares with it."""

from collections.abc import Sequence
from dataclasses import asdict

from ripple_env import Rules
from ripple_env.core.text import escape_unprintable

from ..reports.tables import plus_minus, text_table, with_interval
from . import account, conclusions
from .findings import Findings, Gains, Pairing, sides
from .gains import ALL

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


class Figures:
    """Writes a tournament's figures. One deal has no spread, so its figures get no interval."""

    def __init__(self, results: Findings) -> None:
        self.has_intervals = all(
            pairing.games > results.rules["players"] for pairing in results.pairings
        )

    def with_interval(
        self, value: float | None, interval: Sequence[float] | None, form: str
    ) -> str:
        return with_interval(value, interval if self.has_intervals else None, form)

    def plus_minus(
        self, value: float | None, interval: Sequence[float] | None, form: str = ".2f"
    ) -> str:
        return plus_minus(value, interval if self.has_intervals else None, form)

    def gain(self, estimate: Sequence[float] | None) -> str:
        """Write a `[mean, low, high]`, or a dash for one that is missing."""
        return "-" if estimate is None else self.plus_minus(estimate[0], estimate[1:], "+.1f")


def setting(results: Findings) -> str:
    usual = asdict(Rules())
    parts = [f"suite {results.suite}"] if results.suite else []
    parts.append(
        f"{results.rules['players']} players" + (" at a mixed table" if results.mixed else "")
    )
    changed = {name: value for name, value in results.rules.items() if value != usual.get(name)}
    parts += [f"{name}={value}" for name, value in changed.items() if name != "players"]
    if results.pairings:
        parts.append(f"{results.pairings[0].games:,} games a pairing")
    return ", ".join([*parts, f"seed {results.seed}"])


def how_to_read(results: Findings) -> list[str]:
    """What a margin is, who holds which seats, and what an even win rate is."""
    intervals = (
        "intervals are 95%" if Figures(results).has_intervals else "one deal gives no interval"
    )
    sentences = [f"Margins are points a round, higher is better; {intervals}."]
    players, names = results.rules["players"], playing(results)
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


def win_heading(results: Findings) -> str:
    return "lower total" if results.mixed and len(results.pairings) > 1 else "win rate"


def playing(results: Findings) -> list[str]:
    """The policies of the pairings that were asked for, in the order in which they were given."""
    paired = {name for pairing in results.pairings for name in (pairing.policy, pairing.opponent)}
    return [policy["policy"] for policy in results.policies if policy["policy"] in paired]


def margin_form(pairing: Pairing) -> str:
    """The format of its margins, with enough digits to show a small one that is sure."""
    value, (low, high) = pairing.surest_margin()
    return "+.2f" if any(0 < size < _SMALL for size in (abs(value), high - low)) else "+.1f"


def verdict_sentence(pairing: Pairing) -> str:
    if " by " in pairing.verdict:
        return f"{pairing.policy} against {pairing.opponent}: {pairing.verdict}."
    return f"{pairing.policy} and {pairing.opponent} {pairing.verdict}."


def reply_sentence(results: Findings, policy: str, calls: int, share: float | None) -> str:
    """What a text policy cost, and how much of its play was not its own."""
    return (
        f"{policy} took {calls:,} calls with prompt {results.versions['prompt']}, "
        f"and the random fallback made {share:.1%} of its moves."
    )


def reply_sentences(results: Findings) -> list[str]:
    return [
        f"Against {opponent}, {reply_sentence(results, policy, calls, share)}"
        for (policy, opponent, calls), (*_, share) in zip(
            sides(results, "calls"), sides(results, "invalid_replies"), strict=True
        )
    ]


def gains_table(results: Findings) -> tuple[str, list[str], list[list[str]]]:
    """With a baseline: a caption, the policies, and a row of their gains for each opponent."""
    shown, figures = conclusions.measured_gains(results), Figures(results)
    opponents = dict.fromkeys(name for gains in shown for name in gains.by_opponent)
    rows = [
        [name, *(figures.gain(gains.by_opponent.get(name)) for gains in shown)]
        for name in opponents
    ]
    if len(rows) > 1:
        rows.append(["their mean", *(figures.gain(gains.gain.get(ALL)) for gains in shown)])
    kind = "luck-corrected margin" if results.luck else "margin"
    caption = f"The gain: the {kind} less that of {results.baseline}, on the same deals"
    if any(gains.partial for gains in shown):
        caption += " (partial: some pairings did not finish)"
    return caption, [gains.policy for gains in shown], rows


def complete_gains(results: Findings) -> list[Gains]:
    """The gains that can support a verdict: they cover every opponent, and have intervals."""
    if not Figures(results).has_intervals:
        return []
    return [gains for gains in conclusions.measured_gains(results) if not gains.partial]


def conclusion(results: Findings) -> list[str]:
    """The sentences that end a report, if it is of the suite `v0` or has a baseline."""
    if results.baseline is None:
        return conclusions.of_ladder(results)
    return conclusions.of_groups(complete_gains(results), results.baseline, "Over {} the opponents")


def summary(results: Findings) -> str:
    figures = Figures(results)
    lines = [setting(results), *map(escape_unprintable, how_to_read(results)), ""]
    if results.pairings:
        lines.append(_pairings(results, figures))
    close = [pairing for pairing in results.pairings if pairing.verdict not in ("better", "worse")]
    notes = [*map(verdict_sentence, close), *reply_sentences(results)]
    lines += [*map(escape_unprintable, notes), ""] if notes else []
    if lost := sides(results, "points_lost"):
        rows = [
            [
                policy,
                opponent,
                *(figures.plus_minus(value, ends) for value, *ends in kinds.values()),
            ]
            for policy, opponent, kinds in lost
        ]
        lines += [
            f"Points lost a round, in the opinion of {escape_unprintable(str(results.analysis))}:",
            text_table(["policy", "against", *lost[0][2]], rows, names=2),
            "How each margin adds up:",
            _accounts(results, figures),
            *map(escape_unprintable, account.diagnoses(results)),
            "",
        ]
    if results.pairings:
        lines += [
            "Ratings, with greedy at 0, and each policy's mean round in the pairings above:",
            _styles(results, figures),
        ]
    caption, policies, gains = gains_table(results)
    if gains:
        lines += [
            escape_unprintable(f"{caption}:"),
            text_table(["opponent", *policies], gains, names=1),
        ]
    if results.interrupted:
        lines.append("Interrupted: these are the pairings that had finished.")
    if (reused := results.timings.get("reused_games")) is not None:
        lines.append(f"Reused {reused:,} kept games, and played {results.timings['new_games']:,}.")
    lines += map(escape_unprintable, conclusion(results))
    return "\n".join(lines).rstrip()


def _pairings(results: Findings, figures: Figures) -> str:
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
                getattr(pairing, name), getattr(pairing, f"{name}_ci"), margin_form(pairing)
            )
            for name in margins.values()
        ]
        for pairing in results.pairings
    ]
    return text_table(["policy", "opponent", win_heading(results), *margins], rows, names=2)


def _accounts(results: Findings, figures: Figures) -> str:
    rows = [
        [each.policy, each.opponent, *(figures.with_interval(*part, "+.2f") for part in each[2:])]
        for each in account.accounts(results)
    ]
    return text_table(["policy", "opponent", *account.HEADINGS], rows, names=2)


def _styles(results: Findings, figures: Figures) -> str:
    styles = {policy["policy"]: policy["style"] or {} for policy in results.policies}
    rated = {
        rating.policy: figures.with_interval(rating.rating, rating.rating_ci, "+.0f")
        for rating in results.ratings
    }
    names = playing(results)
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
    return text_table(heading, rows, names=1)
