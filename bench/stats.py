"""Confidence intervals over trials. Times and rates err by factors, so it works on logarithms."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

#: Fewer trials than this give no interval, and no verdict.
MIN_TRIALS = 3
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def _t_within(angle: float, freedom: int) -> float:
    """The chance that |t| < sqrt(freedom) * tan(angle), by the finite series for whole freedoms."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = (cosine if odd else 1.0), 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series


@functools.cache
def t_critical(confidence: float, freedom: int) -> float:
    """Student's two-sided critical value."""
    freedom = min(freedom, 1000)
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_within(middle, freedom) < confidence else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _log_mean(values: Sequence[float]) -> tuple[float, float]:
    """The mean of the logarithms, and the variance of that mean."""
    logs = [math.log(value) for value in values]
    mean = math.fsum(logs) / len(logs)
    return mean, math.fsum((log - mean) ** 2 for log in logs) / (len(logs) - 1) / len(logs)


def _estimate(value: float, centre: float, margin: float) -> Estimate:
    """The interval is widened, if need be, to hold the value."""
    low, high = math.exp(max(centre - margin, -60)), math.exp(min(centre + margin, 60))
    return Estimate(value, min(low, value), max(high, value))


def _usable(values: Sequence[float]) -> bool:
    return len(values) >= MIN_TRIALS and min(values) > 0


def median_interval(values: Sequence[float], confidence: float = CONFIDENCE) -> Estimate | None:
    if not _usable(values):
        return None
    mean, variance = _log_mean(values)
    margin = t_critical(confidence, len(values) - 1) * math.sqrt(variance)
    return _estimate(statistics.median(values), mean, margin)


def ratio_interval(
    tops: Sequence[float], bottoms: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate | None:
    """The ratio of two medians, with Welch's interval."""
    if not (_usable(tops) and _usable(bottoms)):
        return None
    (top, top_variance), (bottom, bottom_variance) = _log_mean(tops), _log_mean(bottoms)
    variance = top_variance + bottom_variance
    spread = top_variance**2 / (len(tops) - 1) + bottom_variance**2 / (len(bottoms) - 1)
    freedom = max(int(variance**2 / spread), 1) if spread else 1
    margin = t_critical(confidence, freedom) * math.sqrt(variance)
    return _estimate(statistics.median(tops) / statistics.median(bottoms), top - bottom, margin)
