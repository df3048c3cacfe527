"""The answers to --rate max: a line for each lane."""

from collections.abc import Iterator, Mapping, Sequence

from lanebench.bench.engine.analysis import names
from lanebench.bench.engine.analysis.scope import Roster
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.figures import CAPACITY, FIGURES
from lanebench.bench.engine.record.types import Capacity, Result
from lanebench.units import format_rounded, format_time

_OFTEN = 0.5


def answers(results: Sequence[Result]) -> Iterator[tuple[str, bool]]:
    """Each with whether any rate holds."""
    searched = [(each, each.capacity) for each in results if each.ok and each.capacity]
    roster = Roster([result for result, _ in searched])
    for result, search in searched:
        held = bool(result.capacity_per_s)
        text = f"{roster.name(result)} {(_held if held else _missed)(result, search)}."
        if held and result.case.depth == 1:
            text += " That is one request at a time; --depth allows more."
        if held and search.stalled_share >= _OFTEN:
            text += " That is between the host's stalls, which were frequent and broke the limit."
        if any(each.code in ("busy_cpu", "throttled") for each in result.warnings):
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
    figures = {name: FIGURES[name].of(result) or 0 for name in search.limits_ns if name in FIGURES}
    over = [f"{k} is {format_time(ns)}" for k, ns in figures.items() if ns >= search.limits_ns[k]]
    return (
        f"holds no rate with {_limits(search.limits_ns)}: even at "
        f"{CAPACITY.unit.format(search.offered_per_s or 0)}, "
        + (names.listed(over) or "too many blocks broke the limit or fell behind")
    )
