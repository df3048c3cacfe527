"""What all charts share: their look, their axes, and their way into a page as SVG."""

import contextlib
import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from lanebench.tools.views.labels import one_line

INK, MUTED, RULE = "#1b2430", "#5b6675", "#e3e7ec"
HALF_IN, FULL_IN = 5.6, 11.6
_LONGEST_LABEL = 44
_PALETTE = (
    *("#0b6bcb", "#e06c00", "#13936c", "#b8347f"),
    *("#7451c9", "#8c6a1f", "#0e9bb5", "#56616e"),
)
_HOME_COLOURS = dict(zip(("shm", "tcp", "uds", "rdma", "grpc", "brpc"), _PALETTE, strict=False))
_MARKERS = "osD^vPX<"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lanebench",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#b9c1cb",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "legend.frameon": False,
    "lines.linewidth": 1.9,
    "lines.markersize": 4.5,
}


@dataclass(frozen=True)
class Chart:
    """Drawing is slow, so it waits until a page asks for the SVG."""

    title: str
    caption: str
    draw: Callable[[Axes], None]
    wide: bool = False
    height_in: float = 3.3

    def svg(self) -> str:
        text = io.StringIO()
        with _style():
            size_in = (FULL_IN if self.wide else HALF_IN, self.height_in)
            figure = Figure(size_in, layout="constrained")
            self.draw(figure.add_subplot())
            unstamped = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(text, format="svg", metadata=unstamped)
        svg = text.getvalue()
        # Charts would repeat each other's names for groups, which a page may not do.
        return re.sub(r'<g id="[\w.]+"', "<g", svg[svg.index("<svg") :])


@contextlib.contextmanager
def _style() -> Iterator[None]:
    """The user's matplotlibrc has no say, and a missing glyph is the browser's job."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield


def label(text: str) -> str:
    line = one_line(text)
    return line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…"


def looks(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each lane. A transport has the same colour in every chart."""
    colours: dict[str, str] = {}
    for name in names:
        if (home := _HOME_COLOURS.get(name.partition(" ")[0])) and home not in colours.values():
            colours[name] = home
    spare = [colour for colour in reversed(_PALETTE) if colour not in colours.values()]
    for name in names:
        if name not in colours:
            colours[name] = spare.pop() if spare else MUTED
    return {
        name: {"color": colours[name], "marker": _MARKERS[index % len(_MARKERS)]}
        for index, name in enumerate(names)
    }


def legend(axes: Axes, handles: Sequence[Any], names: Sequence[str], wide: bool = False) -> None:
    """Above the plot, where it hides nothing."""
    texts = [label(name) for name in names]
    room = 150 if wide else 66
    axes.figure.legend(
        handles,
        texts,
        loc="outside upper right",
        ncols=max(room // (max(map(len, texts), default=0) + 7), 1),
        borderpad=0,
        columnspacing=1.3,
        handlelength=1.6,
        handletextpad=0.5,
    )


def log_ticks(axis: Axis, form: Callable[[float], str]) -> None:
    """Round figures with units, however many decades the data spans."""
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    steps = (1,) if decades > 2.5 else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=steps, numticks=12) if decades > 0.8 else MaxNLocator(5))
    axis.set_major_formatter(FuncFormatter(lambda value, _: form(value)))
    axis.set_minor_locator(NullLocator())


def thinned(values: Sequence[Any], most: int) -> Sequence[Any]:
    return values[:: max(math.ceil(len(values) / most), 1)]
