"""`lanebench run`: measure."""

import typer

from lanebench.bench.settings import command_line
from lanebench.tools import flags as run_flags
from lanebench.tools.flags import Job, Json, with_settings


def register(app: typer.Typer) -> None:
    app.command()(run)


@with_settings()
def run(job: Job = None, as_json: Json = False, **flags: object) -> None:
    """Measure transports side by side, and show where the time goes.

    Flags that name a case take comma-separated lists, and every combination is measured.
    """
    given, values = run_flags.read(job, flags)
    from lanebench.bench.driver import Run
    from lanebench.bench.plan import make_plan
    from lanebench.bench.record_file import RecordFolder
    from lanebench.tools.measuring import carry_out

    plan = make_plan(values)
    plan.require_runnable()
    this = Run(plan, command_line(given))
    this.folder = RecordFolder.claim(values.get("out"), this.record())
    raise typer.Exit(carry_out(this, as_json))
