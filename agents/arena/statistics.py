"""Estimates with 95% intervals, from arrays that have an entry for each group of deals."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ripple_env.core.types import Array

CONFIDENCE = 0.95
_TAILS = np.array([1 - CONFIDENCE, 1 + CONFIDENCE]) / 2
_ELO_PER_LOGIT = 400 / np.log(10)
_PRIOR_WINS = 0.5  # Jeffreys' prior: half a win for each side
_RESAMPLES = 400
_NEWTON_STEPS, _TOLERANCE = 200, 1e-9
_DAMPING = 1 + 1e-12  # keeps the equations solvable after a clean sweep


class Estimate(NamedTuple):
    value: float
    interval: list[float]


def _ratio_and_error(numerator: Array, denominator: Array) -> tuple[float, float]:
    """Return the ratio of the sums, and its standard error by the delta method."""
    value = numerator.sum() / denominator.sum()
    if len(numerator) < 2:
        return float(value), np.inf
    spread = np.std(numerator - value * denominator, ddof=1)
    return float(value), float(spread / denominator.mean() / np.sqrt(len(numerator)))


def ratio_of_sums(numerator: Array, denominator: Array, limit: float) -> Estimate:
    """Return a ratio of sums, with Student's interval clipped to plus or minus `limit`."""
    value, error = _ratio_and_error(numerator, denominator)
    interval = value + error * special.stdtrit(max(len(numerator) - 1, 1), _TAILS)
    return Estimate(value, np.clip(interval, -limit, limit).tolist())


def pseudovalues(numerator: Array, denominator: Array) -> Array:
    """Return a value for each group, whose mean and standard error are those of `ratio`.

    So two ratios over the same deals can be compared by subtracting their pseudovalues.
    """
    value = numerator.sum() / denominator.sum()
    values: Array = value + (numerator - value * denominator) / denominator.mean()
    return values


def crossed_mean(values: Array, limit: float) -> Estimate:
    """Return the mean of `values[opponent, group]`, where opponents and deals are both samples.

    Its variance comes from a two-way analysis of variance with random effects. Student's interval
    has the degrees of freedom of the smaller sample.
    """
    value, freedom = float(values.mean()), min(values.shape) - 1
    if freedom < 1:
        return Estimate(value, [-limit, limit])
    opponents, groups = values.shape
    by_opponent, by_group = values.mean(axis=1, keepdims=True), values.mean(axis=0, keepdims=True)
    residuals = values - by_opponent - by_group + value
    # The variance of either set of means includes the residuals', which must count only once.
    shared = np.square(residuals).sum() / ((opponents - 1) * (groups - 1)) / values.size
    parts = by_opponent.var(ddof=1) / opponents, by_group.var(ddof=1) / groups
    error = np.sqrt(max(sum(parts) - shared, *parts))
    interval = value + error * special.stdtrit(freedom, _TAILS)
    return Estimate(value, np.clip(interval, -limit, limit).tolist())


def win_rate(wins: Array, games: Array, deals: int) -> Estimate:
    """Return a win rate, with Jeffreys' interval at the sample size that its variance implies.

    Unlike Student's, it stays within 0 to 1, and keeps its width when one side never wins.
    """
    value, error = _ratio_and_error(wins, games)
    size = value * (1 - value) / error**2 if 1e-12 < error < np.inf else deals
    low, high = special.betaincinv(
        value * size + _PRIOR_WINS, (1 - value) * size + _PRIOR_WINS, _TAILS
    )
    return Estimate(value, [min(float(low), value), max(float(high), value)])


def _bradley_terry(wins: Array, anchor: int) -> Array:
    """Fit Elo-scale strengths to `wins[sample, i, j]` of i over j, with the anchor's at 0.

    It is Newton's method, for all the samples at once, since SciPy would solve them one by one.
    """
    meetings, free = wins + wins.swapaxes(1, 2), np.delete(np.arange(wins.shape[1]), anchor)
    strengths, diagonal = np.zeros(wins.shape[:2]), np.eye(wins.shape[1])
    for _ in range(_NEWTON_STEPS):
        odds = special.expit(strengths[:, :, None] - strengths[:, None])
        against = odds.swapaxes(1, 2)
        gradient = (wins * against - wins.swapaxes(1, 2) * odds).sum(axis=2)
        weights = meetings * odds * against
        hessian = diagonal * (weights.sum(axis=2)[:, None] * _DAMPING) - weights
        step = np.linalg.solve(hessian[:, free[:, None], free], gradient[:, free, None])[..., 0]
        longest = np.abs(step).max(axis=1, keepdims=True)
        strengths[:, free] += step / np.maximum(longest, 1)  # a longer one could overshoot
        if longest.max() < _TOLERANCE:
            break
    return strengths * _ELO_PER_LOGIT  # type: ignore[no-any-return]


def ratings(wins: Array, anchor: int) -> list[Estimate]:
    """Return Bradley-Terry ratings on the Elo scale, from `wins[group, i, j]` of linked players.

    The intervals come from a Bayesian bootstrap over the groups, which keeps the games of a deal
    together across all pairings. The prior is resampled too, so a clean sweep stays uncertain.
    """
    total = wins.sum(axis=0)
    met = total + total.T > 0
    generator = np.random.default_rng(0)
    resampled = [
        np.einsum("g,gij->ij", generator.exponential(size=len(wins)), wins)
        + met * generator.gamma(_PRIOR_WINS, size=met.shape)
        for _ in range(_RESAMPLES)
    ]
    values, *strengths = _bradley_terry(np.array([total + met * _PRIOR_WINS, *resampled]), anchor)
    intervals = np.quantile(strengths, _TAILS, axis=0).T
    return list(map(Estimate, values.tolist(), intervals.tolist()))
