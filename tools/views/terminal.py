"""A record in the terminal. It is plain text when piped, or under NO_COLOR."""

import os
import sys
import textwrap
from collections.abc import Mapping
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from lanebench.bench.case import MODEL
from lanebench.tools.views import tables
from lanebench.tools.views.labels import lane_name, listed
from lanebench.tools.views.tables import Section
from lanebench.tools.views.verdicts import verdicts
from lanebench.units import printable

WIDTH = 100
_LEAST_BAR, _MOST_BAR = 10, 24
#: Each stage's letter for plain text, and its colour.
_LOOKS = {
    "slot": ("=", "yellow"),
    "sync": (".", "blue"),
    "copy": ("#", "green"),
    "wire": ("~", "cyan"),
    "serve": ("@", "magenta"),
    "codec": ("%", "red"),
}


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


def say(out: Console, text: str, style: str = "", indent: str = "") -> None:
    """Print someone's text as it is, wrapped to the table's width."""
    for line in printable(text).split("\n"):
        lead = indent + line[: len(line) - len(line.lstrip())]
        wrapped = textwrap.fill(
            line.strip(), WIDTH, initial_indent=lead, subsequent_indent=lead, break_on_hyphens=False
        )
        out.print(Text(wrapped, style), soft_wrap=True)


def show(record: Mapping[str, Any]) -> None:
    out = console(sys.stdout)
    if record.get("goal"):
        say(out, f"Goal: {record['goal']}\n")
    for section in tables.sections(record["results"]):
        _show_section(out, section)
    _show_failures(out, record)
    for sentence in verdicts(record["results"]):
        say(out, sentence, "bold")


def show_problems(record: Mapping[str, Any], with_failures: bool) -> None:
    """Warnings, on standard error. Each is given once, with the lanes that it applies to."""
    out = console(sys.stderr)
    if with_failures:
        _show_failures(out, record)
    for warning in record.get("warnings") or ():
        say(out, f"warning: {warning.get('message')}", "yellow")
    found: dict[str, tuple[str, dict[str, None]]] = {}
    for result in record["results"]:
        for warning in result.get("warnings") or ():
            code, message = (
                (warning, warning)
                if isinstance(warning, str)
                else (warning["code"], warning.get("message"))
            )
            found.setdefault(code, (message, {}))[1][lane_name(result)] = None
    for message, lanes in found.values():
        say(out, f"warning ({listed(list(lanes))}): {message}", "yellow")


def _show_failures(out: Console, record: Mapping[str, Any]) -> None:
    failures = tables.failures(record["results"])
    for lanes, status, message in failures:
        say(out, f"{lanes}: {status}: {message}", "dim" if status == "skipped" else "red")
    if failures:
        out.print()


def _show_section(out: Console, section: Section) -> None:
    say(out, section.title, "bold")
    say(out, section.conditions, "dim")
    naming, with_bar = section.naming_columns, section.layer != MODEL
    # A heading of several words takes two lines, which keeps its column narrow.
    heads = [name.partition(" ")[::2] if not with_bar else ("", name) for name in section.columns]
    rows = [[printable(cell) for cell in row] for row in section.rows]
    table = [*(line for line in zip(*heads, strict=True) if any(line)), *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    gap, room = 2, WIDTH - (_LEAST_BAR if with_bar else -2)
    if sum(widths) + gap * len(widths) > room:
        gap = 1
    # A name too long for the row gets a line of its own.
    spare = room - sum(widths) - gap * len(widths)
    widths[naming - 1] = max(widths[naming - 1] + min(spare, 0), len("lane"))
    bar_width = min(WIDTH - sum(widths) - gap * len(widths), _MOST_BAR) if with_bar else 0

    def layout(cells: Any) -> str:
        fitted = [
            c.ljust(w) if i < naming else c.rjust(w)
            for i, (c, w) in enumerate(zip(cells, widths, strict=True))
        ]
        return "".join(cell + " " * gap for cell in fitted)

    for line in table[: len(table) - len(rows)]:
        out.print(Text((layout(line) + "split" * with_bar).rstrip(), "bold"), soft_wrap=True)
    body = Text()
    for index, (row, result) in enumerate(zip(rows, section.results, strict=True)):
        cells = list(row)
        if naming > 1 and index and row[0] == rows[index - 1][0]:
            cells[0] = ""
        if len(row[naming - 1]) > widths[naming - 1]:
            body.append("  ".join(cells[:naming]).strip()[:WIDTH] + "\n")
            cells[:naming] = [""] * naming
        bar = _bar(result.get("stages_ns") or {}, bar_width, out.is_terminal)
        body.append(layout(cells) if bar else layout(cells).rstrip()).append(bar).append("\n")
    out.print(body, soft_wrap=True, end="")
    if with_bar:
        legend = Text("split:", "dim")
        for stage in (name for name in section.columns if name in _LOOKS):
            legend.append(" ").append(_bar({stage: 1}, 1, out.is_terminal)).append(f" {stage} ")
        legend.rstrip()
        out.print(legend, soft_wrap=True)
    say(out, " ".join(section.notes) + "\n" * bool(section.notes), "dim")


def _bar(stages_ns: Mapping[str, float | None], width: int, coloured: bool) -> Text:
    bar, total_ns, so_far_ns = Text(), sum(stages_ns.get(stage) or 0 for stage in _LOOKS), 0.0
    for stage, (letter, colour) in _LOOKS.items() if total_ns else ():
        so_far_ns += stages_ns.get(stage) or 0
        if (cells := round(width * so_far_ns / total_ns) - len(bar)) > 0:
            bar.append(
                ("▇" if coloured else letter) * cells, f"not dim {colour}" if coloured else None
            )
    return bar
