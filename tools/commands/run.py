"""`lanebench run`: measure."""

import typer

from lanebench.bench.settings import command_line
from lanebench.tools import flags as run_flags
from lanebench.tools.flags import Job, Json, Require, with_settings


def register(app: typer.Typer) -> None:
    app.command()(run)


@with_settings()
def run(job: Job = None, require: Require = None, as_json: Json = False, **flags: object) -> None:
    """Measure transports side by side, and show where the time goes.

    Flags that name a case take comma-separated lists, and every combination is measured.
    """
    given, values, own = run_flags.read_with(job, flags, require=require)
    from lanebench.bench.driver import Run
    from lanebench.bench.plan import make_plan
    from lanebench.bench.record_file import RecordFolder
    from lanebench.bench.requirements import read_requirements
    from lanebench.tools.measuring import carry_out

    requirements = read_requirements(own.get("require"))
    plan = make_plan(values)
    plan.require_runnable()
    words = run_flags.words(require=[each.text for each in requirements])
    this = Run(plan, f"{command_line(given)} {words}".rstrip())
    this.requirements = requirements
    this.folder = RecordFolder.claim(values.get("out"), this.record())
    raise typer.Exit(carry_out(this, as_json))
