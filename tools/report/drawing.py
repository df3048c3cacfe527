"""A plot as SVG, by matplotlib."""

import io
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from lanebench.bench.engine.analysis.elements import Plot
from lanebench.bench.engine.analysis.names import one_line

_INK, _MUTED, _LIMIT = "#1b2430", "#5b6675", "#c22a20"
_PALETTE = ("#0b6bcb", "#e06c00", "#13936c", "#b8347f", "#7451c9", "#8c6a1f", "#0e9bb5", "#56616e")
_HOME_COLOURS = dict(zip(("shm", "tcp", "uds", "rdma", "grpc", "brpc"), _PALETTE, strict=False))
_MARKERS = "osD^vPX<"
_LONGEST_LABEL, _MOST_MARKERS = 44, 30
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lanebench",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": _INK,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": "#b9c1cb",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e3e7ec",
    "legend.frameon": False,
    "legend.borderpad": 0,
    "lines.linewidth": 1.9,
    "lines.markersize": 4.5,
}


def svg(plot: Plot) -> str:
    text = io.StringIO()
    # The user's matplotlibrc has no say, and a missing glyph is the browser's job.
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure((11.6, 2.6) if plot.wide else (5.6, 3.3), layout="constrained")
        _draw(plot, figure.add_subplot())
        unstamped = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=unstamped)
    # Charts would repeat each other's names for groups, which a page may not do.
    return re.sub(r'<g id="[\w.]+"', "<g", "<svg" + text.getvalue().partition("<svg")[2])


def _draw(plot: Plot, axes: Axes) -> None:
    axes.set(xscale="log", yscale="log", xlabel=plot.x.name, ylabel=plot.y.name)
    keys: dict[str, Line2D] = {}
    colours = _colours(list(plot.lines))
    for (name, points), marker in zip(plot.lines.items(), _MARKERS, strict=False):
        xs, ys = [point.x for point in points], [point.y for point in points]
        marker *= len(points) <= _MOST_MARKERS
        (keys[name],) = axes.plot(xs, ys, color=colours[name], marker=marker)
    for name, points in plot.lines.items():
        for thin in (point for point in points if point.thin):
            axes.plot(thin.x, thin.y, "o", color=colours[name], mfc="white", ms=7)
            keys["too few operations"] = Line2D([], [], ls="", marker="o", c=_MUTED, mfc="white")
    for ring in plot.rings[:_MOST_MARKERS]:
        (keys[plot.ringed],) = axes.plot(ring.x, ring.y, "o", color=_INK, mfc="none", ms=12)
    for name, value in plot.limits.items():
        keys[name] = axes.axhline(value, color=_LIMIT, linestyle=(0, (4, 2)), linewidth=1.3)
    axes.margins(0.04, 0.1)
    # Intervals come after the scale is fixed, so that a wide one cannot flatten the lines.
    axes.set_ylim(axes.get_ylim())
    for name, points in plot.lines.items():
        if known := [(point.x, *point.interval) for point in points if point.interval]:
            xs, lows, highs = map(list, zip(*known, strict=True))
            # The edge shows an interval where there is only one point.
            axes.fill_between(xs, lows, highs, color=colours[name], alpha=0.15, linewidth=2)
    _ticks(plot, axes)
    labels = [one_line(name) for name in keys]
    labels = [t if len(t) <= _LONGEST_LABEL else t[: _LONGEST_LABEL - 1] + "…" for t in labels]
    columns = max(72 // (max(map(len, labels)) + 7), 1)
    axes.figure.legend(list(keys.values()), labels, loc="outside upper right", ncols=columns)


def _colours(names: Sequence[str]) -> dict[str, str]:
    """A transport has the same colour in every chart."""
    colours: dict[str, str] = {}
    for name in names:
        if (home := _HOME_COLOURS.get(name.partition(" ")[0])) and home not in colours.values():
            colours[name] = home
    spare = (colour for colour in _PALETTE if colour not in colours.values())
    return {name: colours.get(name) or next(spare, _MUTED) for name in names}


def _ticks(plot: Plot, axes: Axes) -> None:
    """Across, values that were measured; up, round figures, however many decades there are."""
    values = sorted({point.x for points in plot.lines.values() for point in points})
    ticks, step = values[:1], math.log(values[-1] / values[0]) / 9
    for value in values:
        ticks += [value] * (math.log(value / ticks[-1]) > step)
    axes.set_xticks(ticks, map(plot.x.form, ticks))
    low, high = axes.get_ylim()
    decades = math.log10(high / low)
    rounds = LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5), numticks=12)
    axes.yaxis.set_major_locator(rounds if decades > 0.8 else MaxNLocator(5))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: plot.y.form(value)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.tick_params(colors=_MUTED, length=0, pad=5)
