"""What a capture says when it has ended."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lanebench.bench.inputs.traffic.requests import Requests
from lanebench.errors import LanebenchError
from lanebench.tools.capture.executable import WATCH_INSTEAD
from lanebench.tools.capture.log import MOST_EVENTS, MOST_FLOWS, Contents
from lanebench.units import format_size, format_time

_MOST_NAMED = 5
_LEFT_RUNNING = "processes that the program started are still running"


def lines(requests: Requests, output: Path) -> Iterator[str]:
    connections = _counted(len(np.unique(requests.connection)), "connection")
    asked, replied = (int(each.sum()) for each in (requests.size_bytes, requests.reply_bytes))
    count = int(np.count_nonzero(requests.size_bytes))
    yield (
        f"{output}: {_counted(count, 'request')} on {connections} in "
        f"{format_time(int(requests.time_ns[-1]))}; {format_size(asked)} asked, "
        f"{format_size(replied)} replied"
    )
    endpoints = list(requests.by_endpoint().items())
    for url, rows in endpoints[:_MOST_NAMED]:
        yield f"  {_counted(rows, 'row')} for {url}"
    if others := endpoints[_MOST_NAMED:]:
        yield f"  {_counted(sum(rows for _, rows in others), 'row')} for other endpoints"
    if pushes := len(requests) - count:
        yield f"The server sent {_counted(pushes, 'message')} unasked, as a greeting or a push."
    if streamed := len(np.unique(requests.parts["row"][requests.parts["from_server"]])):
        yield f"The reply to {_counted(streamed, 'request')} came in several chunks."
    yield from (f"warning: {each}" for each in requests.warnings)
    name = f"./{output}" if str(output).startswith("-") else str(output)
    replay = f"  lanebench run --workload replay --trace {shlex.quote(name)}"
    if doubt := requests.doubt():
        yield f"warning: {doubt}"
        yield "Say which when you replay it, with one of:"
        yield from (f"{replay} --turns {turns}" for turns in ("alternate", "pipelined"))
    else:
        yield from ("Replay it with:", replay)


def warnings_of(log: Contents) -> Iterator[str]:
    if log.full:
        limits = f"{MOST_EVENTS:,} calls and {MOST_FLOWS:,} connections"
        yield f"the trace holds only the start, as a capture has room for {limits}."
    if log.lost:
        yield (
            f"{_counted(log.lost, 'call')} came faster than they could be saved, and are missing. "
            "Leave a CPU free for capture."
        )
    if log.restrained:
        yield (
            "the program set a seccomp filter. Connections that it made after that are missing; "
            "those that it had, or accepted, are there. --port sees them all."
        )
    if log.in_use:
        yield f"{_LEFT_RUNNING}, and the trace ends here."


def why_empty(log: Contents, program: str, output: Path) -> LanebenchError:
    if log.restrained:
        cause = f"{program} set a seccomp filter, under which capture cannot follow it safely"
    elif not log.programs:
        cause = f"{program} did not load capture's library, as a static or setuid program does not"
    elif log.in_use:
        return LanebenchError(
            f"{program} ended with no socket traffic, {_outcome(output)}; {_LEFT_RUNNING}.",
            "Keep it in the foreground: turn off its daemon mode, or end the script with `wait`.",
        )
    else:
        return LanebenchError(
            f"capture saw no socket traffic from {program}, {_outcome(output)}.",
            "If there was some, it went around the C library, as it does in static programs, Go "
            f"and io_uring, or came from a child with a cleared environment. {WATCH_INSTEAD}",
        )
    return LanebenchError(f"{cause}, {_outcome(output)}.", WATCH_INSTEAD)


def why_silent(port: int, output: Path) -> LanebenchError:
    return LanebenchError(
        f"no TCP or UDP data crossed port {port} while it was watched, {_outcome(output)}.",
        "Check the port with `ss -ltun`, and make requests meanwhile. To see traffic that stays "
        "inside a container, run capture under `nsenter --net --target PID`.",
    )


def _outcome(output: Path) -> str:
    return f"so {output} was {'left as it was' if output.is_file() else 'not written'}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
