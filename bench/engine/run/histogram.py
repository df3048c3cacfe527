"""The latency histogram of native/core/histogram.h, in the form that is sent, merged and read."""

import bisect
from collections import Counter
from collections.abc import Iterable

import msgspec

from lanebench.native.bindings import ffi, lib


class Histogram(msgspec.Struct, frozen=True, array_like=True):
    #: Rising, and only those that have a count.
    buckets: list[int] = []
    counts: list[int] = []
    sum_ns: int = 0
    max_ns: int = 0
    #: The step of the clock that timed the values, or 0 if it is not known.
    step_ns: int = 0

    @classmethod
    def merge(cls, parts: "Iterable[Histogram]") -> "Histogram":
        counts, sum_ns, max_ns, step_ns = Counter[int](), 0, 0, 0
        for part in parts:
            counts.update(dict(zip(part.buckets, part.counts, strict=True)))
            sum_ns, max_ns = sum_ns + part.sum_ns, max(max_ns, part.max_ns)
            step_ns = max(step_ns, part.step_ns)
        buckets = sorted(counts)
        return cls(buckets, [counts[bucket] for bucket in buckets], sum_ns, max_ns, step_ns)

    @property
    def total(self) -> int:
        return sum(self.counts)

    @property
    def mean_ns(self) -> float | None:
        return self.sum_ns / self.total if self.counts else None

    def count_above(self, time_ns: float) -> int:
        pairs = zip(self.buckets, self.counts, strict=True)
        return sum(count for bucket, count in pairs if _middle_ns(bucket) > time_ns)

    def percentile(self, percent: float) -> float | None:
        """The value that at least this share does not exceed."""
        wanted, seen = round(self.total * percent / 100, 6), 0
        for bucket, count in zip(self.buckets, self.counts, strict=True):
            if (seen := seen + count) >= wanted:
                time_ns = self._between_steps(_middle_ns(bucket), wanted)
                return self.max_ns if percent == 100 else min(time_ns, self.max_ns)
        return None

    def _between_steps(self, near_ns: float, wanted: float) -> float:
        """A clock with steps of 10 ns reads 143 ns as 140 seven times in ten, and otherwise as 150.

        So each value is spread evenly over one step, and the time below which `wanted` of them lie
        is found by bisection. It is within half a step of `near_ns`.
        """
        if (step_ns := self.step_ns) <= 1:
            return near_ns
        first, last = (
            bisect.bisect(self.buckets, near_ns + gap_ns, key=_middle_ns)
            for gap_ns in (-step_ns, step_ns)
        )
        wanted -= sum(self.counts[:first])
        near = [(_middle_ns(self.buckets[i]), self.counts[i]) for i in range(first, last)]
        low_ns, high_ns = max(near_ns - step_ns / 2, 0), near_ns + step_ns / 2
        while high_ns - low_ns > step_ns / 100:
            time_ns = (low_ns + high_ns) / 2
            below = sum(n * min(max((time_ns - it) / step_ns + 0.5, 0), 1) for it, n in near)
            low_ns, high_ns = (time_ns, high_ns) if below < wanted else (low_ns, time_ns)
        return round((low_ns + high_ns) / 2, 1)

    def excess_ns(self, usual_ns: float, least_ns: float) -> float:
        """How much longer than `usual_ns` the values above `least_ns` took, in all."""
        middles_ns = zip(map(_middle_ns, self.buckets), self.counts, strict=True)
        rest = [(it, count) for it, count in middles_ns if it <= least_ns]
        slow = self.total - sum(count for _, count in rest)
        # The sum is exact, and a long stall's bucket is wider than many whole operations.
        return slow and self.sum_ns - sum(it * count for it, count in rest) - slow * usual_ns


class Recorder:
    """What the timed loops add to. It is touched beforehand, so that they meet no page fault."""

    def __init__(self) -> None:
        self.pointer = ffi.new("struct histogram *")
        ffi.buffer(self.pointer)[:] = bytes(ffi.sizeof(self.pointer[0]))
        self._pairs = ffi.new("uint64_t[]", 2 * len(self.pointer.counts))

    def add(self, values_ns: Iterable[int]) -> None:
        for value_ns in values_ns:
            lib.histogram_add(self.pointer, value_ns)

    def take(self) -> Histogram:
        """All that was added since the last call."""
        sum_ns, max_ns = self.pointer.sum_ns, self.pointer.max_ns
        pairs = ffi.unpack(self._pairs, 2 * lib.histogram_drain(self.pointer, self._pairs))
        return Histogram(pairs[::2], pairs[1::2], sum_ns, max_ns)


def _middle_ns(bucket: int) -> float:
    shift = max((bucket >> lib.HISTOGRAM_BITS) - 1, 0)
    lowest = (bucket - (shift << lib.HISTOGRAM_BITS)) << shift
    return float(lowest + ((1 << shift) - 1) / 2)
