"""A worker that is a thread of a rank, for the one job that only a rank can do: calling MPI."""

import contextlib
import os

import msgspec

from lanebench.bench.engine.run.control import Control
from lanebench.bench.engine.run.protocol import AnyCall
from lanebench.bench.engine.worker.open_case import OpenCases
from lanebench.errors import explain
from lanebench.transports.meeting.wire import Wire, wait_for


def serve(wire: Wire, cpus: tuple[int, ...], timeout_s: float) -> None:
    """Until an error, or until the other end of the wire is closed."""
    with contextlib.closing(Control(wire, timeout_s)) as control:
        try:
            os.sched_setaffinity(0, cpus)  # of this thread, and of those that it starts
            cases = OpenCases(tuple(sorted(os.sched_getaffinity(0))), [])
            while True:
                while (frame := control.poll()) is None:
                    wait_for([wire], control.patient_until(), longest_s=60)
                result = cases.obey(msgspec.convert(frame, AnyCall))
                control.send({"result": msgspec.to_builtins(result)})
        except Exception as error:
            control.send_error(explain(error))
