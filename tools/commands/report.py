"""`lanebench report`: a record as a table, CSV, Markdown or one HTML page."""

import io
import json
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from lanebench.errors import UnavailableError, UsageError, require_extra, suggest

_FORMATS = ("table", "csv", "md", "html")
_SUFFIXES = {".txt": "table", ".csv": "csv", ".md": "md", ".markdown": "md"}
_SUFFIXES |= {".html": "html", ".htm": "html", ".json": "json"}


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or its run.json.")],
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
    """Show a run again, with findings and a fairness checklist. HTML adds charts."""
    from lanebench.bench.record import load

    form = _choose_format(form, output, as_json)
    record = load(run)
    if output:
        _protect(run, output)
        _write(output, _render(record, form))
        print(f"The report is in {output}", file=sys.stderr)
    if as_json and form != "json":
        sys.stdout.write(_render(record, "json"))
    elif not output:
        _print(record, form)


def _choose_format(given: str | None, output: Path | None, as_json: bool) -> str:
    if given is None:
        if output is None:
            return "json" if as_json else "table"
        if output.suffix.lower() not in _SUFFIXES:
            raise UsageError(
                f"the name {output} does not say which format to write.",
                "End it in .html, .md, .csv or .txt, or give --format.",
            )
        return _SUFFIXES[output.suffix.lower()]
    form = given.lower().replace("markdown", "md")
    if form not in _FORMATS:
        raise UsageError(f"there is no format {given!r}.", suggest(form, _FORMATS))
    if as_json and not output:
        raise UsageError(
            f"--json and --format {form} would both go to standard output.",
            "Leave one out, or give --output FILE for the report.",
        )
    if form == "html" and not output and sys.stdout.isatty():
        raise UsageError("a terminal cannot show HTML.", "Add --output report.html.")
    return form


def _protect(run: Path, output: Path) -> None:
    """Neither this record, by any name or link, nor another run's."""
    from lanebench.bench.record_file import RECORD, SUMMARY

    try:
        if not output.is_file():
            return
        real = output.resolve()
        of_a_run = real.name in (RECORD, SUMMARY) and real.with_name(RECORD).exists()
        is_source = output.samefile(run / RECORD if run.is_dir() else run)
    except OSError as error:
        raise _unwritable(output, error) from None
    if of_a_run or is_source:
        raise UsageError(
            f"{output} is part of a record, which is never overwritten.",
            "Give --output another name.",
        )


def _unwritable(output: Path, error: OSError) -> UsageError:
    return UsageError(
        f"cannot write {output}: {error.strerror}.", "Give --output a file that you can write."
    )


def _write(output: Path, text: str) -> None:
    try:
        if not output.parent.exists():
            output.parent.mkdir(parents=True)
        output.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise _unwritable(output, error) from None


def _print(record: Mapping[str, Any], form: str) -> None:
    if form == "table":
        from lanebench.tools.views import report, terminal, text_report

        text_report.show(terminal.console(sys.stdout), report.build(record))
    else:
        # A page says that it is UTF-8, whatever the locale is.
        sys.stdout.buffer.write(_render(record, form).encode(errors="replace"))


def _render(record: Mapping[str, Any], form: str) -> str:
    from lanebench.bench.record_file import summary_csv
    from lanebench.tools.views import markdown, page, report, terminal, text_report

    if form == "csv":
        return summary_csv(record["results"])
    built = report.build(record)
    if form == "json":
        added = {
            "findings": [asdict(finding) for finding in built.findings],
            "fairness": [asdict(check) for check in built.checks],
        }
        return json.dumps({**record, **added}) + "\n"
    if form == "md":
        return markdown.render(built)
    if form == "html":
        return page.render(built, with_charts=_can_draw())
    text = io.StringIO()
    text_report.show(terminal.console(text), built)
    return text.getvalue()


def _can_draw() -> bool:
    try:
        require_extra("matplotlib", "plot", "drawing charts")
    except UnavailableError as error:
        print(f"warning: the page has no charts: {error}", file=sys.stderr)
        return False
    return True
