"""`lanebench sweep`: measure across CPU placements, and say where to pin."""

from pathlib import Path
from typing import Annotated

import typer

from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.sweep import PAIRS
from lanebench.errors import UsageError
from lanebench.tools.flags import (
    SWEEP,
    Details,
    Job,
    Json,
    MeasuringCommand,
    of_run,
    typed,
    with_settings,
)

DryRun = Annotated[
    bool,
    typer.Option("--dry-run", help="Print the plan, and measure nothing.", rich_help_panel=SWEEP),
]
Sysfs = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="With --dry-run: another machine's /sys.", rich_help_panel=SWEEP
    ),
]
Resume = Annotated[
    bool,
    typer.Option(
        "--resume",
        help="Finish the sweep in --out, or the latest in results/.",
        rich_help_panel=SWEEP,
    ),
]

_NOT_SWEPT = ("variant", "fail_over", "on")


def register(app: typer.Typer) -> None:
    app.command(cls=MeasuringCommand)(sweep)


@with_settings({PAIRS.name: PAIRS, **of_run("cpus", *_NOT_SWEPT)})
def sweep(
    job: Job = None,
    dry_run: DryRun = False,
    sysfs: Sysfs = None,
    resume: Resume = False,
    as_json: Json = False,
    details: Details = False,
    **flags: object,
) -> None:
    """Measure across CPU placements, and say where to pin client and server.

    It takes the flags of `run`, with two other defaults: shm alone, at 64 bytes. --client-cpus and
    --server-cpus narrow the CPUs that it tries.
    """
    if sysfs and not dry_run:
        raise UsageError("--sysfs describes a machine that this is not.", "Add --dry-run.")
    from lanebench.tools import sweeping

    raw = typed(flags)
    if resume and job and (job.is_dir() or job.name == "run.json"):
        raw["out"], job = str(job if job.is_dir() else job.parent), None
    given = Given(raw, {PAIRS.name: PAIRS, **of_run(*_NOT_SWEPT)}, job)
    raise typer.Exit(sweeping.carry_out(given, resume, dry_run, sysfs, as_json, details))
