"""A comparison of two records, for the terminal and as JSON."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lanebench.bench import ranking
from lanebench.bench.compare import BETTER, CANNOT_TELL, WORSE, Change, Comparison
from lanebench.bench.ranking import Result
from lanebench.bench.recommend import format_headline
from lanebench.tools.views import grid, terminal
from lanebench.tools.views.limits import case_names
from lanebench.tools.views.tables import ABSENT
from lanebench.tools.views.terminal import say

_MOST_NAMED = 10
_SETTINGS = ("layer", "transport", "workload", "loop", "wait", "depth", "size_bytes", "cpus")


def as_json(comparison: Comparison, fail_over: float | None) -> dict[str, Any]:
    def case(result: Result, name: str) -> dict[str, Any]:
        return {"case": name, **{key: result.get(key) for key in _SETTINGS}}

    def change(each: Change, name: str) -> dict[str, Any]:
        latency, slowdown = ranking.by_latency(each.new), each.slowdown
        return case(each.new, name) | {
            "figure": "p50_ns" if latency else "ops_per_s",
            "old": ranking.headline(each.old, latency),
            "new": ranking.headline(each.new, latency),
            "time_ratio": slowdown and slowdown.value,
            "interval": slowdown and [slowdown.low, slowdown.high],
            "verdict": each.verdict,
            "regression": None if fail_over is None else each.exceeds(fail_over),
            "note": each.note,
        }

    names, only_old, only_new = _names(comparison)
    return {
        "fail_over": fail_over,
        "confidence": comparison.confidence,
        "comparisons": list(map(change, comparison.changes, names)),
        "only_old": list(map(case, comparison.only_old, only_old)),
        "only_new": list(map(case, comparison.only_new, only_new)),
        "host_differences": [
            {"fact": fact, "old": old, "new": new} for fact, old, new in comparison.host_differences
        ],
    }


def show(comparison: Comparison, fail_over: float | None) -> None:
    out, changes = terminal.console(sys.stdout), comparison.changes
    names, only_old, only_new = _names(comparison)
    heads = ("case", "OLD", "NEW", "time", "interval", "verdict")
    grid.show(out, [heads, *map(_row, changes, names)], 1)
    notes: dict[str, list[str]] = {}
    for change, name in zip(changes, names, strict=True):
        if change.note:
            notes.setdefault(change.note, []).append(name)
    for note, cases in notes.items():
        say(out, f"{_some(cases)}: {note}.", "dim")
    say(
        out,
        "Time is NEW over OLD at like floors, so above 1 is worse, for rates too. Each interval is "
        f"at {comparison.confidence * 100:.6g}%, for 95% over the whole table.\n",
        "dim",
    )
    for side, cases in (("OLD", only_old), ("NEW", only_new)):
        if cases:
            say(out, f"Only in {side}: {_some(cases)}.\n", "yellow")
    if comparison.host_differences:
        rows = [[str(cell)[:36] for cell in row] for row in comparison.host_differences]
        grid.show(out, [("the hosts differ in", "OLD", "NEW"), *rows], 3)
    counts = Counter(change.verdict for change in changes)
    summary = ", ".join(f"{counts[name]} {name}" for name in (BETTER, WORSE, CANNOT_TELL)) + "."
    if fail_over is not None:
        failed = [name for c, name in zip(changes, names, strict=True) if c.exceeds(fail_over)]
        limit = f"by more than {fail_over * 100:g}%"
        summary += (
            f" Regression {limit}: {_some(failed)}."
            if failed
            else f" No case is shown to be worse {limit}."
        )
    say(out, summary, "bold")


def _names(comparison: Comparison) -> list[list[str]]:
    parts = ([each.new for each in comparison.changes], comparison.only_old, comparison.only_new)
    names = iter(case_names([result for part in parts for result in part]))
    return [[next(names) for _ in part] for part in parts]


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return "; ".join(names[:_MOST_NAMED]) + f"; and {more:,} more" * (more > 0)


def _row(change: Change, name: str) -> tuple[str, ...]:
    latency, slowdown = ranking.by_latency(change.new), change.slowdown

    def figure(result: Result) -> str:
        value = ranking.headline(result, latency)
        return format_headline(value, latency) if value else str(result["status"])

    ratio, interval = ABSENT, ABSENT
    if slowdown:
        ratio, interval = f"{slowdown.value:.3g} ×", f"{slowdown.low:.3g} to {slowdown.high:.3g}"
    return name, figure(change.old), figure(change.new), ratio, interval, change.verdict
