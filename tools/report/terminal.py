"""An outline in the terminal. It is plain text when piped, or under NO_COLOR."""

import itertools
import math
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TextIO

from rich.console import Console
from rich.text import Text

from lanebench.bench.engine.analysis.elements import (
    BROKEN,
    FAINT,
    STAGE_WORDS,
    THIN,
    Bars,
    Column,
    Element,
    Heading,
    Heat,
    Line,
    Lines,
    Note,
    Outline,
    Table,
)
from lanebench.bench.engine.analysis.wording import all_findings
from lanebench.bench.engine.record.figures import OTHERS, STAGES
from lanebench.bench.engine.record.types import Record
from lanebench.tools.report import outline, summary
from lanebench.units import printable

WIDTH = 100
_LEAST_BAR, _MOST_BAR = 10, 24
#: In the picture of stages: the width of a bar, and of the longest name that stands beside it.
_PICTURE_BAR, _PICTURE_NAME = 30, 32
#: Spare columns give way to a name of up to this length. A longer one gets a line of its own.
_FAIR_NAME = 44
_DEEPEST_INDENT = 16
_FIGURE_AND_UNIT = re.compile(r"(\d) ([nµm]?s\b|[kKMG]i?B|[BkMG]\b|×)")
_LINES_AT_ONCE = 200  # rich is slow over one text with very many styles
_MOST_WRITTEN_CPUS = 7
_STYLES = {"strong": "bold", "good": "green", "warn": "yellow", "bad": "bold red", "quiet": "dim"}
#: Each stage's letter for plain text, and its colour.
_PAINTS = [(":", "white"), ("=", "yellow"), (".", "blue"), ("#", "green"), ("~", "cyan")]
_PAINTS += [("@", "magenta"), ("%", "red"), ("+", "bright_green"), ("o", "bright_black")]
_LOOKS = {
    part: paint
    for parts in ((*STAGES, OTHERS), *(each.phase_names for each in all_findings()))
    for part, paint in zip(parts, itertools.cycle(_PAINTS))
}
#: From the best figure to the worst.
_SHADES = (("·", "green"), ("░", "green"), ("▒", "yellow"), ("▓", "red"), ("█", "red"))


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


def show(record: Record, details: bool = False) -> None:
    """The end of a run: the first screen, or with `details` all the tables."""
    out = console(sys.stdout)
    if record.goal:
        say(out, f"Goal: {record.goal}\n")
    _elements(out, outline.details(record) if details else summary.first_screen(record))
    if not details:
        _lines(out, [summary.pointer(record)])


def show_problems(record: Record, as_json: bool, details: bool = False) -> None:
    """Warnings, on standard error. Where `show` is not used, also all that went wrong."""
    lines = summary.warnings(record, only_grave=not (as_json or details))
    if as_json:
        lines = [*summary.failures(record.results), *lines, *summary.verdict_lines(record)]
    elif _share_a_file(sys.stdout, sys.stderr):  # the answer has given the grave ones
        lines = [each for each in lines if each not in summary.warnings(record, only_grave=True)]
    _lines(console(sys.stderr), lines)


def _share_a_file(one: TextIO, other: TextIO) -> bool:
    try:
        return os.path.sameopenfile(one.fileno(), other.fileno())
    except OSError:
        return False


def render(out: Console, report: Outline) -> None:
    say(out, report.title, "bold")
    say(out, f"{report.byline}\n", "dim")
    for part in report.sections:
        say(out, f"{part.title}\n{'=' * len(part.title)}", "bold")
        _elements(out, part.elements)


def _elements(out: Console, elements: Iterable[Element]) -> None:
    for element in elements:
        match element:
            case Heading(text, conditions):
                say(out, text, "bold")
                if conditions:
                    say(out, conditions, "dim")
            case Note(text):
                say(out, f"{text}\n", "dim")
            case Lines(lines) if lines:
                _lines(out, lines, "- " * (len(lines) > 2))
                out.print()
            case Table():
                _table(out, element)
            case Bars():
                _picture(out, element)
            case Heat():
                say(out, element.caption, "dim")
                _print(out, _heat(element))


def _lines(out: Console, lines: Sequence[Line], bullet: str = "") -> None:
    width = max((len(line.tag) + 2 for line in lines if line.tag), default=0)
    for line in lines:
        marker = (line.tag or bullet).ljust(width)
        say(out, line.text, _STYLES.get(line.tone, ""), marker=marker)
        _print(out, (Text("    " + _continued(code)) for code in printable(line.code).splitlines()))


def _print(out: Console, lines: Iterable[Text]) -> None:
    lines = iter(lines)
    while some := list(itertools.islice(lines, _LINES_AT_ONCE)):
        for line in some:
            line.rstrip()
        out.print(Text("\n").join(some), soft_wrap=True)


def _continued(command: str) -> str:
    """Broken before flags, where a shell allows it, so that it can still be pasted."""
    lines, flag = [""], ""
    for word in command.split(" --"):
        flag = f"{flag} --{word}" if flag or lines[0] else word
        if flag.count("'") % 2 == 0:
            if lines[-1] and len(lines[-1] + flag) > WIDTH - len("     \\"):
                lines.append("     ")
            lines[-1], flag = lines[-1] + flag, ""
    return " \\\n".join(lines) + flag


