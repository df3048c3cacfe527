"""Whether the answers repeat: ten runs, each with the flags that a user would give."""

import statistics
import time
from collections.abc import Iterator, Sequence

from benchmarks.harness import Bench, Target
from lanebench.bench.engine.analysis import faster, ranking
from lanebench.bench.engine.record.figures import P50
from lanebench.bench.engine.record.types import Band, Record, Result
from lanebench.units import MIB

_RUNS = 10
#: A band is compared where this many runs gave it an interval.
_LEAST_RUNS = 3


def run(bench: Bench) -> None:
    records, times_s = [], []
    for _ in range(_RUNS):
        start = time.perf_counter()
        records.append(bench.record())
        times_s.append(time.perf_counter() - start)
    bench.report("the default run, s: the longest", max(times_s), Target(most=30))
    ends = (each.peak_rss_bytes.values() for record in records for each in record.results)
    peak_bytes = max(peak or 0 for peaks in ends for peak in peaks)
    bench.report("its largest worker, MiB", peak_bytes / MIB, Target(most=200))
    _spread(bench, records)

    flags = {"transport": "tcp,uds", "size": 64, "wait": "block"}
    verdicts = [ranking.judge(bench.record(**flags).results) for _ in range(_RUNS)]
    leads = [f"{each.lead.value:.2f}" if each.lead else "?" for each in verdicts]
    winners = " and ".join({each.ranked[0].case.transport for each in verdicts})
    told = sum(each.clear for each in verdicts) / _RUNS
    detail = f"{winners} first, by {', '.join(leads)}"
    bench.report("tcp and uds, 64 B, blocking: share told apart", told, Target(least=0.9), detail)


def _spread(bench: Bench, records: Sequence[Record]) -> None:
    #: For each case and band: how far each run's p50 is from their median.
    offsets: dict[str, list[float]] = {}
    widths, held = [], []
    for results in zip(*(record.results for record in records), strict=True):
        case = results[0].case
        for bands in _like_bands(results):
            # A small message in shared memory is a few trips of a cache line.
            by_floor = (case.transport, case.size_bytes) == ("shm", 64)
            scales = [band.floor_ns or 1 if by_floor else 1 for band in bands]
            values = [(P50.of(it) or 0) / scale for it, scale in zip(bands, scales, strict=True)]
            median = statistics.median(values)
            name = f"{case.transport} {case.size_bytes} B at {bands[0].floor_ns or 0:.0f} ns"
            offsets[name] = [abs(value / median - 1) for value in values]
            for band, scale, value in zip(bands, scales, values, strict=True):
                low, high = (end / scale for end in band.ci95[P50.interval_key] or ())
                widths.append((high - low) / 2 / value)
                held.append(low <= median <= high)
    shares = {name: statistics.fmean(it <= 0.1 for it in each) for name, each in offsets.items()}
    worst = min(shares, key=shares.__getitem__)
    detail = f"{worst}; {sum(it >= 0.9 for it in shares.values())} of {len(shares)} meet it"
    name = "share of runs whose p50 is within 10% of their median"
    bench.report(f"{name}: the worst case and band", shares[worst], Target(least=0.9), detail)
    every = [offset for each in offsets.values() for offset in each]
    close = statistics.fmean(offset <= 0.05 for offset in every)
    together = statistics.fmean(offset <= 0.1 for offset in every)
    bench.report(f"{name}: all", together, Target(least=0.9), f"{close:.0%} within 5%")
    bench.report("intervals: median half-width", statistics.median(widths), Target(most=0.06))
    detail = f"of {len(held)}"
    bench.report(
        "intervals: share that hold it", statistics.fmean(held), Target(least=0.85), detail
    )


def _like_bands(results: Sequence[Result]) -> Iterator[list[Band]]:
    """One case's bands in all the runs, in groups of one floor."""
    bands = [band for each in results for band in each.bands if band.ci95[P50.interval_key]]
    while bands:
        group = max(
            (
                [other for other in bands if _just_above(other.floor_ns, band.floor_ns)]
                for band in bands
            ),
            key=len,
        )
        bands = [band for band in bands if band not in group]
        if len(group) >= _LEAST_RUNS:
            yield group


def _just_above(floor_ns: float | None, lowest_ns: float | None) -> bool:
    return (floor_ns or 0) >= (lowest_ns or 0) and not faster.floors_apart((floor_ns, lowest_ns))
