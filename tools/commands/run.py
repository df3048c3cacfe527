"""`lanebench run`: measure."""

import contextlib

import typer

from lanebench.tools.flags import Details, Job, Json, MeasuringCommand, of_run, typed, with_settings


def register(app: typer.Typer) -> None:
    app.command(cls=MeasuringCommand)(run)


@with_settings(of_run())
def run(job: Job = None, as_json: Json = False, details: Details = False, **flags: object) -> None:
    """Measure transports side by side, and show where the time goes.

    Flags that name a case take comma-separated lists, and every combination is measured.
    JOB.toml can hold the settings, named as the flags are. Flags win.
    """
    from lanebench.bench.engine.driver import Run, launcher_for
    from lanebench.bench.engine.plan.given import Given
    from lanebench.bench.engine.plan.product import make_plan
    from lanebench.bench.engine.plan.site import Site
    from lanebench.tools.measuring import carry_out

    given = Given(typed(flags), job=job)
    with contextlib.closing(launcher_for(given)) as launcher:
        this = Run(make_plan(Site(given)), given.command_line("run"), launcher)
        this.claim_folder()
        raise typer.Exit(carry_out(this, as_json, details))
