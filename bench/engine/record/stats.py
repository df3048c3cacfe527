"""The one statistical test. Every interval and every verdict of lanebench comes from here.

It is Yuen's test of a trimmed mean, with two allowances: for a few trials that happen to miss a
second state of the host, and for trials that resemble their neighbours because the host drifts.
Times and rates err by factors, so callers give it logarithms.

tests/bench/engine/analysis/test_error_rates.py counts how often it is wrong. Run that after any
change to the constants below.
"""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

#: Fewer trials than this give no interval, and no verdict.
MIN_TRIALS = 3
CONFIDENCE = 0.95
#: At most this share of the trials, at each end, is set aside as stalled.
TRIMMED_SHARE = 0.2
#: With fewer trials than this, a state that the host is in half the time can fall wholly within the
#: trimmed share. A trial is then set aside only if it lies further from the rest than `_STALL`.
_ENOUGH_TO_TRIM = 12
#: In logarithms. A CPU whose core is shared with another guest is up to about a third slower.
_STALL = 0.3
#: The correlation between neighbouring trials is poorly known, so no more than this is believed.
_MOST_CORRELATION = 0.6
#: The share of the permitted error rate that the test spends. The rest covers runs that stop early.
_SPENT = 0.8
#: A histogram's buckets are this wide, so trials with the very same median prove no more.
_LEAST_MARGIN = 0.004


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Mean:
    """The middle of some values, and how well it is known."""

    value: float
    variance: float
    #: The degrees of freedom of `variance`. They are infinite if it is assumed, and not measured.
    freedom: float = math.inf

    def __sub__(self, other: "Mean") -> "Mean":
        """The difference between two independent means, with Welch's degrees of freedom."""
        variance = self.variance + other.variance
        spread = sum(each.variance**2 / each.freedom for each in (self, other))
        return Mean(
            self.value - other.value, variance, variance**2 / spread if spread else math.inf
        )

    def margin(self, confidence: float = CONFIDENCE) -> float:
        """Half the width of its interval."""
        critical = t_critical(1 - _SPENT * (1 - confidence), round(min(self.freedom, 1000)))
        return critical * math.sqrt(self.variance)


def mean_of(values: Sequence[float], stall: float = _STALL) -> Mean:
    """The trimmed mean of `MIN_TRIALS` values or more, given in the order that they were measured.

    A value that is set aside leaves the mean, but it still counts in the variance, as if it lay at
    the edge of those that are kept. To leave it out of both would make the rest look precise.
    """
    count, ordered = len(values), sorted(values)
    cut, slack = int(count * TRIMMED_SHARE), stall * (count < _ENOUGH_TO_TRIM)
    low, high = ordered[cut] - slack, ordered[-cut - 1] + slack
    kept = [it for it in values if low <= it <= high] if slack else ordered[cut : count - cut]
    clipped = [min(max(value, low), high) for value in values]
    centre = statistics.fmean(clipped)
    offsets = [value - centre for value in clipped]
    squares = sum(offset * offset for offset in offsets)
    products = sum(one * other for one, other in itertools.pairwise(offsets))
    # Independent values show a correlation of -1 / count on average.
    correlation = min(max(products / (squares or 1) + 1 / count, 0), _MOST_CORRELATION)
    freedom = len(kept) - 1
    variance = squares / len(kept) / freedom * (1 + correlation) / (1 - correlation)
    return Mean(statistics.fmean(kept), variance, freedom)


def each_of(count: int, confidence: float = CONFIDENCE) -> float:
    """The confidence that each of several intervals needs, if all are to hold together."""
    return 1 - (1 - confidence) / max(count, 1)


def from_log(log: float) -> float:
    """The exponential, kept finite however wide an interval is."""
    return math.exp(min(max(log, -60), 60))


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
    """The 95% interval for the median of values that may be negative, such as a stage's times."""
    if len(values) < MIN_TRIALS:
        return None
    return _around(values, mean_of(values, _STALL * statistics.median(map(abs, values))))


def interval(
    values: Sequence[float], value: float, step: float = 0, drift: float = 0
) -> tuple[float, float] | None:
    """The 95% interval for `value`, which stands for these times or rates.

    Each of them is known to within `step`. `drift` is the share to which one of them is trusted at
    best, however well they agree.
    """
    if len(values) < MIN_TRIALS or min(values) <= 0:
        return None
    logs = list(map(math.log, values))
    low, high = map(from_log, _around(logs, mean_of(logs)))
    margin = max(step / 2, max(_LEAST_MARGIN, drift / math.sqrt(len(values))) * value)
    return max(min(low, value - margin), 0), max(high, value + margin)


def stays_within(values: Sequence[float], precision: float) -> bool:
    """Whether these times or rates are known to within a share, with the last one and without it.

    A run that stopped at its first narrow interval would often stop on trials that agree by chance.
    """

    def narrow(some: Sequence[float]) -> bool:
        median = statistics.median(some)
        ends = interval(some, median)
        return bool(ends and ends[1] - ends[0] <= 2 * precision * median)

    return len(values) > MIN_TRIALS and narrow(values) and narrow(values[:-1])


def _around(values: Sequence[float], mean: Mean) -> tuple[float, float]:
    """The interval of their mean, widened to hold their median, which is the figure shown."""
    median, margin = statistics.median(values), mean.margin()
    return min(mean.value - margin, median), max(mean.value + margin, median)
