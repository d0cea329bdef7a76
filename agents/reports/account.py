"""Break an analysed margin down by cause, and say where each policy loses its points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ripple_env import Rules

from ..analysis.analyst import untrained_rules_warning
from ..analysis.mistakes import FOR_THE_WIN
from .common import values_by_side

if TYPE_CHECKING:
    from ..arena.findings import Pairing
    from ..arena.results import Results

UNEXPLAINED = "unexplained"
# A breakdown is reliable if it explains the margin to within this share, or these points.
_TOLERATED_SHARE, _TOLERATED_POINTS = 0.05, 0.3
_DECISIONS = {
    "flip": "in its opening flips",
    "draw": "in choosing where to draw",
    "place": "in placing or discarding the card it has drawn",
    "ripple": "in deciding whether to ripple",
}
_NOTICEABLE = 0.1  # points a round
_MISTAKES_NAMED = 3


class Figure(NamedTuple):
    """A value and its 95% interval, which can be negated together."""

    value: float
    interval: Sequence[float] | None

    def __neg__(self) -> Figure:
        return Figure(-self.value, self.interval and [-end for end in reversed(self.interval)])


class Account(NamedTuple):
    """A pairing's analysed margin, split into three parts that add up to it."""

    policy: str
    opponent: str
    own_moves: Figure
    opponents_moves: Figure
    unexplained: Figure
    margin: Figure

    @classmethod
    def of(cls, pairing: Pairing) -> Account:
        """Return the account of a pairing that was analysed."""
        assert pairing.points_lost and pairing.opponent_points_lost
        assert pairing.margin_analysed is not None
        own, theirs = (
            Figure(lost["total"][0], lost["total"][1:])
            for lost in (pairing.points_lost, pairing.opponent_points_lost)
        )
        margin = Figure(pairing.margin_analysed, pairing.margin_analysed_ci)
        interval = pairing.unexplained and pairing.unexplained[1:]  # it is an optional field
        unexplained = Figure(margin.value + own.value - theirs.value, interval)
        return cls(pairing.policy, pairing.opponent, -own, theirs, unexplained, margin)

    def involves(self, label: str | None) -> bool:
        """Return whether this is the label of the policy or of the opponent."""
        return label in (self.policy, self.opponent)

    @property
    def is_unreliable(self) -> bool:
        """Whether significantly more of the margin is unexplained than is tolerated."""
        bound = max(_TOLERATED_SHARE * abs(self.margin.value), _TOLERATED_POINTS)
        low, high = self.unexplained.interval or [self.unexplained.value] * 2
        return low > bound or high < -bound


HEADINGS = ("its moves", "the opponent's moves", UNEXPLAINED, "analysed margin")


def accounts(results: Results) -> list[Account]:
    """Return the account of each pairing that was analysed."""
    return [Account.of(pairing) for pairing in results.pairings if pairing.points_lost]


def unexplained_loss(results: Results, policy: str, opponent: str | None = None) -> Figure:
    """Return the points that a policy is behind by for no known cause, where that is largest.

    If the policy has a pairing with `opponent`, only that one counts.
    """
    candidates = [account for account in accounts(results) if account.involves(policy)]
    candidates = [account for account in candidates if account.involves(opponent)] or candidates
    largest = max(candidates, key=lambda account: abs(account.unexplained.value))
    return -largest.unexplained if largest.policy == policy else largest.unexplained


def diagnoses(results: Results) -> list[str]:
    """Return a sentence for each policy on where it loses most, if its account is reliable."""
    unreliable = [account for account in accounts(results) if account.is_unreliable]
    sentences = [
        f"For {account.policy} against {account.opponent}, this breakdown is unreliable: it "
        f"leaves {account.unexplained.value:+.2f} points a round of the margin unexplained."
        for account in unreliable
    ]
    for policy in dict.fromkeys(policy for policy, _, _ in values_by_side(results, "points_lost")):
        if not any(account.involves(policy) for account in unreliable):
            sentences.append(_diagnose_policy(results, policy))
    if results.analysis:
        warning = untrained_rules_warning(results.analysis, Rules(**results.rules))
        if warning:
            sentences.append(warning)
    return sentences


def _diagnose_policy(results: Results, policy: str) -> str:
    """Return a sentence or two on a policy's costliest kinds of mistake."""
    by_decision, by_mistake = (
        [lost for name, _, lost in values_by_side(results, field) if name == policy]
        for field in ("points_lost", "mistakes")
    )
    means = _mean_losses(by_decision)
    total = means.pop("total")
    if len(by_mistake) == len(by_decision):
        means = _mean_losses(by_mistake)
    given_up = means.pop(FOR_THE_WIN, 0)
    kind, *others = sorted(means, key=lambda kind: -means[kind])[:_MISTAKES_NAMED]
    where = _DECISIONS.get(kind, f"where it {kind}")
    unexplained = abs(unexplained_loss(results, policy).value)
    if means[kind] < _NOTICEABLE:
        sentence = f"{policy} loses almost nothing in any kind of decision."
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
        sentence += (
            f" It gives up {given_up:.2f} for a better chance to win, which is not a mistake."
        )
    return sentence


def _mean_losses(figures: Sequence[dict[str, list[float]]]) -> dict[str, float]:
    """Average the points lost of each kind over several pairings."""
    return {kind: sum(figure[kind][0] for figure in figures) / len(figures) for kind in figures[0]}
