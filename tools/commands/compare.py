"""`lanebench compare`: what changed between two records."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from lanebench.errors import UsageError


def register(app: typer.Typer) -> None:
    app.command()(compare)


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A run's folder, or its run.json.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The run to judge against it.")],
    fail_over: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit 3 if a case is surely worse by more, like 5%."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say of each case in two runs whether it got better or worse, or that it cannot tell."""
    share = None if fail_over is None else _share(fail_over)
    from lanebench.bench import compare as comparing
    from lanebench.bench import record, stats
    from lanebench.tools.views import changes

    comparison = comparing.compare(record.load(old), record.load(new))
    if not comparison.changes:
        raise UsageError(
            f"{old} and {new} have no case in common.",
            "Measure NEW with the flags of OLD, which its run.json gives as `command`.",
        )
    if as_json:
        print(json.dumps(changes.as_json(comparison, share), allow_nan=False))
    else:
        changes.show(comparison, share)
    if share is None:
        return
    measured = [each for each in comparison.changes if each.old["status"] == "ok"]
    blind = sum(not (each.slowdown or each.broke) for each in measured) + sum(
        result["status"] == "ok" for result in comparison.only_old
    )
    if blind:
        print(
            f"warning: --fail-over cannot judge {blind} of OLD's cases. Each needs "
            f"{stats.MIN_TRIALS} trials or more in both runs.",
            file=sys.stderr,
        )
    if any(change.exceeds(share) for change in comparison.changes):
        raise typer.Exit(3)


def _share(text: str) -> float:
    """A bare 0.05 or 5 could each mean two things, so the sign is needed."""
    if not (match := re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*%\s*", text)):
        raise UsageError(f"--fail-over: cannot read {text!r} as a percentage.", "Write it like 5%.")
    return float(match[1]) / 100
