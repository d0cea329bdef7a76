"""Statistics over training seeds, after Agarwal et al. (arXiv 2108.13264). Intervals are 95%."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

from ripple_env.core.types import Array

from ..arena.statistics import CONFIDENCE

MIN_SEEDS = 3  # for an interval
_RESAMPLES = 2000
_TRIMMED = 0.25
_TINY = 1e-9
_SKEW_WIDENING = 1.6  # divided by the seeds, it is the share by which an interval is widened


class SeedEstimate(NamedTuple):
    """An estimate over training seeds, with its 95% interval."""

    value: float
    interval: list[float] | None  # None with too few seeds


def mean(values: Sequence[float]) -> SeedEstimate:
    """Return the mean over seeds, with Student's interval."""
    if len(values) < MIN_SEEDS:
        return SeedEstimate(float(np.mean(values)), None)
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return _student_interval(float(np.mean(values)), error, len(values) - 1)


def difference(ours: Sequence[float], theirs: Sequence[float]) -> SeedEstimate:
    """Return our mean minus theirs, with Welch's interval."""
    gap, sizes = float(np.mean(ours) - np.mean(theirs)), np.array([len(ours), len(theirs)])
    if sizes.min() < MIN_SEEDS:
        return SeedEstimate(gap, None)
    parts = np.array([np.var(ours, ddof=1), np.var(theirs, ddof=1)]) / sizes
    return _student_interval(gap, parts.sum() ** 0.5, _degrees_of_freedom(parts, sizes))


def leads(ours: Sequence[float], theirs: Sequence[float]) -> bool | None:
    """Return whether our mean is significantly higher, or None if there are too few seeds."""
    interval = difference(ours, theirs).interval
    return None if interval is None else interval[0] > 0


def interquartile_mean(by_task: Sequence[Sequence[float]]) -> SeedEstimate:
    """Return the mean of the middle half of the runs, in which each task weighs the same.

    At five seeds a stratified bootstrap's own percentiles cover too seldom. So its standard error
    is scaled up to undo the bias of resampling few values, and gives a Student's interval. The
    degrees of freedom are Satterthwaite's, from how much each task adds to the variance.

    Such an interval falls short on skewed scores, by a term in one over the seeds. Five seeds
    cannot show a skew, so it is always widened by what exponential noise needs.

    Where a quartile lies at a gap between tasks, the figure rests on one task's extreme runs, and
    on how many whole runs are trimmed. So it is widened by what trimming one fewer would change.
    """
    samples = [np.asarray(scores, float) for scores in by_task]
    value, sizes = float(_interquartile_mean(*samples)), np.array(list(map(len, samples)))
    if sizes.min() < MIN_SEEDS:
        return SeedEstimate(value, None)
    resampled = stats.bootstrap(
        samples,
        _interquartile_mean,
        n_resamples=_RESAMPLES,
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    ).bootstrap_distribution
    quartiles = _quartiles(samples)
    parts = np.array([np.var(sample.clip(*quartiles), ddof=1) for sample in samples]) / sizes
    shrinkage = np.average(1 - 1 / sizes, weights=parts if parts.any() else None)
    error = np.std(resampled, ddof=1) / shrinkage**0.5 * (1 + _SKEW_WIDENING * (1 - shrinkage))
    quarter = _TRIMMED * _total_weight(samples)
    at_gap = _trimmed_mean(samples, max(0, int(quarter) - 1)) - _trimmed_mean(samples, quarter)
    return _student_interval(value, error, _degrees_of_freedom(parts, sizes), abs(at_gap))


