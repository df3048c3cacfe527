"""Charts with a line for each lane: against size, against offered load, and by percentile."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from lanebench.bench import ranking
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.tools.views import canvas, curves
from lanebench.tools.views.canvas import INK, MUTED, Chart
from lanebench.tools.views.curves import MOST_LINES, Crossover, Panel
from lanebench.tools.views.labels import case_name, lane_name, telling, workload_size
from lanebench.units import format_bandwidth, format_count, format_size, format_time

_MOST_PANELS = 2
_MOST_CROSSOVERS = 3
_MOST_MARKERS = 30
#: Each axis's name, and how its values are written.
_AXES: Mapping[str, tuple[str, Callable[[float], str]]] = {
    "size_bytes": ("message size", format_size),
    "batch": ("keys in a batch", format_count),
    "value_size_bytes": ("value size", format_size),
    "rate": ("offered load, requests/s", format_count),
}
#: Where each percentile goes: one step for each nine.
_NINES = {"p50": -math.log10(0.5), "p90": 1, "p99": 2, "p99.9": 3, "p99.99": 4, "max": 5}


@dataclass(frozen=True)
class _Metric:
    title: str
    name: str
    #: In `ci95`, and but for the latencies, in a result.
    key: str
    form: Callable[[float], str]

    def of(self, result: Result) -> float | None:
        if self.key.endswith("_ns"):
            return (result.get("latency_ns") or {}).get(self.key.removesuffix("_ns"))
        return result.get(self.key)


_P50 = _Metric("Latency", "round trip, p50", "p50_ns", format_time)
_P99 = _Metric("Latency", "round trip, p99", "p99_ns", format_time)
_OPS = _Metric("Message rate", "messages/s", "ops_per_s", format_count)
_BYTES = _Metric("Throughput", "payload bytes/s", "bytes_per_s", format_bandwidth)
_NOMINAL = _Metric("Nominal throughput", "untouched bytes/s", "bytes_per_s", format_bandwidth)
_KEYS = _Metric("Throughput", "keys/s", "keys_per_s", format_count)


def against_size(results: Sequence[Result]) -> Iterator[Chart]:
    for axis in curves.SIZE_AXES:
        found = curves.panels(results, axis)
        for panel in found[:_MOST_PANELS]:
            first, crossovers = panel.first, curves.crossovers(panel)
            volume = _NOMINAL if first.get("payload") == "inplace" else _BYTES
            for metric in (
                _P50 if _P50.of(first) else _OPS,
                _KEYS if first.get("store") else volume,
            ):
                if not any(r[axis] and metric.of(r) for ln in panel.lines.values() for r in ln):
                    continue
                marked = crossovers if (metric is _P50) == ranking.by_latency(first) else []
                better = "Lower" if metric is _P50 else "Higher"
                caption = [f"{better} is better.", *_about(panel, len(found), metric)]
                yield Chart(
                    f"{metric.title} against {_AXES[axis][0]}",
                    " ".join([*caption, *_about_crossovers(marked)]),
                    partial(_draw_sizes, panel, metric, marked),
                )


def against_load(results: Sequence[Result]) -> Iterator[Chart]:
    found = curves.panels(results, "rate")
    for panel in found[:_MOST_PANELS]:
        caption = "Timed from when each request was due, so queueing counts."
        yield Chart(
            "Latency against offered load",
            " ".join([caption, *_about(panel, len(found), _P50)]),
            partial(_draw_load, panel),
        )


def percentiles(results: Sequence[Result], most: int) -> Iterator[Chart]:
    """Of the first case and then the last, which are usually the smallest and the largest."""
    timed = [result for result in ranking.measured(results) if len(_curve(result)) > 1]
    lane_keys = (*LANE_KEYS, "store", "placement", "cpus")
    case_keys = [key for key in CONTEST_KEYS if key not in lane_keys]
    groups = ranking.grouped(timed, case_keys)
    names, keys = telling(timed, case_keys), telling(timed, lane_keys)
    for group in (groups[:1] + groups[1:][-1:])[:most]:
        lanes = {lane_name(result, keys): result for result in group[:MOST_LINES]}
        yield Chart(
            f"Latency percentiles at {case_name(group[0], names)}",
            "Of every operation in all trials. A percentile with too few samples is left out.",
            partial(_draw_percentiles, lanes),
        )


def _about(panel: Panel, panels: int, metric: _Metric) -> Iterator[str]:
    if (panel.first.get("ci95") or {}).get(metric.key):
        yield "Bands are 95% intervals."
    if panel.conditions:
        yield f"With {panel.conditions}."
    if any(not line[0][panel.axis] for line in panel.lines.values()):
        yield "0 has no place on this axis."
    if panels > _MOST_PANELS or len(panel.lines) > MOST_LINES:
        yield "The table has more lanes and settings than are drawn."


def _about_crossovers(crossovers: Sequence[Crossover]) -> Iterator[str]:
    for each in crossovers[:_MOST_CROSSOVERS]:
        yield (
            f"Crossover (ringed): {each.winner} overtakes {each.loser} between "
            f"{workload_size(each.before)} and {workload_size(each.after)}"
            f"{'' if each.confirmed else ', in too few trials to be sure'}."
        )


def _plot(axes: Axes, panel: Panel, metric: _Metric, dashed: bool = False) -> dict[str, Line2D]:
    drawn = {}
    for name, look in canvas.looks(list(islice(panel.lines, MOST_LINES))).items():
        points = [r for r in panel.lines[name] if r[panel.axis] and metric.of(r)]
        xs, ys = [r[panel.axis] for r in points], [metric.of(r) or 0 for r in points]
        if dashed or len(points) > _MOST_MARKERS:
            look |= {"marker": ""}
        if dashed:
            look |= {"linestyle": (0, (3, 2)), "linewidth": 1.2}
        (drawn[name],) = axes.plot(xs, ys, **look)
    return drawn


def _frame(axes: Axes, panel: Panel, metric: _Metric) -> None:
    """Bands come after the limits are set, so that one wide interval cannot flatten the lines."""
    axes.set(xscale="log", yscale="log", xlabel=_AXES[panel.axis][0], ylabel=metric.name)
    axes.margins(0.04, 0.1)
    axes.set_ylim(axes.get_ylim())
    for name, look in canvas.looks(list(islice(panel.lines, MOST_LINES))).items():
        bands = [
            (result[panel.axis], interval[0], interval[-1])
            for result in panel.lines[name]
            if (interval := (result.get("ci95") or {}).get(metric.key)) and result[panel.axis]
        ]
        if bands:
            xs, lows, highs = zip(*bands, strict=True)
            axes.fill_between(xs, lows, highs, color=look["color"], alpha=0.12, linewidth=0)
    values = sorted({r[panel.axis] for line in panel.lines.values() for r in line} - {0})
    step = math.log(values[-1] / values[0]) / 8
    ticks = values[:1]
    for value in values:
        ticks += [value] * (math.log(value / ticks[-1]) > step * 1.05)
    axes.set_xticks(ticks, map(_AXES[panel.axis][1], ticks))
    axes.set_xticks([], minor=True)
    canvas.log_ticks(axes.yaxis, metric.form)


def _draw_sizes(panel: Panel, metric: _Metric, crossovers: Sequence[Crossover], axes: Axes) -> None:
    drawn = _plot(axes, panel, metric)
    _frame(axes, panel, metric)
    for each in crossovers[:_MOST_MARKERS]:
        if height := _height(panel, each, metric):
            line = "-" if each.confirmed else ":"
            axes.scatter(each.at, height, 130, "none", edgecolors=INK, linestyle=line, zorder=3)
    canvas.legend(axes, list(drawn.values()), list(drawn))


def _height(panel: Panel, crossover: Crossover, metric: _Metric) -> float | None:
    """Of the winner's line where it crosses."""
    points = [(r[panel.axis], y) for r in panel.lines[crossover.winner] if (y := metric.of(r))]
    for (left, low), (right, high) in pairwise(points):
        if 0 < left <= crossover.at <= right and left < right:
            return float(low * (high / low) ** math.log(crossover.at / left, right / left))
    return None


