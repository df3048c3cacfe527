"""A report as one HTML file, which has no script and loads nothing."""

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from lanebench.bench.ranking import Result
from lanebench.tools.views import curves, tables
from lanebench.tools.views.fairness import CAUTION, PASS
from lanebench.tools.views.labels import one_line
from lanebench.tools.views.page_style import STYLE
from lanebench.tools.views.report import LAYERS, Report, pinning
from lanebench.tools.views.tables import Section
from lanebench.units import printable

if TYPE_CHECKING:
    from lanebench.tools.views.canvas import Chart

#: Of the whole page, so that a huge record renders in seconds.
_MOST_CHARTS = 36
#: A longer table starts folded, and one longer still has no bars, which a browser is slow to draw.
_MOST_OPEN_ROWS, _MOST_BARRED_ROWS = 40, 2000
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_TONES = {PASS: "good", CAUTION: "warn", "skipped": "quiet", "n/a": "quiet"}


class _Easel:
    """Draws charts while the page has room. matplotlib is imported only if there are to be any."""

    def __init__(self, room: int) -> None:
        self._room, self._wanted = room, room > 0

    def of_section(self, results: Sequence[Result]) -> str:
        if not self._wanted:
            return ""
        from lanebench.tools.views import area_charts, line_charts

        lines = [*line_charts.against_size(results), *line_charts.against_load(results)]
        typical = curves.representatives(results)
        lines += line_charts.percentiles(typical, 2 - len(lines) % 2)
        if len(lines) % 2:
            lines[-1] = replace(lines[-1], wide=True, height_in=2.6)
        return self._figures([*lines[:2], *area_charts.stage_stacks(typical), *lines[2:]])

    def across(self, kind: str, results: Sequence[Result]) -> str:
        if not self._wanted:
            return ""
        from lanebench.tools.views import area_charts

        draw = area_charts.retention if kind == "retention" else area_charts.placement
        return self._figures(list(draw(results)))

    def _figures(self, charts: Sequence["Chart"]) -> str:
        figures = [_figure(chart) for chart in islice(charts, self._room)]
        self._room -= len(figures)
        note = "<p class=note>The page has no room for more charts.</p>"
        grid = f"<div class=charts>{''.join(figures)}</div>" * bool(figures)
        return grid + note * (len(figures) < len(charts))


def render(report: Report, with_charts: bool = True) -> str:
    parts = [part for part in _parts(report, _Easel(_MOST_CHARTS * with_charts)) if part[1]]
    links = "".join(f'<a href="#s{n}">{_text(name)}</a>' for n, (name, _) in enumerate(parts))
    body = "\n".join(
        f'<section id="s{n}"><h2>{_text(name)}</h2>\n{content}</section>'
        for n, (name, content) in enumerate(parts)
    )
    facts = "".join(f"<div><dt>{name}</dt><dd>{_text(v)}</dd></div>" for name, v in report.facts)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{_text(report.title)} · lanebench</title>
