"""An outline as one HTML file, which has no script and loads nothing."""

import itertools
from collections.abc import Iterable

import jinja2

from lanebench.bench.engine.analysis.elements import STAGE_WORDS, Chart, Outline, Plot
from lanebench.units import printable

#: Of the whole page, so that a huge record renders in seconds.
_MOST_PLOTS = 36


def render(outline: Outline, with_plots: bool = True) -> str:
    drawn = itertools.count()

    def has_room(charts: Iterable[Chart]) -> list[Chart]:
        return [
            chart
            for chart in charts
            if not isinstance(chart, Plot) or (with_plots and next(drawn) < _MOST_PLOTS)
        ]

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "kind": lambda element: type(element).__name__,
        "has_room": has_room,
        "svg": _svg,
        "in_words": lambda kind: STAGE_WORDS.get(kind, kind),
    }
    template = pages.get_template("page.html")
    return printable(template.render(outline=outline, with_plots=with_plots))


def _svg(plot: Plot) -> str:
    from lanebench.tools.report import drawing  # matplotlib is an extra

    return drawing.svg(plot)
