"""`lanebench.run`: the command of the same name, as a function."""

import contextlib
import warnings
from typing import Any

from lanebench.bench.engine.driver import Run, launcher_for
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.product import make_plan
from lanebench.bench.engine.plan.site import Site


def run(**settings: object) -> dict[str, Any]:
    """Measure, and return the record. Nothing is printed, and nothing is written without `out`.

    The settings are the flags of `lanebench run`, with underscores: `size=["4KiB", 64]`. Bad ones
    raise ValueError. A lane that fails raises nothing: its result has the status and the message.
    """
    given = Given(settings)
    with contextlib.closing(launcher_for(given)) as launcher:
        this = Run(make_plan(Site(given)), given.command_line("run"), launcher)
        if catalogue.OUT in given:
            this.claim_folder()
        this.measure()
    if this.save_error:
        warnings.warn(f"the record could not be saved: {this.save_error}", stacklevel=2)
    return this.record().to_json()
