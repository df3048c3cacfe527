"""`lanebench capture`: a program's socket traffic, as a trace to replay."""

import contextlib
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanebench.errors import LanebenchError, UsageError
from lanebench.settings import choice
from lanebench.tools import exits, outputs
from lanebench.tools.flags import Command
from lanebench.units import parse_time, printable

if TYPE_CHECKING:
    from lanebench.bench.inputs.traffic.requests import Requests

_USUAL_OUTPUT = Path("trace.csv")


@dataclass(frozen=True)
class _Wanted:
    output: Path
    endpoint: str | None
    turns: str | None


def register(app: typer.Typer) -> None:
    app.command(cls=Command, context_settings={"allow_interspersed_args": False})(capture)


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def capture(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="A program to start, with its arguments."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=65535, help="Watch the running service on this port."),
    ] = None,
    duration: Annotated[
        str | None, _option("TIME", "With --port: how long to watch. [until Ctrl-C]")
    ] = None,
    interface: Annotated[
        str | None, _option("NAME", "With --port: the network interface to watch. [any]")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The trace to write. [trace.csv]", readable=False),
    ] = None,
    endpoint: Annotated[
        str | None, _option("ADDRESS", "Keep only the requests to this port, address or path.")
    ] = None,
    turns: Annotated[
        str | None,
        _option(
            "HOW",
            "Several writes before a reply are one request (alternate), or many (pipelined).",
        ),
    ] = None,
    ignored_signals: Annotated[
        str | None,
        _option("LIST", "Which of PIPE and XFSZ the program is to start with ignored, or none."),
    ] = None,
) -> None:
    """Record a service's socket traffic as a trace: times and sizes, never payloads.

    \b
    lanebench capture --port 6379 --duration 10s
    lanebench capture --output trace.csv -- redis-benchmark -c 1 -t get
    """
    if bool(command) == bool(port):
        raise UsageError(
            "capture watches either a port or a program that it starts.",
            "Give --port N, or -- COMMAND. To keep one port of a program, use --endpoint N.",
        )
    if (duration or interface) if command else ignored_signals:
        remedy = "--duration and --interface go with --port, and --ignored-signals with a command."
        raise UsageError("a flag does not apply to this kind of capture.", remedy)
    if not output and _USUAL_OUTPUT.exists():
        remedy = "Give --output another name, or give it that name to replace the file."
        raise UsageError(f"{_USUAL_OUTPUT} exists already.", remedy)
    turns = turns and str(choice("alternate", "pipelined").parse(turns))
    wanted = _Wanted(output or _USUAL_OUTPUT, endpoint, turns)
    if port:
        _watch(port, interface or "any", duration, wanted)
    elif command:
        _follow(command, ignored_signals, wanted)


def _watch(port: int, interface: str, duration: str | None, wanted: _Wanted) -> None:
    from lanebench.tools.capture import program

    if (duration_s := None if duration is None else parse_time(duration)) == 0:
        raise UsageError("--duration is 0.", "Give a time like 10s, or leave it out.")
    until = f"for {duration}" if duration else "until Ctrl-C"
    with program.signals_held(set()):
        from lanebench.tools.capture import summary, watch  # numpy starts threads

        outputs.require_writable(wanted.output)
        found = watch.watch(
            port,
            interface,
            duration_s,
            wanted.turns,
            lambda: _say(f"Watching port {port} {until}."),
        )
        if not found:
            raise summary.why_silent(port, wanted.output)
        _save(found, wanted)


def _follow(command: list[str], ignored_signals: str | None, wanted: _Wanted) -> None:
    from lanebench.native.capture import library
    from lanebench.tools.capture import executable, program

    target, ignored = executable.find(command[0]), program.ignored_signals(ignored_signals)
    preloaded = library()
    with program.signals_held(ignored) as signals, program.witness() as reached_group:
        from lanebench.tools.capture import connections, summary  # numpy starts threads
        from lanebench.tools.capture.log import Log

        outputs.require_writable(wanted.output)
        with contextlib.closing(Log(preloaded)) as log:
            variables = program.environment(target, log.library, log.path)
            process = program.start(target, command, variables, signals)
            program.let_go_of_descriptors(wanted.output)
            status = program.wait(process, reached_group, log.drain)
            try:
                contents = log.read()
                if not (found := connections.requests_in(contents, wanted.turns)):
                    raise summary.why_empty(contents, command[0], wanted.output)
                _save(replace(found, warnings=list(summary.warnings_of(contents))), wanted)
            except (LanebenchError, MemoryError) as error:
                exits.complain(error)
                status = status or exits.FAILED
    program.end_as(status)


def _save(requests: "Requests", wanted: _Wanted) -> None:
    from lanebench.bench.inputs.traffic.csv_text import csv_text
    from lanebench.tools.capture import summary

    try:
        requests = requests.to_endpoint(wanted.endpoint) if wanted.endpoint else requests
    except UsageError as error:  # the traffic may be hard to come by again
        raise LanebenchError(f"{error}\n  {wanted.output} holds every endpoint.") from None
    finally:
        outputs.write(wanted.output, [], csv_text(requests))
    for line in summary.lines(requests, wanted.output):
        _say(line)


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
