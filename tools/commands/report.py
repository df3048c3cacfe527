"""`lanebench report`: records as a table, CSV, Markdown or one HTML page."""

import io
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanebench.errors import UnavailableError, UsageError, require_extra
from lanebench.tools import outputs
from lanebench.tools.flags import Command

if TYPE_CHECKING:
    from lanebench.bench.engine.record.types import Record

_FORMATS = ("table", "csv", "md", "html")
_SUFFIXES = {".txt": "table", ".csv": "csv", ".md": "md", ".markdown": "md"}
_SUFFIXES |= {".html": "html", ".htm": "html", ".json": "json"}


def register(app: typer.Typer) -> None:
    app.command(cls=Command)(report)


def report(
    run: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...", help="A run's folder, or its run.json. Several stand side by side."
        ),
    ],
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="|".join(_FORMATS),
            help="By default, what the suffix of --output says, or else table.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here, not to standard output."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the record, with its findings and fairness.")
    ] = False,
) -> None:
    """Show runs again: the answer, the tables and a fairness checklist. HTML adds charts."""
    form = outputs.choose_format(form, output, as_json, _SUFFIXES)
    if form == "html" and not output and sys.stdout.isatty():
        raise UsageError("a terminal cannot show HTML.", "Add --output report.html.")
    runs = _load(run)
    if output:
        outputs.write(output, run, _render(runs, form))
        print(f"The report is in {output}", file=sys.stderr)
    if not output or (as_json and form != "json"):
        _print(runs, "json" if as_json else form)


def _load(paths: Sequence[Path]) -> dict[str, "Record"]:
    """By the names of their folders or files, or by their paths where those are alike."""
    from lanebench.bench.engine.record.reading import load
    from lanebench.bench.engine.record.writing import RECORD

    records = {path: load(path) for path in paths}
    names = [p.resolve().parent.name if p.name == RECORD else p.resolve().name for p in records]
    unique = len(set(names)) == len(names)
    return dict(zip(names if unique else map(str, records), records.values(), strict=True))


def _print(runs: Mapping[str, "Record"], form: str) -> None:
    if form == "table":
        from lanebench.tools.report import outline, terminal

        terminal.render(terminal.console(sys.stdout), outline.whole(runs))
    else:
        # A page says that it is UTF-8, whatever the locale is.
        sys.stdout.buffer.write(_render(runs, form).encode(errors="replace"))


def _render(runs: Mapping[str, "Record"], form: str) -> str:
    from lanebench.bench.engine.analysis import fairness, findings
    from lanebench.bench.engine.record.writing import summary_csv
    from lanebench.tools.report import markdown, outline, terminal

    if form == "csv":
        return summary_csv(outline.side_by_side(runs))
    if form == "json":
        plain = [
            record.to_json()
            | {"findings": [asdict(each) for each in findings.findings(record)]}
            | {"fairness": [asdict(each) for each in fairness.checklist(record)]}
            for record in runs.values()
        ]
        return json.dumps(plain if plain[1:] else plain[0]) + "\n"
    if form == "md":
        return markdown.render(outline.whole(runs))
    if form == "html":
        from lanebench.tools.report import page

        return page.render(outline.whole(runs), with_plots=_can_draw())
    text = io.StringIO()
    terminal.render(terminal.console(text), outline.whole(runs))
    return text.getvalue()


def _can_draw() -> bool:
    try:
        require_extra("matplotlib", "plot", "drawing charts")
    except UnavailableError as error:
        print(f"warning: the page has no line charts: {error}", file=sys.stderr)
        return False
    return True
