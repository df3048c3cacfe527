"""A record in the terminal. It is plain text when piped, or under NO_COLOR."""

import os
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from lanebench.bench.case import MODEL
from lanebench.bench.record import PHASES
from lanebench.tools.views import findings, tables
from lanebench.tools.views.tables import Section
from lanebench.tools.views.verdicts import verdicts
from lanebench.units import printable

WIDTH = 100
_LEAST_BAR, _MOST_BAR = 10, 24
#: Columns that give way, in this order, to the stages and to names of up to _FAIR_NAME characters.
_EXPENDABLE = ("ops/s", "CPU/op", "p99", "bytes/s")
_FAIR_NAME = 10
_DEEPEST_INDENT = 16
_FIGURE_AND_UNIT = re.compile(r"(\d) ([nµm]?s\b|[KMG]iB|B\b|×)")
_LINES_AT_ONCE = 200  # rich is slow over one text with very many styles
#: Each stage's letter for plain text, and its colour.
_LOOKS = {
    "slot": ("=", "yellow"),
    "sync": (".", "blue"),
    "copy": ("#", "green"),
    "wire": ("~", "cyan"),
    "serve": ("@", "magenta"),
    "codec": ("%", "red"),
}
_LOOKS |= dict(zip(PHASES, list(_LOOKS.values()), strict=True))


def console(stream: TextIO) -> Console:
    plain = bool(os.environ.get("NO_COLOR")) or not stream.isatty()
    return Console(
        file=stream,
        force_terminal=False if plain else None,
        color_system=None if plain else "auto",
        width=WIDTH if plain else None,
        highlight=False,
        markup=False,
        emoji=False,
    )


def say(out: Console, text: str, style: str = "", indent: str = "", marker: str = "") -> None:
    """Print someone's text as it is, wrapped to the table's width, and hanging from a marker."""
    for line in printable(text).split("\n"):
        lead = indent + line[: len(line) - len(line.lstrip())][:_DEEPEST_INDENT]
        wrapped = textwrap.fill(
            # A figure stays with its unit.
            _FIGURE_AND_UNIT.sub("\\1\0\\2", line.strip()),
            WIDTH,
            initial_indent=lead + marker,
            subsequent_indent=lead + " " * len(marker),
            break_on_hyphens=False,
        )
        out.print(Text(wrapped.replace("\0", " "), style), soft_wrap=True)
        marker = " " * len(marker)


def show(record: Mapping[str, Any]) -> None:
    """The end of a run: tables, failures, and the few sentences that answer the question."""
    out, results = console(sys.stdout), record["results"]
    if record.get("goal"):
        say(out, f"Goal: {record['goal']}\n")
    for section in tables.sections(results):
        show_section(out, section)
    show_failures(out, tables.failures(results))
    for finding in findings.retention(results):
        say(out, finding.text)
    for sentence in verdicts(results):
        say(out, sentence, "bold")


def show_problems(record: Mapping[str, Any], with_failures: bool) -> None:
    """Warnings, on standard error. Each is given once, with the lanes that it applies to."""
    out = console(sys.stderr)
    if with_failures:
        show_failures(out, tables.failures(record["results"]))
    show_warnings(out, tables.warnings(record))


def show_warnings(out: Console, warnings: Sequence[tuple[str, str, str]]) -> None:
    for _, lanes, message in warnings:
        say(out, f"warning{f' ({lanes})' * bool(lanes)}: {message}", "yellow")


def show_failures(out: Console, failures: Sequence[tuple[str, str, str]]) -> None:
    for lanes, status, message in failures:
        say(out, f"{lanes}: {status}: {message}", "dim" if status == "skipped" else "red")
    if failures:
        out.print()


