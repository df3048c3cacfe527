"""An outline as Markdown, in the dialect that GitHub and GitLab show."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from lanebench.bench.engine.analysis.elements import (
    STAGE_WORDS,
    Bar,
    Bars,
    Element,
    Heading,
    Line,
    Lines,
    Note,
    Outline,
    Table,
)
from lanebench.bench.engine.analysis.names import one_line
from lanebench.units import printable

_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {mark: "\\" + mark for mark in "\\`*_[]|#~$@"}
)


def render(outline: Outline) -> str:
    paragraphs = [f"# {escape(outline.title)}", escape(outline.byline)]
    for part in outline.sections:
        paragraphs.append(f"## {escape(part.title)}")
        paragraphs += [text for element in part.elements for text in _paragraphs(element)]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def escape(text: str) -> str:
    return one_line(text).translate(_ESCAPES)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], naming: int) -> str:
    """The first `naming` columns stand to the left."""
    rule = ["---" if index < naming else "--:" for index in range(len(heads))]
    lines = (map(escape, heads), rule, *(map(escape, row) for row in rows))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _paragraphs(element: Element) -> Iterator[str]:
    match element:
        case Lines(lines):
            yield "\n".join(map(_bullet, lines))
        case Heading(text, conditions):
            yield f"### {escape(text)}"
            yield conditions and f"Conditions: {escape(conditions)}."
        case Note(text):
            yield escape(text)
        case Bars(title, caption, bars):
            yield f"#### {escape(title)}"
            yield "\n".join(_bullet(Line(_shares(each), tag=each.name)) for each in bars)
            yield escape(caption)
        case Table():
            yield element.title and f"#### {escape(element.title)}"
            yield table(element.heads, element.rows, len(element.names))
            yield escape(element.note)


def _shares(bar: Bar) -> str:
    return ", ".join(f"{it.text} {STAGE_WORDS.get(it.kind, it.kind)}" for it in bar.pieces)


def _bullet(line: Line) -> str:
    text = "- " + f"**{escape(line.tag)}** " * bool(line.tag) + escape(line.text)
    if not line.code:
        return text
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", line.code))])
    return f"{text}\n" + textwrap.indent(f"{fence}sh\n{printable(line.code)}\n{fence}", "  ")