def _draw_load(panel: Panel, axes: Axes) -> None:
    drawn = _plot(axes, panel, _P50)
    _plot(axes, panel, _P99, dashed=True)
    behind = [r for name in drawn for r in panel.lines[name] if not curves.kept_up(r)]
    drawn["p99"] = Line2D([], [], color=MUTED, linestyle=(0, (3, 2)), linewidth=1.2)
    if behind := [result for result in behind if _P50.of(result)]:
        xs, ys = [r["rate"] for r in behind], [_P50.of(r) or 0 for r in behind]
        (drawn["fell behind"],) = axes.plot(xs, ys, "x", color=INK, markersize=9)
    _frame(axes, panel, _P50)
    axes.set_ylabel("round trip, p50 and p99")
    canvas.legend(axes, list(drawn.values()), list(drawn))


def _curve(result: Result) -> list[tuple[float, float]]:
    latency_ns = result.get("latency_ns") or {}
    fixed = ((50, "p50"), (99, "p99"), (99.9, "p999"), (100, "max"))
    points = result.get("percentiles_ns") or [(at, latency_ns.get(key)) for at, key in fixed]
    counts = [trial.get("ops") for trial in result.get("trials") or ()]
    samples = sum(count for count in counts if isinstance(count, int)) or math.inf
    return [
        (-math.log10(1 - percent / 100) if percent < 100 else _NINES["max"], time_ns)
        for percent, time_ns in points
        if time_ns
        and (percent == 100 or (50 <= percent <= 99.99 and samples * (100 - percent) >= 100))
    ]


def _draw_percentiles(lanes: Mapping[str, Result], axes: Axes) -> None:
    looks = canvas.looks(list(lanes))
    drawn = [axes.plot(*zip(*_curve(lanes[n]), strict=True), **looks[n])[0] for n in lanes]
    axes.set(yscale="log", xlabel="percentile", ylabel="latency")
    axes.set_xticks(list(_NINES.values()), list(_NINES))
    axes.margins(0.04, 0.1)
    canvas.log_ticks(axes.yaxis, format_time)
    canvas.legend(axes, drawn, list(lanes))
