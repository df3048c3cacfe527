"""The answers to --rate max: a line for each lane."""

from collections.abc import Iterator, Mapping, Sequence

from lanebench.bench.engine.analysis import names
from lanebench.bench.engine.analysis.scope import Roster
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.figures import CAPACITY, LATENCIES
from lanebench.bench.engine.record.others import SHARED_CPU_CODES
from lanebench.bench.engine.record.types import Capacity, Result, Stalls
from lanebench.units import format_rounded, format_time

#: A limit that is suggested lies this far above the figure, which was only just reached.
HEADROOM = 1.25
_IN_BURSTS = "That breaks the limit in some half seconds at any load, though not on average"


def answers(results: Sequence[Result]) -> Iterator[tuple[str, bool]]:
    """Each with whether any rate holds."""
    searched = [(each, each.capacity) for each in results if each.ok and each.capacity]
    roster = Roster([result for result, _ in searched])
    for result, search in searched:
        held = bool(result.capacity_per_s)
        text = f"{roster.name(result)} {(_held if held else _missed)(result, search)}."
        if search.stalls and 0 < (result.capacity_per_s or 0) < (search.offered_per_s or 0):
            text += f" That leaves room for stalls: {_stalls(search.stalls)}."
            text += f" Its other figures are for {CAPACITY.unit.format(search.offered_per_s or 0)}."
        if held and result.case.depth == 1:
            text += " That is one request at a time; --depth allows more."
        if search.stalled_share:
            text += " This record left stalled blocks out, so a plain run may miss the limit."
        if not held and search.attainable_ns:
            relaxed = {name: HEADROOM * ns for name, ns in search.attainable_ns.items()}
            text += f" It could keep {_limits(relaxed)}."
        if any(each.code in SHARED_CPU_CODES for each in result.warnings):
            text += " It did not have its CPUs to itself."
        yield text, held


def _limits(limits_ns: Mapping[str, float]) -> str:
    return names.listed([f"{name} under {format_time(ns)}" for name, ns in limits_ns.items()])


def _held(result: Result, search: Capacity) -> str:
    per_s, ends = result.capacity_per_s or 0, result.interval(CAPACITY)

    def amount(unit: str, scale: float) -> str:
        spread = " to ".join(format_rounded(end / scale) for end in ends or ())
        return f"{format_rounded(per_s / scale)}{unit}" + f" ({spread})" * bool(ends)

    load = amount("/s", 1)
    if search.knob != Case.rate.key:
        faster = amount(f" × the trace's {search.knob}", search.unit_per_s or 1)
        load = f"{faster}, or {CAPACITY.unit.format(per_s)},"
    return f"holds {load} with {_limits(search.limits_ns)}, on {search.cpus or 0:.1f} CPUs"


def _missed(result: Result, search: Capacity) -> str:
    figures = {it.name: it.of(result) or 0 for it in LATENCIES if it.name in search.limits_ns}
    over = [f"{k} is {format_time(ns)}" for k, ns in figures.items() if ns >= search.limits_ns[k]]
    text = f"holds no rate with {_limits(search.limits_ns)}: "
    load = CAPACITY.unit.format(search.offered_per_s or 0)
    if search.stalls:
        effect = f"At loads up to {load}, {names.listed(over)}" if over else _IN_BURSTS
        return f"{text}{_stalls(search.stalls)}. {effect}"
    return f"{text}even at {load}, " + (names.listed(over) or "it fell behind")


def _stalls(stalls: Stalls) -> str:
    typical, longest = format_time(stalls.typical_ns), format_time(stalls.longest_ns)
    return (
        f"the host stalled it {_how_often(stalls.per_s)}, typically for {typical} "
        f"and at most for {longest}"
    )


def _how_often(per_s: float) -> str:
    if per_s < 1:
        return f"about once in {format_rounded(1 / per_s)} s"
    return f"at least {per_s:.2g} times a second" if per_s < 100 else "over 100 times a second"
