"""The latency histogram of native/histogram.h, in the form that is sent, merged and read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from lanebench.native.core import ffi, lib


@dataclass(frozen=True)
class Histogram:
    #: By bucket.
    counts: Counter[int] = field(default_factory=Counter)
    sum_ns: int = 0
    max_ns: int = 0

    @classmethod
    def from_native(cls, struct: Any) -> Self:
        counts = ffi.unpack(struct.counts, len(struct.counts))
        filled = Counter({bucket: count for bucket, count in enumerate(counts) if count})
        return cls(filled, struct.sum_ns, struct.max_ns)

    def to_json(self) -> list[Any]:
        return [list(self.counts.items()), self.sum_ns, self.max_ns]

    @classmethod
    def from_json(cls, data: list[Any]) -> Self:
        return cls(Counter(dict(data[0])), data[1], data[2])

    @classmethod
    def merge(cls, parts: Iterable[Self]) -> Self:
        counts, sum_ns, max_ns = Counter[int](), 0, 0
        for part in parts:
            counts.update(part.counts)
            sum_ns, max_ns = sum_ns + part.sum_ns, max(max_ns, part.max_ns)
        return cls(counts, sum_ns, max_ns)

    def percentiles(self, percents: Iterable[float]) -> list[float]:
        """For each of these rising percents, the value that at least that share does not exceed."""
        total, buckets = self.counts.total(), iter(sorted(self.counts.items()))
        values, bucket, seen = [], 0, 0
        for percent in percents:
            while seen == 0 or seen < round(total * percent / 100, 6):
                bucket, count = next(buckets)
                seen += count
            values.append(min(_middle_ns(bucket), self.max_ns))
        return values

    def summary(self) -> dict[str, float] | None:
        if not self.counts:
            return None
        p50, p99, p999 = self.percentiles((50, 99, 99.9))
        mean = self.sum_ns / self.counts.total()
        return {"mean": mean, "p50": p50, "p99": p99, "p999": p999, "max": self.max_ns}


def _middle_ns(bucket: int) -> float:
    shift = max((bucket >> lib.HISTOGRAM_BITS) - 1, 0)
    lowest = (bucket - (shift << lib.HISTOGRAM_BITS)) << shift
    return float(lowest + ((1 << shift) - 1) / 2)
