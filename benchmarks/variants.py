"""How often a gate of 3% on two variants cries wolf, and how often it catches a 6% slowdown."""

import statistics
from collections.abc import Sequence

from benchmarks.harness import Bench, Target
from lanebench.bench.engine.analysis import ranking
from lanebench.bench.engine.analysis.compare import OVER, WITHIN
from lanebench.bench.engine.record.types import VariantComparison

_RUNS, _SLOWDOWN = 100, 0.06
_TRANSPORTS = ("shm", "uds")
#: A delay is timed by the clock, so 6% of a round trip must be more than a read of it.
_SIZE = "1KiB"
#: The baseline is delayed too, because any delay at all selects a slower copy of the timed loop.
_BASE_DELAY_NS = 100


def run(bench: Bench) -> None:
    """Each of the four series has `--runs` gated runs of up to 20 s, on shm and uds in turn."""
    equal, slower = _series(bench)
    _false_alarms(bench, "equal variants", equal)
    held = statistics.fmean(bool(it.ci95 and it.ci95[0] <= 1 <= it.ci95[1]) for it in equal)
    bench.report("equal variants: intervals that hold 1", held, Target(least=0.92))
    caught = _share(slower, OVER)
    bench.report("a variant 6% slower: caught", caught, Target(least=0.95), _detail(slower))

    with bench.beside_a_busy_process():
        equal, slower = _series(bench)
    _false_alarms(bench, "equal variants beside a busy process", equal)
    name = "a variant 6% slower beside a busy process: called within the limit"
    bench.report(name, _share(slower, WITHIN), Target(most=0), _detail(slower))


def _series(bench: Bench) -> tuple[list[VariantComparison], list[VariantComparison]]:
    """The comparisons of equal variants, and those of a slower one."""

    def gated(transport: str, old: str, new: str) -> VariantComparison:
        variants = [f"old:{old}", f"new:{new}"]
        record = bench.record(transport=transport, size=_SIZE, variant=variants, fail_over="3%")
        return record.comparisons[0]

    equal, slower, base = [], [], f"copy={_BASE_DELAY_NS}ns"
    for number in range(bench.runs or _RUNS):
        transport = _TRANSPORTS[number % len(_TRANSPORTS)]
        equal.append(gated(transport, "", ""))
        # The round trip follows the host's state, so it is measured again for each slower run.
        brief = {"inject": base, "repeat": 3, "duration": "10ms"}
        (usual,) = bench.record(transport=transport, size=_SIZE, **brief).results
        delay_ns = _BASE_DELAY_NS + round(_SLOWDOWN * ranking.headline(usual))
        slower.append(gated(transport, f"--inject {base}", f"--inject copy={delay_ns}ns"))
    return equal, slower


def _false_alarms(bench: Bench, name: str, found: Sequence[VariantComparison]) -> None:
    alarms = _share(found, OVER) if any(each.ratio for each in found) else None
    bench.report(f"{name}: false alarms", alarms, Target(most=0.02), _detail(found))


def _share(found: Sequence[VariantComparison], outcome: str) -> float:
    return statistics.fmean(each.gate == outcome for each in found)


def _detail(found: Sequence[VariantComparison]) -> str:
    lanes = ((name, found[place :: len(_TRANSPORTS)]) for place, name in enumerate(_TRANSPORTS))
    return "\n    ".join(f"{name}, {_outcomes(own)}" for name, own in lanes if own)


def _outcomes(found: Sequence[VariantComparison]) -> str:
    outcomes = [each.gate for each in found]
    text = ", ".join(f"{outcomes.count(each)} {each}" for each in dict.fromkeys(outcomes))
    if judged := [(each.ratio, each.ci95) for each in found if each.ratio and each.ci95]:
        ratio = statistics.median(ratio for ratio, _ in judged)
        margin = statistics.median((high - low) / 2 for _, (low, high) in judged)
        text += f"; the median ratio is {ratio:.3f}, and the median half-width {margin:.1%}"
    return f"of {len(found)} runs: {text}"
