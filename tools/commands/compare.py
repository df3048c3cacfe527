"""`lanebench compare`: what changed between two runs, or two sets of runs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanebench.errors import UsageError
from lanebench.tools import outputs
from lanebench.tools.flags import Command

if TYPE_CHECKING:
    from lanebench.bench.engine.record.figures import Figure

_SUFFIXES = {".txt": "table", ".md": "md", ".markdown": "md", ".json": "json"}


def register(app: typer.Typer) -> None:
    app.command(cls=Command)(compare)


def compare(
    old: Annotated[
        Path,
        typer.Argument(metavar="OLD", help="A run's folder, its run.json, or a folder of runs."),
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The run or runs to judge.")],
    fail_over: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT",
            help="Exit 3 if a case is surely worse by more, like 5%; 2 if one cannot be judged.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    on: Annotated[
        list[str] | None,
        typer.Option(metavar="FIGURES", help="Like p50,p99,cpu. [each case's p50 or rate]"),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="table|md|json",
            help="By default, what the suffix of --output says, or else table.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write the comparison here."),
    ] = None,
) -> None:
    """Say of each case whether it got better or worse, or that it cannot tell."""
    from lanebench.bench.engine.analysis import compare as comparing
    from lanebench.bench.engine.analysis.matching import differ_by_input
    from lanebench.bench.engine.record.reading import find_runs, load
    from lanebench.tools.report.changes import View

    share, figures = None if fail_over is None else _share(fail_over), _figures(on or [])
    form = outputs.choose_format(form, output, as_json, _SUFFIXES)
    before, after = find_runs(old), find_runs(new)
    comparison = comparing.compare(list(map(load, before)), list(map(load, after)), figures)
    if not comparison.changes:
        if any(differ_by_input(a, b) for a in comparison.only_old for b in comparison.only_new):
            raise UsageError(
                f"{old} and {new} have no case in common: their key or trace files differ.",
                "Measure both from the same file, with the same flags for reading it.",
            )
        raise UsageError(
            f"{old} and {new} have no case in common.",
            "Measure NEW with the flags of OLD, which its run.json gives as `command`.",
        )
    judged = {each.figure for each in comparison.changes}
    unused = [each.name for each in figures if each not in judged]
    if unused and any(each.old.ok and each.new.ok for each in comparison.changes):
        raise UsageError(f"--on: no case has the figure {unused[0]}.", "Leave it out.")
    gate = None if share is None else comparison.gate(share)
    view = View(comparison, gate, f"OLD is {_side(old, before)}, and NEW is {_side(new, after)}.")
    if output:
        outputs.write(output, (*before, *after), view.text(form))
    view.write(sys.stdout, "json" if as_json else "table" if output else form)
    if gate and gate.regressions:
        raise typer.Exit(3)
    if gate and gate.blind:
        raise UsageError(*view.blindness())


def _side(path: Path, runs: list[Path]) -> str:
    return f"the {len(runs)} runs in {path}" if runs[1:] else str(path)


def _share(text: str) -> float:
    from lanebench.bench.engine.case import parse_percent

    try:
        return parse_percent(text)
    except UsageError as error:
        raise UsageError(f"--fail-over: {error}") from None


def _figures(texts: list[str]) -> list["Figure"]:
    from lanebench.bench.engine.analysis.requirements import figure_named

    try:
        return list(dict.fromkeys(figure_named(name) for text in texts for name in text.split(",")))
    except UsageError as error:
        raise UsageError(f"--on: {error}") from None
