"""A report as Markdown, in the dialect that GitHub and GitLab show."""

import re
from collections.abc import Iterable, Iterator, Sequence

from lanebench.tools.views.labels import one_line
from lanebench.tools.views.report import LAYERS, Report, pinning
from lanebench.units import printable

_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {mark: "\\" + mark for mark in "\\`*_[]|#~$@"}
)


def render(report: Report) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _text(text: str) -> str:
    return one_line(text).translate(_ESCAPES)


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}sh\n{printable(text)}\n{fence}"


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]], naming: int) -> str:
    rule = ["---" if index < naming else "--:" for index in range(len(columns))]
    lines = (map(_text, columns), rule, *(map(_text, row) for row in rows))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _blocks(report: Report) -> Iterator[str]:
    yield f"# {_text(report.title)}"
    yield _bullets(f"{name}: {value}" for name, value in report.facts)
    if report.findings:
        yield from ("## Findings", _bullets(finding.text for finding in report.findings))
    if report.recommendations:
        yield "## Placement"
    for advice in report.recommendations:
        yield from (_text(advice.sentence), _code(pinning(advice)))
    for layer, sections in report.layers.items():
        yield from (f"## The {_text(layer)} layer", LAYERS.get(layer, ""))
        for section in sections:
            yield f"### {_text(section.title)}"
            yield section.conditions and f"Conditions: {_text(section.conditions)}."
            yield _table(section.columns, section.rows, section.naming_columns)
            yield _text(" ".join(section.notes))
    if report.failures:
        yield "## Not measured"
        yield _table(("case", "status", "cause and remedy"), report.failures, 3)
    yield "## Fairness"
    checks = ((check.outcome, check.name, check.detail) for check in report.checks)
    yield _table(("outcome", "check", "evidence"), checks, 3)
    if report.warnings:
        yield from ("## Warnings", _table(("code", "lanes", "message"), report.warnings, 3))
    if report.command:
        yield from ("## Reproduce", _code(report.command))
