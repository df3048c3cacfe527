"""Rows of text in columns: names to the left, and figures to the right."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from lanebench.units import printable

Rows = Sequence[Sequence[str]]


def lines(rows: Rows, naming_columns: int) -> list[str]:
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if n < naming_columns else cell.rjust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def show(out: Console, rows: Rows, naming_columns: int) -> None:
    """The first row is the heading."""
    head, *body = lines(rows, naming_columns)
    out.print(Text(head, "bold"), soft_wrap=True)
    out.print(Text("\n".join(body) + "\n"), soft_wrap=True)
