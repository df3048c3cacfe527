"""`lanebench capture`: a program's socket traffic, as a trace to replay."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanebench.errors import LanebenchError
from lanebench.tools import exits, outputs
from lanebench.tools.flags import Command
from lanebench.units import printable

if TYPE_CHECKING:
    from lanebench.tools.capture.log import Contents


def register(app: typer.Typer) -> None:
    app.command(cls=Command, context_settings={"allow_interspersed_args": False})(capture)


def capture(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The program, with its arguments.")
    ],
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="The trace to write, as CSV.", readable=False)
    ],
) -> None:
    """Record a program's socket traffic as a trace: times and sizes, never payloads.

    lanebench capture --output trace.csv -- redis-benchmark -c 1 -t get
    """
    from lanebench.native.capture import library
    from lanebench.tools.capture import program

    path = program.find(command[0])
    preloaded = library()
    with program.signals_held() as mask:
        from lanebench.tools.capture.log import Log  # numpy starts threads

        outputs.require_writable(output)
        with contextlib.closing(Log()) as log, log.environment(preloaded) as added:
            status = program.run(path, command, added, mask)
            try:
                _save(log.read(), command[0], output)
            except (LanebenchError, MemoryError) as error:
                exits.complain(error)
                status = status or exits.FAILED
    program.end_as(status)


def _save(log: "Contents", name: str, output: Path) -> None:
    from lanebench.tools.capture import connections, requests, summary

    traffic = connections.sort_out(log)
    if not len(traffic.calls):
        raise summary.why_empty(log, name, output)
    found = requests.join(traffic)
    outputs.write(output, [], found.csv())
    for line in summary.lines(found, log, output):
        print(printable(line), file=sys.stderr, flush=True)