def _table(out: Console, table: Table) -> None:
    stages = [stage for stage in _LOOKS if any(stage in split for split in table.splits)]
    if table.title:
        say(out, table.title, "bold")
    _print(out, _rows(table, out.is_terminal))
    if stages:
        keys = (_bar({stage: 1}, 1, out.is_terminal).append(f" {stage}") for stage in stages)
        _print(out, [Text("split: ").append(Text("  ").join(keys))])
    say(out, table.note and f"{table.note}\n", "dim")


def _picture(out: Console, chart: Bars) -> None:
    """Bars of stages. A part that is too small to be drawn is left out of the legend too."""
    say(out, chart.title, "bold")
    width = min(max(len(each.name) for each in chart.bars), _PICTURE_NAME) + 2
    drawn: dict[str, None] = {}
    for each in chart.bars:
        split = {piece.kind: piece.share for piece in each.pieces}
        drawn |= {kind: None for kind, cells in _cells(split, _PICTURE_BAR) if cells}
        bar = _bar(split, _PICTURE_BAR, out.is_terminal)
        if len(name := printable(each.name)) > _PICTURE_NAME:
            say(out, name)
            name = ""
        _print(out, [Text.assemble(name.ljust(width), bar, f"  {each.total}")])
    keys = [
        _bar({kind: 1}, 1, out.is_terminal).append(f" {STAGE_WORDS.get(kind, kind)}")
        for kind in _LOOKS
        if kind in drawn
    ]
    _print(out, (Text("   ").join(keys[n : n + 3]) for n in range(0, len(keys), 3)))
    say(out, chart.caption and f"{chart.caption}\n", "dim")


def _rows(table: Table, coloured: bool) -> Iterator[Text]:
    names = [[column.head, *column.cells] for column in table.names]
    widths = [max(map(len, column)) + 2 for column in names]
    room = WIDTH - _LEAST_BAR * bool(table.splits)
    figures = _fitted(table.figures, room, min(sum(widths), _FAIR_NAME))
    room -= sum(len(column[0]) for column in figures)
    bar_width = min(_LEAST_BAR + max(room - sum(widths), 0), _MOST_BAR)
    for index, row in enumerate(zip(*names, strict=True)):
        name = "".join(map(str.ljust, row, widths)).rstrip()
        if len(name) >= room:
            yield from map(Text, textwrap.wrap(name, WIDTH) if index else ())
            name = ""
        line = Text(name.ljust(min(sum(widths), room)), "" if index else "bold")
        line.append("".join(column[index] for column in figures))
        if table.splits:
            line.append(_bar(table.splits[index - 1], bar_width, coloured) if index else "split")
        yield line


def _fitted(columns: Sequence[Column], room: int, name_width: int) -> list[list[str]]:
    """Each with its head and its gap, less those that must go for the rest to fit."""
    padded = []
    for column in columns:
        # A mark stands in the gap, so that the figures line up.
        cells = [column.head, *column.cells]
        marks = [len(cell) - len(cell.rstrip(FAINT + THIN + BROKEN)) for cell in cells]
        gap = max(1, *marks) + 1
        cells = [cell + " " * (gap - count) for cell, count in zip(cells, marks, strict=True)]
        width = max(map(len, cells))
        padded.append((column.spare, [cell.rjust(width) for cell in cells]))
    for spare, cells in sorted(padded, key=lambda each: each[0])[::-1]:
        if sum(len(kept[0]) for _, kept in padded) + (name_width if spare else 0) > room:
            padded = [each for each in padded if each[1] is not cells]
    return [cells for _, cells in padded]


def _cells(split: Mapping[str, float], width: int) -> Iterator[tuple[str, int]]:
    ends = (round(width * so_far) for so_far in itertools.accumulate(split.values(), initial=0))
    return zip(split, (end - start for start, end in itertools.pairwise(ends)), strict=True)


def _bar(split: Mapping[str, float], width: int, coloured: bool) -> Text:
    bar = Text()
    for stage, cells in _cells(split, width):
        letter, colour = _LOOKS[stage]
        bar.append(("▇" if coloured else letter) * cells, colour if coloured else None)
    return bar


def _heat(heat: Heat) -> Iterator[Text]:
    written = len(heat.columns) <= _MOST_WRITTEN_CPUS
    width = 13 if written else min((WIDTH - 8) // len(heat.columns), 4)

    def cell(row: int, column: int) -> tuple[str, str]:
        figure, place = heat.cells.get((row, column), ("", 0))
        shade, colour = _SHADES[min(int(place * len(_SHADES)), len(_SHADES) - 1)]
        text = f"{figure} {shade}" if written else shade * width
        return (figure and text).rjust(width), colour

    every = math.ceil((len(heat.columns[-1]) + 1) / width)
    heads = (
        f"{cpu}  ".rjust(width) if written else cpu.ljust(width * every)
        for cpu in heat.columns[::every]
    )
    yield Text(" " * 6 + "".join(heads), "bold")
    for row, cpu in enumerate(heat.rows):
        cells = (cell(row, column) for column in range(len(heat.columns)))
        yield Text.assemble((f"{cpu:>5} ", "bold"), *cells)
    yield Text(f" {''.join(shade for shade, _ in _SHADES)} ".join(heat.ends))
    yield Text()
