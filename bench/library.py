"""`lanebench.run`: the command of the same name, as a function."""

import warnings
from typing import Any

from lanebench.bench.driver import Run
from lanebench.bench.plan import make_plan
from lanebench.bench.record_file import RecordFolder
from lanebench.bench.settings import command_line, read_settings


def run(**settings: object) -> dict[str, Any]:
    """Measure, and return the record. Nothing is printed, and nothing is written without `out`.

    The settings are the flags of `lanebench run`, with underscores: `size=["4KiB", 64]`. Bad ones
    raise ValueError. A lane that fails raises nothing: its result has the status and the message.
    """
    values = read_settings(settings)
    plan = make_plan(values)
    plan.require_runnable()
    this = Run(plan, command_line(settings))
    if "out" in values:
        this.folder = RecordFolder.claim(values["out"], this.record())
    this.measure()
    if this.save_error:
        warnings.warn(f"the record could not be saved: {this.save_error}", stacklevel=2)
    return this.record()