<style>{STYLE}</style>
</head>
<body>
<header><p class=brand>lanebench report</p><h1>{_text(report.title)}</h1><dl>{facts}</dl></header>
<nav>{links}</nav>
<main>
{_banners(report, with_charts)}
{body}
</main>
</body>
</html>
"""


def _text(text: str) -> str:
    return html.escape(one_line(text))


def _code(text: str) -> str:
    return f"<pre>{html.escape(printable(text))}</pre>"


def _badge(word: str) -> str:
    return f'<span class="badge {_TONES.get(word, "bad")}">{_text(word)}</span>'


def _banners(report: Report, with_charts: bool) -> str:
    texts = []
    if any(result.get("emulated") for result in report.results):
        texts.append("Emulated results show that a lane works, and say nothing about hardware.")
    if not with_charts:
        texts.append("This page has no charts, because matplotlib was not installed.")
    return "".join(f"<p class=banner>{text}</p>" for text in texts)


def _parts(report: Report, easel: _Easel) -> Iterator[tuple[str, str]]:
    results = report.results
    yield "Findings", _findings(report)
    advice = "".join(
        f"<div class=advice><p>{_text(each.sentence)}</p>{_code(pinning(each))}</div>"
        for each in report.recommendations
    )
    yield "Placement", advice + easel.across("placement", results)
    yield "Retention", easel.across("retention", results)
    for layer, sections in report.layers.items():
        lead = f"<p class=lead>{LAYERS.get(layer, '')}</p>"
        yield f"The {layer} layer", lead + "\n".join(_section(each, easel) for each in sections)
    failures = ((_badge(status), _text(case), _text(why)) for case, status, why in report.failures)
    yield "Not measured", _listing(failures)
    yield (
        "Fairness",
        _listing((_badge(c.outcome), _text(c.name), _text(c.detail)) for c in report.checks),
    )
    warnings = (
        (f"<code>{_text(code)}</code>", _text(lanes or "the whole run"), _text(message))
        for code, lanes, message in report.warnings
    )
    yield "Warnings", _listing(warnings)
    yield "Reproduce", report.command and _code(report.command)


def _findings(report: Report) -> str:
    if not report.findings:
        return ""
    items = "".join(
        f"<li class={each.kind}><span class=kind>{each.kind}</span><p>{_text(each.text)}</p></li>"
        for each in report.findings
    )
    cautions = [check.name.lower() for check in report.checks if check.outcome == CAUTION]
    passed = sum(check.outcome == PASS for check in report.checks)
    summary = f"{_badge(PASS)} {passed} fairness checks"
    if cautions:
        summary += f" &ensp; {_badge(CAUTION)} not met: {_text('; '.join(cautions))}"
    return f"<div class=card><ul class=findings>{items}</ul><p class=tally>{summary}</p></div>"


def _listing(rows: Iterable[Sequence[str]]) -> str:
    """Of cells that are HTML already."""
    body = "\n".join(f"<tr><td>{'<td>'.join(row)}" for row in rows)
    return body and f"<div class=card><table class=listing>{body}</table></div>"


def _figure(chart: "Chart") -> str:
    return (
        f'<figure class="card{" wide" * chart.wide}"><h4>{_text(chart.title)}</h4>'
        f'<div role="img" aria-label="{_text(chart.title)}">{chart.svg()}</div>'
        f"<figcaption>{_text(chart.caption)}</figcaption></figure>\n"
    )


def _section(section: Section, easel: _Easel) -> str:
    count = len(section.rows)
    barred = count <= _MOST_BARRED_ROWS and any(map(tables.split, section.results))
    heads = "".join(f"<th>{_text(name)}" for name in section.columns) + "<th>split" * barred
    rows, naming = [], section.naming_columns
    for index, (row, result) in enumerate(zip(section.rows, section.results, strict=True)):
        cells = "<td>".join(map(html.escape, row))
        starts = naming > 1 and index and row[0] != section.rows[index - 1][0]
        rows.append(f"<tr{' class=first' if starts else ''}><td>{cells}{_bar(result) * barred}")
    table = (
        f'<div class=scroll><table class="figures named{naming}"><thead><tr>{heads}</thead>\n'
        + "\n".join(rows)
        + "</table></div>"
    )
    if count > _MOST_OPEN_ROWS:
        table = f"<details><summary>All {count:,} results</summary>{table}</details>"
    return (
        f"<article><h3>{_text(section.title)}</h3><p class=note>{_text(section.conditions)}</p>"
        f"{easel.of_section(section.results)}<div class=card>{table}"
        f"<p class=note>{_text(' '.join(section.notes))}</p></div></article>"
    )


def _bar(result: Result) -> str:
    parts_ns = tables.split(result)
    total_ns = sum(parts_ns.values())
    pieces = "".join(
        f'<i class={part} title="{part} {share:.0%}" style="width:{share:.1%}"></i>'
        for part, time_ns in parts_ns.items()
        if (share := time_ns / total_ns) >= 0.001
    )
    return f"<td><div class=bar>{pieces}</div>"
