"""Charts of bars and cells: stage stacks, retention by layer, and placement."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from lanebench.bench import ranking
from lanebench.bench.case import MODEL, PS, STORAGE
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.tools.views import canvas, curves, tables
from lanebench.tools.views.canvas import INK, MUTED, Chart
from lanebench.tools.views.labels import case_name, lane_name, manner, ratio, telling, words
from lanebench.tools.views.tables import COLOURS
from lanebench.units import format_count, format_time

_MOST_BARS = 16
_MOST_CHARTS = 3
_MOST_CPUS = 1024
_MOST_WRITTEN_CPUS = 8
_BAR_IN = 0.27
_LEAST_LABELLED_SHARE = 0.075
_LAYER_COLOURS = {STORAGE: "#8793a1", PS: "#0b6bcb", MODEL: "#7451c9"}
_SAME_WORK = (
    *("workload", "read_ratio", "value_size_bytes", "dist", "keys"),
    *("store", "rows", "batch", "server_threads", "emulated"),
)


def stage_stacks(results: Sequence[Result]) -> Iterator[Chart]:
    split = [result for result in results if tables.split(result)]
    if not split:
        return
    groups = ranking.grouped(split, [key for key in CONTEST_KEYS if key not in ("cpus", "store")])
    room = max(_MOST_BARS // len(groups[0]), 1)
    picks = np.linspace(0, len(groups) - 1, min(room, len(groups))).round().astype(int)
    shown = [canvas.thinned(groups[index], _MOST_BARS) for index in picks]
    count, first = sum(map(len, shown)), split[0]
    whole = "the client's own time" if tables.overlapped(first) else "one round trip"
    whole = {MODEL: "one training step", STORAGE: "one batch"}.get(first["layer"], whole)
    caption = f"Shares of {whole}, with the mean total on the right."
    caption += " Hatched stages are below resolution." * any(map(_faint, split))
    caption += " The table has more than is drawn." * (count < len(split))
    height_in = 0.75 + _BAR_IN * (count + len(shown) / 2)
    yield Chart("Where the time goes", caption, partial(_draw_stacks, shown), True, height_in)


def _faint(result: Result) -> Sequence[str]:
    return () if result["layer"] == MODEL else result.get("below_resolution") or ()


def _draw_stacks(groups: Sequence[Sequence[Result]], axes: Axes) -> None:
    results = [result for group in groups for result in group]
    lane_keys = telling(results, (*LANE_KEYS, "placement", "cpus", "store"))
    case_keys = [key for key in telling(results, CONTEST_KEYS) if key not in lane_keys]
    places = [n / 2 for n, group in enumerate(groups) for _ in group]
    places = [place + index for index, place in enumerate(places)]
    for place, result in zip(places, results, strict=True):
        parts_ns, left = tables.split(result), 0.0
        total_ns = sum(parts_ns.values())
        for part, time_ns in parts_ns.items():
            share, faint = time_ns / total_ns, part in _faint(result)
            hatch = "////" if faint else None
            axes.barh(
                place, share, 0.82, left, color=COLOURS[part], ec="white", lw=0.6, hatch=hatch
            )
            if share >= _LEAST_LABELLED_SHARE and not faint:
                text, ink = format_time(time_ns), INK if part in ("slot", "prepare") else "white"
                axes.text(left + share / 2, place, text, ha="center", va="center", c=ink, size=8.5)
            left += share
        axes.text(1.008, place, format_time(total_ns), va="center", weight="bold")
    names = [f"{lane_name(r, lane_keys)}  ·  {case_name(r, case_keys)}" for r in results]
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlim(0, 1)
    _name_bars(axes, places, names)
    parts = [part for part in COLOURS if any(part in tables.split(result) for result in results)]
    canvas.legend(axes, [Patch(color=COLOURS[part]) for part in parts], parts, wide=True)


def _name_bars(axes: Axes, places: Sequence[float], names: Sequence[str]) -> None:
    axes.set_yticks(places, map(canvas.label, names), color=INK)
    axes.set_ylim(places[-1] + 0.6, -0.6)
    axes.grid(False, axis="y")
    axes.spines[["left", "bottom"]].set_visible(False)


def retention(results: Sequence[Result]) -> Iterator[Chart]:
    layered = [r for r in ranking.measured(results) if r.get("keys_per_s")]
    layered = [result for result in layered if result["layer"] in _LAYER_COLOURS]
    groups = ranking.grouped(layered, _SAME_WORK)
    groups = [group for group in groups if any(result.get("retention") for result in group)]
    keys = [key for key in telling(layered, _SAME_WORK) if key not in ("workload", "emulated")]
    for group in groups[:_MOST_CHARTS]:
        layers = [[result for result in group if result["layer"] == n] for n in _LAYER_COLOURS]
        shown = [result for layer in layers for result in layer[: _MOST_BARS // 2]]
        caption = "Each ratio is to the layer below. It is what survives, never a speedup."
        more = len(groups) > _MOST_CHARTS or len(shown) < len(group)
        yield Chart(
            f"Retention by layer: {group[0]['workload']} of {case_name(group[0], keys)}"
            + " (emulated)" * bool(group[0].get("emulated")),
            caption + " The tables have more than is drawn." * more,
            partial(_draw_retention, shown),
            wide=True,
            height_in=0.7 + 1.2 * _BAR_IN * len(shown),
        )


def _kept(result: Result) -> str:
    kept = result.get("retention")
    return f"  ·  keeps {ratio(kept)} of {result.get('retention_of')}" if kept else ""


def _draw_retention(results: Sequence[Result], axes: Axes) -> None:
    keys = {
        layer[0]["layer"]: telling(layer, [k for k in (*CONTEST_KEYS, *LANE_KEYS) if k != "layer"])
        for layer in ranking.grouped(results, ["layer"])
    }
    rates, places = [result["keys_per_s"] / 1e6 for result in results], range(len(results))
    bars = axes.barh(places, rates, 0.72, color=[_LAYER_COLOURS[r["layer"]] for r in results])
    texts = [
        f"{rate:.3g} M {'rows' if r['layer'] == MODEL else 'keys'}/s" + _kept(r)
        for rate, r in zip(rates, results, strict=True)
    ]
    axes.bar_label(bars, texts, padding=6)
    axes.set(xlim=(0, max(rates) * 1.45), xlabel="M keys/s; for the model, M rows/s")
    _name_bars(
        axes, places, [f"{lane_name(r, keys[r['layer']])}  ·  {r['layer']}" for r in results]
    )


def placement(results: Sequence[Result]) -> Iterator[Chart]:
    sweeps = curves.placement_sweeps(results)
    firsts = [sweep[0] for sweep in sweeps]
    keys = [key for key in telling(firsts, (*CONTEST_KEYS, *LANE_KEYS)) if key != "cpus"]
    for sweep in sweeps[:_MOST_CHARTS]:
        first, latency = sweep[0], ranking.by_latency(sweep[0])
        name = f"{lane_name(first)} {first['workload']}{manner(first)}, {case_name(first, keys)}"
        figure = "Median round trip" if latency else "Operations a second"
        waits = list(dict.fromkeys(word for each in sweep for word in words(each, ["wait"])))
        notes = f" Wait modes differ ({', '.join(waits)})." * (len(waits) > 1)
        notes += " The table has more sweeps than are drawn." * (len(sweeps) > _MOST_CHARTS)
        yield Chart(
            f"Placement heat map: {name}",
            f"{figure}; brighter is faster, and grey pairs were not measured.{notes}",
            partial(_draw_heat_map, sweep),
            height_in=4.2,
        )
        yield Chart(
            f"By class of placement: {name}",
            f"{figure}. A bar is the median of a class's pairs, and its line is their range.",
            partial(_draw_classes, sweep),
            height_in=4.2,
        )


def _headline(result: Result) -> float:
    return ranking.headline(result, ranking.by_latency(result)) or 0


def _form(result: Result) -> Callable[[float], str]:
    return format_time if ranking.by_latency(result) else lambda rate: f"{format_count(rate)}/s"


def _draw_heat_map(sweep: Sequence[Result], axes: Axes) -> None:
    clients, servers = (sorted({r["cpus"][end] for r in sweep})[:_MOST_CPUS] for end in (0, 1))
    rows, columns = ({cpu: n for n, cpu in enumerate(cpus)} for cpus in (clients, servers))
    cells = np.full((len(rows), len(columns)), np.nan)
    for result in sweep:
        client, server = result["cpus"]
        if client in rows and server in columns:
            cells[rows[client], columns[server]] = _headline(result)
    # Ends that share a CPU are so slow that they would take the whole scale for themselves.
    apart = [_headline(r) for r in sweep if r["cpus"][0] != r["cpus"][1]]
    scaled = apart if len(apart) > _MOST_WRITTEN_CPUS else list(map(_headline, sweep))
    norm = LogNorm(min(scaled) / 1.02, max(scaled) * 1.02)
    latency, form = ranking.by_latency(sweep[0]), _form(sweep[0])
    axes.set_facecolor("#eef0f3")
    colours = "viridis_r" if latency else "viridis"
    image = axes.imshow(cells, colours, norm, aspect="auto", interpolation="none")
    if max(cells.shape) <= _MOST_WRITTEN_CPUS:
        for row, column in np.argwhere(~np.isnan(cells)):
            value = cells[row, column]
            ink = INK if (norm(value) < 0.45 if latency else norm(value) > 0.55) else "white"
            axes.text(column, row, form(value), ha="center", va="center", color=ink, size=8)
    for axis, cpus in ((axes.xaxis, servers), (axes.yaxis, clients)):
        ticks = canvas.thinned(range(len(cpus)), 8 if len(cpus) > 16 else 16)
        axis.set_ticks(ticks, [str(cpus[tick]) for tick in ticks])
    axes.set(xlabel="server CPU", ylabel="client CPU")
    axes.grid(False)
    axes.spines[:].set_visible(False)
    clipped = np.nanmax(cells) > norm.vmax or np.nanmin(cells) < norm.vmin
    extend = ("max" if latency else "min") if clipped else "neither"
    key = axes.figure.colorbar(image, aspect=28, pad=0.03, extend=extend)
    key.ax.spines[:].set_visible(False)
    canvas.log_ticks(key.ax.yaxis, form)


def _draw_classes(sweep: Sequence[Result], axes: Axes) -> None:
    classes = {
        f"{group[0].get('placement')} ({len(group):,})": sorted(map(_headline, group))
        for group in ranking.grouped(sweep, ["placement"])[:_MOST_BARS]
    }
    latency, form = ranking.by_latency(sweep[0]), _form(sweep[0])
    names = sorted(classes, key=lambda name: statistics.median(classes[name]), reverse=not latency)
    for place, name in enumerate(names):
        values, middle = classes[name], statistics.median(classes[name])
        axes.barh(place, middle, 0.6, color="#a9b6c6" if place else "#0b6bcb")
        axes.plot([values[0], values[-1]], [place, place], color=INK, linewidth=1)
        axes.annotate(
            form(middle), (values[-1], place), (6, 0), "data", "offset points", va="center"
        )
    axes.margins(x=0.22)
    axes.xaxis.set_major_formatter(lambda value, _: form(value))
    axes.locator_params(axis="x", nbins=4)
    _name_bars(axes, range(len(names)), names)
    axes.set_ylim(max(len(names), 4) - 0.4, -0.6)
    axes.set_ylabel("class (pairs measured)", color=MUTED)
