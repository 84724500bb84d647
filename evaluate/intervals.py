"""Estimates with 95% bootstrap intervals. Tasks are resampled, never rollouts: a task's repeats are not independent."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 4000
TAIL = 0.025  # the chance that an interval leaves out on each side


@dataclass(frozen=True)
class Measured:
    """A measure's value, with its 95% interval."""

    value: float | None  # none where nothing was measured
    low: float | None = None  # none where the tasks give no interval: there is one, or they all agree
    high: float | None = None

    @property
    def ends(self) -> tuple[float, float]:
        """The interval, or without one the value twice. They are NaN where nothing was measured."""
        value = np.nan if self.value is None else self.value
        return (value, value) if self.low is None or self.high is None else (self.low, self.high)

    def spanning(self, other: "Measured") -> "Measured":
        """This value, with the least interval that holds both intervals."""
        if self.value is None or other.value is None:
            return self
        ends = *self.ends, *other.ends
        return _estimate(self.value, min(ends), max(ends))

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


def estimates(shares: np.ndarray) -> list[Measured]:
    """Each measure, with its interval.

    `shares` is (tasks, measures, 2). A measure is the total of its first column over the total of its second.
    """
    return _bootstrap([shares], lambda ours: ours)


def differences(ours: np.ndarray, theirs: np.ndarray, tail: float = TAIL) -> list[Measured]:
    """Ours less theirs. Row i of both is the same task, and they are resampled together."""
    return _bootstrap([ours, theirs], lambda ours, theirs: ours - theirs, tail)


def changes(ours: np.ndarray, theirs: np.ndarray) -> list[Measured]:
    """Ours less theirs, as a share of theirs. They are paired as in `differences`."""
    return _bootstrap([ours, theirs], lambda ours, theirs: ours / theirs - 1)


def across_seeds(values: Sequence[float], least: float = -np.inf, most: float = np.inf, tail: float = TAIL) -> Measured:
    """The mean of one value for each seed, with Student's interval. Three seeds are too few to resample.

    The interval keeps only its part from `least` to `most`, the ends of the measure's scale. The true mean cannot lie
    beyond them, so that part holds it exactly as often as the whole does.
    """
    from scipy import stats

    if len(values) < 2:
        return Measured(values[0] if values else None)
    mean = float(np.mean(values))
    margin = float(stats.t.isf(tail, len(values) - 1) * stats.sem(values))
    if min(values) < least or max(values) > most:  # a user's own score, on another scale
        return _estimate(mean, mean - margin, mean + margin)
    return _estimate(mean, max(mean - margin, least), min(mean + margin, most))


def changes_across_seeds(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """A value for each seed, whose mean is the change from their mean to ours, and whose spread gives its interval.

    This is the delta method for a ratio of means. The mean of the seeds' own ratios would not agree with the two means.
    """
    ratio = np.mean(ours) / np.mean(theirs)
    residuals = (np.array(ours) - ratio * np.array(theirs)) / np.mean(theirs)
    return [float(ratio - 1 + residual) for residual in residuals]


def _bootstrap(arms: Sequence[np.ndarray], combine: Callable[..., np.ndarray], tail: float = TAIL) -> list[Measured]:
    """`combine` of each arm's measures, with intervals from resampling the tasks of all arms together."""
    from scipy import stats

    tasks = len(arms[0])

    def statistic(drawn: np.ndarray, axis: int = -1) -> np.ndarray:
        """Every measure at once, from how often each task was drawn."""
        counts = np.apply_along_axis(np.bincount, axis, drawn, minlength=tasks).astype(float)
        ratios = [(counts @ arm[..., 0]) / (counts @ arm[..., 1]) for arm in arms]
        return combine(*ratios).T

    if not tasks:
        return [Measured(None)] * arms[0].shape[1]
    with warnings.catch_warnings(action="ignore"):  # a measure may have nothing to divide by
        values = lows = highs = statistic(np.arange(tasks))
        if tasks > 1:
            # Plain percentiles are too narrow for few tasks. This widens them as Student's t widens a normal interval
            # (Hesterberg's expanded percentile interval, arXiv 1411.5279).
            widened = stats.norm.sf(stats.t.isf(tail, tasks - 1) * np.sqrt(tasks / (tasks - 1)))
            options = {"n_resamples": RESAMPLES, "batch": 500, "method": "percentile", "rng": np.random.default_rng(0)}
            drawn = stats.bootstrap((np.arange(tasks),), statistic, **options).bootstrap_distribution
            lows, highs = np.nanquantile(drawn, [widened, 1 - widened], axis=-1)
    numbers = zip(values, lows, highs, strict=True)
    return [_estimate(float(value), float(low), float(high)) for value, low, high in numbers]


def _estimate(value: float, low: float, high: float) -> Measured:
    if not np.isfinite(value):
        return Measured(None)
    if not np.isfinite(high - low) or np.isclose(low, high, atol=1e-12):
        return Measured(value)
    return Measured(value, low, high)
