"""The charts of one layer and workload, as data. Of a large run they draw a selection."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanebench.bench.engine.analysis import advice, curves, doubts, names, ranking, verdicts
from lanebench.bench.engine.analysis.curves import MOST_LINES, Panel
from lanebench.bench.engine.analysis.elements import (
    STAGE_WORDS,
    THIN,
    Axis,
    Bar,
    Bars,
    Chart,
    Piece,
    Plot,
    Point,
)
from lanebench.bench.engine.analysis.scope import Scope, leading
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record.figures import (
    BYTES,
    KEYS,
    LATENCIES,
    OPS,
    P50,
    P99,
    P999,
    Figure,
    all_figures,
)
from lanebench.bench.engine.record.types import RequirementVerdict, Result
from lanebench.bench.engine.workload import Seating, load
from lanebench.tools.report import tables
from lanebench.units import format_count, format_time

_MOST_PANELS, _MOST_SEARCHES, _MOST_BARS = 2, 4, 16
_MORE = " The table has more than is drawn."
#: Where each percentile goes on a logarithmic axis: one step for each nine.
_PERCENTS = {50: 2, 90: 10, 99: 100, 99.9: 1000, 99.99: 10**4, 100: 10**5}
_LOAD = Axis("offered load, per second", format_count)
Limits = Sequence[RequirementVerdict]


def of_figures(scope: Scope, limits: Limits) -> Iterator[Chart]:
    """Each figure that is limited has a chart, with its limit."""
    limited = [all_figures()[each.figure] for each in limits if each.figure in all_figures()]
    first, searches = scope.first, list(_searches(scope, limits))
    plots, drawn = [plot for _, plot in searches], {figure for figure, _ in searches}
    volume = KEYS if first.keys_per_s else BYTES
    loads = [p for p in curves.panels(scope, "rate") if names.varying(p.results, ["rate"])]
    sized = [P50 if P50.of(first) else OPS, P99 if first.case.rate else volume]
    sized = [first.headline] if first.capacity else sized
    for panels, figures in ((curves.along_sizes(scope), sized), (loads, (P50, P99))):
        for panel in panels[:_MOST_PANELS]:
            for figure in dict.fromkeys((*figures, *limited)):
                if (plot := _plot(scope, panel, figure, limits)).lines:
                    drawn.add(figure)
                    more = len(panels) > _MOST_PANELS or len(panel.lines) > MOST_LINES
                    plots.append(replace(plot, caption=plot.caption + _MORE * more))
    # They stand in pairs, and one that is left over fills its row.
    plots += _percentiles(scope, 2 - len(plots) % 2)
    yield from plots[:-1]
    yield from (replace(last, wide=len(plots) % 2 == 1) for last in plots[-1:])
    for figure in dict.fromkeys(each for each in limited if each not in drawn):
        yield from _against_limits(scope, figure, limits)


def _limits(figure: Figure, limits: Limits) -> dict[str, float]:
    return {each.require: each.limit for each in limits if each.figure == figure.name}


def _plot(scope: Scope, panel: Panel, figure: Figure, limits: Limits) -> Plot:
    def points(results: Sequence[Result]) -> list[Point]:
        return [
            Point(x, y, result.interval(figure), doubts.thin(result, figure))
            for result in results
            if (x := ranking.value(result, panel.axis)) and (y := figure.of(result))
        ]

    drawn = list(panel.lines.items())[:MOST_LINES]
    lines = {lane: found for lane, line in drawn if (found := points(line))}
    setting, paced = catalogue.of_cases()[panel.axis], panel.axis == "rate"
    across = "offered load" if paced else setting.name.replace("_", " ")
    rings = points([r for _, line in drawn for r in line if not r.kept_up])
    ringed = "fell behind"
    if not rings and not paced and figure is scope.first.headline:
        rings = [Point(each.at, each.headline) for each in curves.crossovers(panel, scope.step_ns)]
        ringed = "crossover"
    head = tables.head(figure, scope.first)
    subject = f"Latency, {head}," if figure.path.startswith("latency") else head
    subject = subject if figure.lower_is_better else f"Throughput, {head},"
    caption = f"{'Lower' if figure.lower_is_better else 'Higher'} is better."
    shaded = any(point.interval for line in lines.values() for point in line)
    caption += " Shading is the 95% interval of the figure during this run." * shaded
    caption += f" With {panel.conditions}." * bool(panel.conditions)
    caption += " 0 has no place on this axis." * any(
        not ranking.value(result, panel.axis) for result in panel.results
    )
    x = _LOAD if paced else Axis(across, setting.kind.show)
    y, title = Axis(head, figure.unit.format), f"{subject} against {across}"
    marked = {text: limit for text, limit in _limits(figure, limits).items() if limit > 0}
    return Plot(title, caption, x, y, lines, marked, rings, ringed)


def _searches(scope: Scope, limits: Limits) -> Iterator[tuple[Figure, Plot]]:
    """What --rate max saw on its way, for each figure that it searched by."""
    groups = ranking.grouped([r for r in scope.results if r.capacity], ranking.contest_keys())
    for group in groups[:_MOST_SEARCHES]:
        bound = {name for r in group if r.capacity for name in r.capacity.limits_ns}
        more = len(groups) > _MOST_SEARCHES or len(group) > MOST_LINES
        for figure in (each for each in LATENCIES if each.name in bound):
            if (plot := _against_load(scope, group[:MOST_LINES], figure, limits)).lines:
                yield figure, replace(plot, caption=plot.caption + _MORE * more)


def _against_load(scope: Scope, results: Sequence[Result], figure: Figure, limits: Limits) -> Plot:
    def point(per_s: float | None, holder: object) -> list[Point]:
        return [Point(per_s, time_ns)] if per_s and (time_ns := figure.of(holder)) else []

    lines = {
        scope.lane(r): [it for each in r.capacity.curve for it in point(each.offered_per_s, each)]
        for r in results
        if r.capacity
    }
    return Plot(
        f"Latency, {figure.name}, against offered load{scope.at(results[0])}",
        "Each point counts every request that was sent at that load, stalls included.",
        _LOAD,
        Axis(figure.name, figure.unit.format),
        {lane: points for lane, points in lines.items() if points},
        {text: limit for text, limit in _limits(figure, limits).items() if limit > 0},
        [ring for result in results for ring in point(result.capacity_per_s, result)],
        "capacity",
    )


def _percentiles(scope: Scope, most: int) -> Iterator[Plot]:
    """Of the first case and then the last, which are usually the smallest and the largest."""
    timed = [each for each in advice.representatives(scope.measured) if _curve(each)[1:]]
    # Among pairs each figure is the worst of any, so that together they form no curve.
    timed = [each for each in timed if load(each.case.workload).seating is not Seating.IN_PAIRS]
    keys = [key for key in scope.case_keys if key not in ("cpus", "store")]
    groups = ranking.grouped(timed, [*names.size_keys(), *keys])
    within = [
        *scope.lane_keys,
        *(key for key in scope.case_keys if key not in keys),
        *scope.place_keys,
    ]
    marks = {x: "max" if at == 100 else f"p{at}" for at, x in _PERCENTS.items()}
    for group in (groups[:1] + groups[1:][-1:])[:most]:
        yield Plot(
            f"Latency percentiles at {names.case_name(group[0], keys)}",
            "A percentile that rests on too few operations is left out.",
            Axis("percentile", lambda x: marks[round(x)]),
            Axis("latency", format_time),
            {names.lane_name(result, within): _curve(result) for result in group[:MOST_LINES]},
            {},
        )


def _curve(result: Result) -> list[Point]:
    """Where the table has a percentile, the chart has that very figure."""
    latency = result.latency_ns
    known = {50: latency.p50, 99: latency.p99, 99.9: latency.p999, 100: latency.max}
    for at, time_ns in result.percentiles_ns:
        below = (it for percent, it in known.items() if it and percent < at)
        above = (it for percent, it in known.items() if it and percent > at)
        if at not in known and max(below, default=0) <= time_ns <= min(above, default=math.inf):
            known[at] = time_ns
    return [
        Point(x, shown_ns)
        for at, x in _PERCENTS.items()
        if (shown_ns := known.get(at))
        and (at == 100 or not doubts.thin(result, replace(P999, least_ops=x)))
    ]


def _some(results: Sequence[Result]) -> Sequence[Result]:
    """From end to end, in whole cases."""
    groups = ranking.grouped(results, [key for key in ranking.contest_keys() if key != "cpus"])
    step = math.ceil(len(results) / _MOST_BARS)
    return [result for group in groups[::step] for result in group][:_MOST_BARS]


def _name(scope: Scope, result: Result) -> str:
    placed = names.words(result, scope.place_keys)
    return " · ".join(filter(None, (scope.lane(result), scope.case(result), *placed)))


def _against_limits(scope: Scope, figure: Figure, limits: Limits) -> Iterator[Bars]:
    if not (results := [result for result in scope.results if figure.of(result)]):
        return
    shown, marked = _some(results), _limits(figure, limits)
    values = [figure.of(result) or 0 for result in shown]
    scale = max(*values, *marked.values())
    bars = [
        Bar(
            _name(scope, result),
            [Piece("best", value / scale)],
            figure.unit.format(value) + THIN * doubts.thin(result, figure),
        )
        for result, value in zip(shown, values, strict=True)
    ]
    caption = f"The dashed line is {names.listed(list(marked))}." + _MORE * (
        len(shown) < len(results)
    )
    caption += f" A {THIN} marks a figure that rests on too few operations." * any(
        bar.total.endswith(THIN) for bar in bars
    )
    title = f"{tables.head(figure, scope.first)} against its limit"
    yield Bars(title, caption, bars, limits=[limit / scale for limit in marked.values()])


def of_stages(scope: Scope, results: Sequence[Result]) -> Iterator[Bars]:
    """Each bar gives shares and no total, since stages add up to the mean and not to the median."""
    if not (results := [each for each in results if len(advice.shares(each)) > 1]):
        return

    def bar(result: Result) -> Bar:
        pieces = [
            Piece(part, share, f"{share:.0%}", advice.faint(result, part))
            for part, share in advice.shares(result).items()
        ]
        largest = max(pieces, key=lambda each: each.share)
        said = f"{largest.text} {STAGE_WORDS.get(largest.kind, largest.kind)}"
        return Bar(_name(scope, result), pieces, said)

    bars = list(map(bar, _some(results)))
    pieces = [piece for each in bars for piece in each.pieces]
    caption = "Some parts do not add up to the whole, so read these with care."
    caption *= not all(map(advice.adds_up, results))
    legend = list(dict.fromkeys(piece.kind for piece in pieces))
    yield Bars("Where the time goes", caption + _MORE * (len(bars) < len(results)), bars, legend)


def of_retention(scopes: Sequence[Scope]) -> Iterator[Bars]:
    """For each workload, its layers from the lowest up."""
    homes = {
        id(r): scope for scope in scopes for r in scope.measured if leading(r) is not r.headline
    }
    layered = [result for scope in scopes for result in scope.measured if id(result) in homes]
    groups = ranking.grouped(layered, ["workload", "emulated", *names.size_keys()])
    groups = [group for group in groups if any(result.retention for result in group)]
    for group in groups[:_MOST_PANELS]:
        layers = ranking.grouped(group, ["layer"])
        shown = [result for layer in layers for result in layer[: _MOST_BARS // 2]]
        scale, first = max(result.keys_per_s or 0 for result in shown), group[0]
        bars = [
            Bar(
                f"{names.lane_name(r, [*home.lane_keys, *home.case_keys])} · {r.case.layer}",
                [Piece("best" if r.retention else "other", (r.keys_per_s or 0) / scale)],
                verdicts.figure(r)
                + f", {names.ratio(r.retention or 0)} of {r.retention_of}" * bool(r.retention),
            )
            for r in shown
            for home in [homes[id(r)]]
        ]
        yield Bars(
            f"Retention by layer: {first.case.workload} of {names.workload_size(first)}"
            + " (emulated)" * first.emulated,
            "Each ratio is to the layer below. It is what survives, never a speedup."
            + _MORE * (len(groups) > _MOST_PANELS or len(shown) < len(group)),
            bars,
        )
