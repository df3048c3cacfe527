"""Carrying out a run in a terminal: progress, signals, output and the exit status."""

import contextlib
import json
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from lanebench.bench.case import Case
from lanebench.bench.driver import OnProgress, Run
from lanebench.tools.views import limits, terminal
from lanebench.units import format_size

Show = Callable[[Mapping[str, Any]], None]


def carry_out(
    run: Run, as_json: bool, show: Show = terminal.show, batches: Sequence[Sequence[Case]] = ()
) -> int:
    """Measure, print what there is even after Ctrl-C, and return the exit status."""
    interrupted = False
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    try:
        with _progress() as on_progress:
            run.measure(on_progress, batches)
    except KeyboardInterrupt:
        interrupted = True
    record = run.record()
    if as_json:
        print(json.dumps(record, allow_nan=False))
    else:
        show(record)
    sys.stdout.flush()
    terminal.show_problems(record, with_failures=as_json)
    verdicts = limits.sentences(record)
    for met, sentence in verdicts:
        out = terminal.console(sys.stderr if as_json else sys.stdout)
        terminal.say(out, sentence, "green" if met else "bold red")
    sys.stdout.flush()
    folder = run.folder.path if run.folder else ""
    if run.save_error:
        print(
            f"error: cannot save the record in {folder}: {run.save_error.strerror}.\n"
            "  It holds an earlier state. Free some space, or give --out another folder.",
            file=sys.stderr,
        )
    else:
        print(f"{'Interrupted. ' * interrupted}The record is in {folder}", file=sys.stderr)
    if interrupted:
        return 130
    if run.failed() or run.save_error:
        return 1
    return 0 if all(met for met, _ in verdicts) else 3


def _interrupt(number: int, frame: object) -> None:
    """Once only: a second signal must not cut short the cleaning up and the saving."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextlib.contextmanager
def _progress() -> Iterator[OnProgress]:
    """It is drawn between trials only, so that it never competes with one for a CPU."""
    start, console = time.monotonic(), terminal.console(sys.stderr)

    def left(done: int, total: int) -> str:
        left_s = round((time.monotonic() - start) / done * (total - done)) if done else None
        return "" if left_s is None else f"{left_s // 60}:{left_s % 60:02} left"

    if console.is_terminal:
        with _bar(console, left) as draw:
            yield draw
        return
    said_at = start

    def say(done: int, total: int, case: Case) -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= 10:
            said_at = time.monotonic()
            print(f"{done} of {total} trials, {left(done, total)}", file=sys.stderr)

    yield say


@contextlib.contextmanager
def _bar(console: Console, left: Callable[[int, int], str]) -> Iterator[OnProgress]:
    counts = TextColumn("{task.completed}/{task.total} trials  {task.fields[left]}")
    columns = (BarColumn(), counts, TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as bar:
        task = bar.add_task("", total=0, left="")

        def draw(done: int, total: int, case: Case) -> None:
            what = f"{case.transport} {case.workload} {format_size(case.size_bytes or 0)}"
            bar.update(task, completed=done, total=total, description=what, left=left(done, total))
            bar.refresh()

        yield draw
