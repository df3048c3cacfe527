"""Confidence intervals over trials. Times and rates err by factors, so it works on logarithms."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

#: Fewer trials than this give no interval, and no verdict.
MIN_TRIALS = 3
CONFIDENCE = 0.95
_TRIMMED_SHARE = 0.2
#: A histogram's buckets are this wide, so trials with the very same median prove no more.
_LEAST_MARGIN = 0.004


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


def signed_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """For their median. As in Yuen's test they are trimmed, so a stalled trial does no harm."""
    if len(values) < MIN_TRIALS:
        return None
    cut, ordered = int(len(values) * _TRIMMED_SHARE), sorted(values)
    kept = ordered[cut : len(values) - cut]
    squares = statistics.pvariance([kept[0]] * cut + kept + [kept[-1]] * cut) * len(values)
    freedom = len(kept) - 1
    margin = t_critical(CONFIDENCE, freedom) * math.sqrt(squares / len(kept) / freedom)
    centre, median = statistics.fmean(kept), statistics.median(values)
    return min(centre - margin, median), max(centre + margin, median)


def interval(
    values: Sequence[float], value: float, step: float = 0, drift: float = 0
) -> tuple[float, float] | None:
    """For `value`, which stands for these times or rates, each known to within `step`.

    `drift` is the share to which one of them is trusted at best, however well they agree.
    """
    if min(values) <= 0 or not (logs := signed_interval(list(map(math.log, values)))):
        return None
    low, high = (math.exp(min(max(log, -60), 60)) for log in logs)
    margin = max(step / 2, max(_LEAST_MARGIN, drift / math.sqrt(len(values))) * value)
    return max(min(low, value - margin), 0), max(high, value + margin)