def show_section(out: Console, section: Section) -> None:
    say(out, section.title, "bold")
    if section.conditions:
        say(out, section.conditions, "dim")
    parts = [part for name in section.columns if (part := name.removesuffix(" ms")) in _LOOKS]
    bar_room = _LEAST_BAR if parts else 0
    naming, columns = section.naming_columns, _fitted(section, WIDTH - bar_room)
    widths = [max(map(len, column)) for column in columns]
    gap = 2 if sum(widths) + 2 * len(widths) <= WIDTH - bar_room else 1
    # A name too long for the row gets a line of its own.
    excess = max(sum(widths) + gap * len(widths) - (WIDTH - bar_room), 0)
    widths[naming - 1] = max(widths[naming - 1] - excess, len("lane"))
    bar_width = min(WIDTH - sum(widths) - gap * len(widths), _MOST_BAR) if parts else 0

    def layout(cells: Sequence[str]) -> str:
        return "".join(
            (cell.ljust(width) if index < naming else cell.rjust(width)) + " " * gap
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )

    upper, lower, *rows = zip(*columns, strict=True)
    for line in filter(str.strip, (layout(upper), layout(lower) + "split" * bool(parts))):
        out.print(Text(line.rstrip(), "bold"), soft_wrap=True)
    lines, coloured = list[Text](), out.is_terminal
    for index, (row, result) in enumerate(zip(rows, section.results, strict=True)):
        cells = list(row)
        if naming > 1 and index and row[0] == rows[index - 1][0]:
            cells[0] = ""
        if len(row[naming - 1]) > widths[naming - 1]:
            lines += map(Text, textwrap.wrap("  ".join(row[:naming]), WIDTH))
            cells[:naming] = [""] * naming
        bar = _bar(tables.split(result), bar_width, coloured)
        lines.append(Text(layout(cells) if bar else layout(cells).rstrip()).append(bar))
    for start in range(0, len(lines), _LINES_AT_ONCE):
        out.print(Text("\n").join(lines[start : start + _LINES_AT_ONCE]), soft_wrap=True)
    if parts:
        keys = (_bar({part: 1}, 1, coloured).append(f" {part}") for part in parts)
        out.print(Text("split: ", "dim").append(Text("  ").join(keys)), soft_wrap=True)
    remarks = [note for note in section.notes if not note.startswith(tables.FAINT)]
    for paragraph in filter(None, (" ".join(remarks), *section.notes[len(remarks) :])):
        say(out, paragraph, "dim")
    out.print()


def _fitted(section: Section, room: int) -> list[list[str]]:
    """Columns, each under two lines of heading, less those that must go for the rest to fit."""
    columns: dict[str, list[str]] = {}
    for name, cells in zip(section.columns, zip(*section.rows, strict=True), strict=True):
        # A model's headings take two lines, which keeps its many columns narrow.
        upper, _, lower = name.partition(" ") if section.layer == MODEL else ("", "", name)
        columns[name] = column = [upper, lower, *cells] if lower else ["", upper, *cells]
        if name in tables.STAGES and any(cell.endswith(tables.FAINT) for cell in cells):
            column[1:] = [cell + " " * (not cell.endswith(tables.FAINT)) for cell in column[1:]]
    widths = {name: max(map(len, column)) + 1 for name, column in columns.items()}
    widths["lane"] = min(widths["lane"], _FAIR_NAME)
    headline = section.columns[section.naming_columns : section.naming_columns + 1]
    for name in (*_EXPENDABLE, *reversed(section.columns[section.naming_columns :])):
        if name not in _EXPENDABLE:
            widths["lane"] = len("lane ")
        if sum(widths.values()) > room and name in columns and name not in headline:
            del columns[name], widths[name]
    return list(columns.values())


def _bar(stages_ns: Mapping[str, float], width: int, coloured: bool) -> Text:
    bar, total_ns, so_far_ns = Text(), sum(stages_ns.get(stage, 0) for stage in _LOOKS), 0.0
    for stage, (letter, colour) in _LOOKS.items() if total_ns else ():
        so_far_ns += stages_ns.get(stage, 0)
        if (cells := round(width * so_far_ns / total_ns) - len(bar)) > 0:
            bar.append(
                ("▇" if coloured else letter) * cells, f"not dim {colour}" if coloured else None
            )
    return bar