def probability_of_improvement(
    ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]]
) -> SeedEstimate:
    """Return the chance that one of our runs beats one of theirs on a random task. A tie is half.

    The interval holds each probability that the estimate is close to, by the variance which that
    probability implies. So, like Wilson's, it keeps its width when every run is on one side.
    """
    pairs = zip(ours, theirs, strict=True)
    placements = [(_placements(a, b), _placements(b, a)) for a, b in pairs]
    value = float(np.mean([placement.mean() for placement, _ in placements]))
    m, n = np.array([(len(a), len(b)) for a, b in placements]).T
    if min(*m, *n) < MIN_SEEDS:
        return SeedEstimate(value, None)

    def typical_variance(p: float) -> float:
        """Return the variance divided by p (1 - p), if the two are about equally spread."""
        shared = ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
        return float(np.sum((1 + shared) / (m * n)) / len(m) ** 2)

    largest = float(np.sum(1 / np.minimum(m, n)) / len(m) ** 2)  # however they are spread
    observed = sum(
        np.var(placement_set, ddof=1) / len(placement_set)
        for pair in placements
        for placement_set in pair
    )
    excess = (
        max(1, observed / len(m) ** 2 / (typical_variance(value) * value * (1 - value)))
        if observed
        else 1
    )
    critical = stats.norm.ppf((1 + CONFIDENCE) / 2)

    def outside_by(p: float) -> float:
        variance = p * (1 - p) * min(excess * typical_variance(p), largest)
        return float((p - value) ** 2 - critical**2 * variance)

    inside = min(max(value, _TINY), 1 - _TINY)
    ends = [end if value == end else optimize.brentq(outside_by, end, inside) for end in (0.0, 1.0)]
    return SeedEstimate(value, ends)


def _placements(ours: Sequence[float], theirs: Sequence[float]) -> Array:
    """Return, for each of our scores, the share of theirs that are below it."""
    ordered = np.sort(theirs)
    twice: Array = np.searchsorted(ordered, ours, "left") + np.searchsorted(ordered, ours, "right")
    return twice / (2 * len(ordered))


def _sorted_with_weights(samples: Sequence[Array]) -> tuple[Array, Array]:
    """Return all the scores, sorted, and weights that make every task count the same."""
    sizes = np.array([sample.shape[-1] for sample in samples])
    scores = np.concatenate(samples, axis=-1)
    order = scores.argsort(axis=-1)
    return np.take_along_axis(scores, order, -1), np.repeat(sizes.min() / sizes, sizes)[order]


def _interquartile_mean(*samples: Array, axis: int = -1) -> Any:
    """Trim a whole number of runs from each end, as SciPy's `trim_mean` does, and average."""
    assert axis == -1
    return _trimmed_mean(samples, int(_TRIMMED * _total_weight(samples)))


def _total_weight(samples: Sequence[Array]) -> int:
    """Return the sum of the weights. A run of the task with the fewest runs weighs 1."""
    return len(samples) * int(min(sample.shape[-1] for sample in samples))


def _trimmed_mean(samples: Sequence[Array], trimmed: float) -> Any:
    """Return the weighted mean, after removing a weight of `trimmed` from each end."""
    scores, weights = _sorted_with_weights(samples)
    ends = weights.cumsum(axis=-1).clip(trimmed, _total_weight(samples) - trimmed)
    return np.average(scores, axis=-1, weights=np.diff(ends, prepend=trimmed))


def _quartiles(samples: Sequence[Array]) -> Array:
    """Return the weighted lower and upper quartiles of all the scores."""
    scores, weights = _sorted_with_weights(samples)
    middles = weights.cumsum() - weights / 2
    places = middles[0] + np.ptp(middles) * np.array([_TRIMMED, 1 - _TRIMMED])
    quartiles: Array = np.interp(places, middles, scores)
    return quartiles


def _degrees_of_freedom(parts: Array, sizes: Array) -> float:
    """Return Satterthwaite's degrees of freedom, for a sum of variances of these samples."""
    noise = np.sum(np.square(parts) / (sizes - 1))
    return float(parts.sum() ** 2 / noise if noise else sizes.min() - 1)


def _student_interval(
    value: float, error: float, freedom: float, extra_width: float = 0
) -> SeedEstimate:
    """Return an estimate with Student's interval, given its standard error."""
    half = float(error * special.stdtrit(freedom, (1 + CONFIDENCE) / 2) + extra_width)
    return SeedEstimate(value, [value - half, value + half])
