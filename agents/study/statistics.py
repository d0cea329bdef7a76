"""Statistics over training seeds, after Agarwal et al. (arXiv 2108.13264). Intervals are 95%."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ripple_env.core.types import Array

from ..arena.statistics import CONFIDENCE

FEWEST_SEEDS = 3  # for an interval
_RESAMPLES = 2000
_TRIMMED = 0.25


class Estimate(NamedTuple):
    value: float
    interval: list[float] | None  # None with too few seeds


def mean(values: Sequence[float]) -> Estimate:
    """The mean over seeds, with Student's interval."""
    if len(values) < FEWEST_SEEDS:
        return Estimate(float(np.mean(values)), None)
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return _student(float(np.mean(values)), error, len(values) - 1)


def interquartile_mean(by_task: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the middle half of all the runs, with a stratified bootstrap's interval.

    At five seeds the bootstrap's own percentiles cover too seldom. So its standard error is scaled
    up to undo the bias of resampling few values, and gives a Student's interval. The degrees of
    freedom are Satterthwaite's, from how much each task adds to the variance.
    """
    samples = [np.asarray(scores, float) for scores in by_task]
    value, seeds = float(_interquartile_mean(*samples, axis=0)), min(map(len, samples))
    if seeds < FEWEST_SEEDS:
        return Estimate(value, None)
    error = np.std(_bootstrap(samples, _interquartile_mean), ddof=1) * (seeds / (seeds - 1)) ** 0.5
    quartiles = np.quantile(np.concatenate(samples), [_TRIMMED, 1 - _TRIMMED])
    parts = np.array([np.var(each.clip(*quartiles), ddof=1) * len(each) for each in samples])
    tasks = parts.sum() ** 2 / np.square(parts).sum() if np.square(parts).any() else 1
    return _student(value, error, tasks * (seeds - 1))


def improvement(ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]]) -> Estimate:
    """The probability that one of our runs beats one of theirs on a random task; a tie is half."""

    def probability(*samples: Array, axis: int) -> Any:
        pairs = zip(samples[: len(ours)], samples[len(ours) :], strict=True)
        signs = [np.sign(a[..., :, None] - b[..., None, :]).mean(axis=(-2, -1)) for a, b in pairs]
        return (1 + np.mean(signs, axis=0)) / 2

    samples = [np.asarray(scores, float) for scores in (*ours, *theirs)]
    value = float(probability(*samples, axis=-1))
    if min(map(len, samples)) < FEWEST_SEEDS:
        return Estimate(value, None)
    tails = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    return Estimate(value, np.quantile(_bootstrap(samples, probability), tails).tolist())


def _interquartile_mean(*samples: Array, axis: int) -> Any:
    return stats.trim_mean(np.concatenate(samples, axis=axis), _TRIMMED, axis=axis)


def _bootstrap(samples: Sequence[Array], statistic: Callable[..., Any]) -> Any:
    """The statistic's values when each sample is resampled by itself."""
    return stats.bootstrap(
        samples,
        statistic,
        n_resamples=_RESAMPLES,
        vectorized=True,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    ).bootstrap_distribution


def _student(value: float, error: float, freedom: float) -> Estimate:
    half = float(error * stats.t.ppf((1 + CONFIDENCE) / 2, freedom))
    return Estimate(value, [value - half, value + half])
