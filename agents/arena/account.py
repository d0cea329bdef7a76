"""How an analysed margin adds up, and what may be said of the points lost."""

from collections.abc import Sequence
from typing import NamedTuple

from ripple_env import Rules

from ..analysis.analyst import untrained_rules_warning
from ..analysis.mistakes import FOR_THE_WIN
from .findings import Findings, Pairing, sides

UNEXPLAINED = "unexplained"
# The points lost are a finding if they explain the margin to within this share, or these points.
_SHARE, _POINTS = 0.05, 0.3
_DECISIONS = {
    "flip": "in its opening flips",
    "draw": "in choosing where to draw",
    "place": "in placing or discarding the card it has drawn",
    "ripple": "in deciding whether to ripple",
}
_NOTICEABLE = 0.1  # points a round
_MISTAKES_NAMED = 3


class Figure(NamedTuple):
    value: float
    interval: Sequence[float] | None

    def __neg__(self) -> "Figure":
        return Figure(-self.value, self.interval and [-end for end in reversed(self.interval)])


class Account(NamedTuple):
    """In points of the policy's margin a round. The first three figures add up to the last."""

    policy: str
    opponent: str
    own_moves: Figure
    opponents_moves: Figure
    unexplained: Figure
    margin: Figure

    @classmethod
    def of(cls, pairing: Pairing) -> "Account":
        assert pairing.points_lost and pairing.opponent_points_lost
        assert pairing.margin_analysed is not None
        own, theirs = (
            Figure(lost["total"][0], lost["total"][1:])
            for lost in (pairing.points_lost, pairing.opponent_points_lost)
        )
        margin = Figure(pairing.margin_analysed, pairing.margin_analysed_ci)
        ends = pairing.unexplained and pairing.unexplained[1:]  # older files have no interval
        unexplained = Figure(margin.value + own.value - theirs.value, ends)
        return cls(pairing.policy, pairing.opponent, -own, theirs, unexplained, margin)

    @property
    def misses_its_bound(self) -> bool:
        """Is more left unexplained than the bound allows, beyond chance?"""
        bound = max(_SHARE * abs(self.margin.value), _POINTS)
        low, high = self.unexplained.interval or [self.unexplained.value] * 2
        return low > bound or high < -bound


HEADINGS = ("its moves", "the opponent's moves", UNEXPLAINED, "analysed margin")


def accounts(results: Findings) -> list[Account]:
    return [Account.of(pairing) for pairing in results.pairings if pairing.points_lost]


def unexplained_loss(results: Findings, policy: str, opponent: str | None = None) -> Figure:
    """What a policy is behind by with no cause, in the pairing where that matters most."""
    own = [each for each in accounts(results) if policy in each[:2]]
    own = [each for each in own if opponent in each[:2]] or own
    largest = max(own, key=lambda each: abs(each.unexplained.value))
    return -largest.unexplained if largest.policy == policy else largest.unexplained


def diagnoses(results: Findings) -> list[str]:
    """A sentence for each policy, on where it loses most, if its pairings add up."""
    missed = [each for each in accounts(results) if each.misses_its_bound]
    sentences = [
        f"For {each.policy} against {each.opponent}, the points lost are no finding: they leave "
        f"{each.unexplained.value:+.2f} points a round of the margin unexplained."
        for each in missed
    ]
    sentences += [
        _diagnosis(results, policy)
        for policy in dict.fromkeys(row[0] for row in sides(results, "points_lost"))
        if not any(policy in each[:2] for each in missed)
    ]
    if results.analysis and (
        rough := untrained_rules_warning(results.analysis, Rules(**results.rules))
    ):
        sentences.append(rough)
    return sentences


def _diagnosis(results: Findings, policy: str) -> str:
    by_decision, by_mistake = (
        [lost for name, _, lost in sides(results, field) if name == policy]
        for field in ("points_lost", "mistakes")
    )
    total = (means := _means(by_decision)).pop("total")
    if len(by_mistake) == len(by_decision):
        means = _means(by_mistake)
    given_up = means.pop(FOR_THE_WIN, 0)
    kind, *others = sorted(means, key=lambda kind: -means[kind])[:_MISTAKES_NAMED]
    where = _DECISIONS.get(kind, f"where it {kind}")
    unexplained = abs(unexplained_loss(results, policy).value)
    if means[kind] < _NOTICEABLE:
        sentence = f"{policy} loses next to nothing in any kind of decision."
    elif means[kind] < unexplained:
        sentence = (
            f"For {policy}, no cause is as large as the {unexplained:.2f} points a round "
            "that are unexplained."
        )
    else:
        sentence = (
            f"{policy} loses most {where}: {means[kind]:.2f} of its {total:.2f} points a round"
        )
        sentence += ", on average over its pairings." if len(by_decision) > 1 else "."
        rest = [
            f"{other} ({means[other]:.2f})"
            for other in others
            if other not in _DECISIONS and means[other] >= max(_NOTICEABLE, unexplained)
        ]
        sentence += f" Next, it {' and '.join(rest)}." if rest else ""
    if given_up >= _NOTICEABLE:
        sentence += f" It gives up {given_up:.2f} for a better chance to win, which is no mistake."
    return sentence


def _means(figures: Sequence[dict[str, list[float]]]) -> dict[str, float]:
    return {kind: sum(figure[kind][0] for figure in figures) / len(figures) for kind in figures[0]}
