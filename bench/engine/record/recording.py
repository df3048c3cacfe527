"""How a workload fills in its own part of a result."""

import functools
from collections.abc import Mapping
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.types import Result, Trial
from lanebench.bench.engine.run.protocol import Measurement
from lanebench.bench.engine.workload import Input, Warnings, member

Row = dict[str, Any]


class Recording:
    """A workload's result.py has a subclass of the same name. This one adds nothing."""

    def begin(self, result: Result, given: Input) -> None:
        """Add what is known before anything is measured. A case that fails has this too."""

    def add_to_trial(self, trial: Trial, asked: Measurement, clients: int) -> None:
        """`asked` is the sum of what the clients measured in the trial's headline blocks."""

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        return []

    def conclude(self, result: Result) -> None:
        """Add what follows from the result's figures."""

    def dead_links(self, result: Result) -> int:
        """How many of the links that it measured do not work. With any, no limit is met."""
        return 0

    def tables(self, result: Result) -> Mapping[str, list[Row]]:
        """Rows for CSV files of its own in the record's folder, by the name of the file."""
        return {}


@functools.cache
def recording_of(workload: str) -> Recording:
    return member(workload, "result", "Recording", Recording)()


def dead_links(result: Result) -> int:
    return recording_of(result.case.workload).dead_links(result)
