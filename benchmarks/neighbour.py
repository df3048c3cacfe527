"""Whether the stages beside a busy process are those of a quiet host, or null with the reason."""

import statistics

from benchmarks.harness import Bench, Target
from lanebench.bench.engine.analysis import advice, names
from lanebench.bench.engine.analysis.faster import floors_apart
from lanebench.bench.engine.record.types import Result

_RUNS = 3
#: A stage with less of the quiet mean than this is too small to have a ratio.
_REAL_SHARE = 0.1


def run(bench: Bench) -> None:
    """Quiet and disturbed runs take turns, and a stage's ratio is the median over those pairs."""
    flags = {"transport": "shm,uds", "size": "64,64KiB,1MiB", "wait": "spin,block", "repeat": 5}
    ratios: dict[str, list[float]] = {}
    hidden, unexplained = 0, 0
    for _ in range(bench.runs or _RUNS):
        quiet = bench.record(**flags).results
        with bench.beside_a_busy_process():
            busy = bench.record(**flags).results
        for name, before, after in zip(names.case_names(quiet), quiet, busy, strict=True):
            for stage, quiet_ns in _real_stages(before).items():
                if (busy_ns := after.stages_ns.known().get(stage)) is None:
                    hidden += 1
                    unexplained += stage not in advice.hidden(after)
                elif not floors_apart((before.floor_ns, after.floor_ns)):
                    ratios.setdefault(f"{stage} of {name}", []).append(busy_ns / quiet_ns)
    found = sorted((statistics.median(each), name) for name, each in ratios.items())
    for word, ends in (("lowest", found[:1]), ("highest", found[-1:])):
        ratio, which = next(iter(ends), (None, "no two runs shared a band"))
        name = f"a stage beside a busy process over its quiet time: {word}"
        bench.report(name, ratio, Target(1 / 1.3, 1.3), f"{which}; of {len(found)} stages")
    bench.report("stages that are null with no reason", unexplained, Target(most=0), f"of {hidden}")


def _real_stages(result: Result) -> dict[str, float]:
    least_ns = _REAL_SHARE * (result.latency_ns.mean or 0)
    return {stage: ns for stage, ns in result.stages_ns.known().items() if ns > least_ns}
