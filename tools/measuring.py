"""Carrying out a run in a terminal: progress, signals, output and the exit status."""

import contextlib
import json
import signal
import sys
import time
from collections.abc import Callable, Iterator

from rich.progress import BarColumn, Progress, TextColumn

from lanebench.bench.engine.analysis.compare import OVER
from lanebench.bench.engine.analysis.variants import NOT_JUDGED
from lanebench.bench.engine.driver import OnProgress, Run
from lanebench.bench.engine.record.types import Record
from lanebench.bench.engine.record.writing import replace_file
from lanebench.errors import LanebenchError
from lanebench.tools import exits
from lanebench.tools.report import markdown, terminal, variants
from lanebench.units import printable

_SAY_EVERY_S, _DRAW_EVERY_S = 10, 0.5


def carry_out(run: Run, as_json: bool, details: bool) -> int:
    """Measure, print what there is even after Ctrl-C, and return the exit status."""
    interrupted = False
    _on_stop(_interrupt)
    for line in run.head.inputs:
        print(printable(line), file=sys.stderr, flush=True)
    try:
        with _progress() as on_progress:
            run.measure(on_progress)
    except KeyboardInterrupt:
        _on_stop(signal.SIG_IGN)  # which, unlike a handler, lasts through Python's exit
        interrupted = True
    present(record := run.record(), as_json, details)
    try:
        if record.comparisons and run.folder:
            text = markdown.render(variants.for_pull_request(record))
            replace_file(run.folder.path / variants.COMMENT, text)
    except OSError as error:
        run.save_error = error
    if run.save_error:
        cause = f"cannot save the record in {record.out}: {run.save_error.strerror}."
        remedy = "It holds an earlier state. Free some space, or give --out another folder."
        exits.complain(LanebenchError(cause, remedy))
    else:
        print(f"{'Interrupted. ' * interrupted}The record is in {record.out}", file=sys.stderr)
    if run.launcher.fatal:
        exits.complain(run.launcher.fatal)
    sys.stderr.flush()
    if interrupted:
        return exits.INTERRUPTED
    if run.failed() or run.save_error or run.launcher.fatal:
        return exits.FAILED
    if variants.with_gate(record, OVER) or not all(each.met for each in record.requirements):
        return exits.NOT_MET
    return exits.BAD_USAGE if variants.with_gate(record, NOT_JUDGED) else 0


def present(record: Record, as_json: bool, details: bool) -> None:
    if as_json:
        print(json.dumps(record.to_json()))
    else:
        terminal.show(record, details)
    sys.stdout.flush()
    terminal.show_problems(record, as_json, details)


def _interrupt(number: int, frame: object) -> None:
    """Once only: a second signal must not cut short the cleaning up and the saving."""
    _on_stop(lambda *_: None)  # with SIG_IGN, one that has already come prints a traceback
    raise KeyboardInterrupt


def _on_stop(handler: Callable[[int, object], None] | signal.Handlers) -> None:
    signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGINT, handler)


@contextlib.contextmanager
def _progress() -> Iterator[OnProgress]:
    """It is drawn between blocks only, so that it never competes with one for a CPU."""
    start = said_at = time.monotonic()
    console = terminal.console(sys.stderr)

    def words(share: float) -> str:
        left_s = round((time.monotonic() - start) * (1 - share) / share) if share > 0.01 else None
        left = "" if left_s is None else f", about {left_s // 60}:{left_s % 60:02} left"
        return f"{share:.0%} measured{left}"

    def every(interval_s: float, show: OnProgress) -> OnProgress:
        def maybe(share: float) -> None:
            nonlocal said_at
            if time.monotonic() - said_at >= interval_s:
                said_at = time.monotonic()
                show(share)

        return maybe

    if not console.is_terminal:
        yield every(_SAY_EVERY_S, lambda share: print(words(share), file=sys.stderr, flush=True))
        return
    columns = (BarColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as bar:
        task = bar.add_task(words(0), total=1)
        yield every(
            _DRAW_EVERY_S,
            lambda share: bar.update(task, completed=share, description=words(share), refresh=True),
        )
