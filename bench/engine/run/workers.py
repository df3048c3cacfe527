"""The engine's handles on workers, and a worker on this host."""

import contextlib
import os
import pkgutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
import psutil

from lanebench.bench.engine.run.control import STARTUP_S, Control
from lanebench.bench.engine.run.protocol import Call, Open
from lanebench.bench.host.python import OURS, Interpreter
from lanebench.bench.host.topology import format_cpu_list
from lanebench.errors import LanebenchError, PeerLostError
from lanebench.native.bindings import memory_file
from lanebench.transports.meeting.wire import Frame, Wire, wait_for

#: A lost peer is usually an effect. This long is allowed for its cause to be reported.
_CAUSE_S = 0.25
_WORKER = "lanebench.bench.engine.worker"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Handle:
    """One worker, wherever it is. It has at most one call under way."""

    def __init__(self, send: Callable[[Frame, Sequence[int]], None]) -> None:
        self._send = send
        #: To the last call, as `{"result": ...}`.
        self.answer: Frame | None = None
        self.error: LanebenchError | None = None
        #: Whether the error is its own end, and not its report of something else.
        self.died = False
        self._call: Call | None = None

    @property
    def opening(self) -> bool:
        return self._call is None or (isinstance(self._call, Open) and not self.answer)

    def call(self, call: Call, descriptors: Sequence[int] = ()) -> None:
        self._call, self.answer = call, None
        if not self.error:
            # If it has gone, its line finds its last words or its exit status.
            with contextlib.suppress(LanebenchError):
                self._send(msgspec.to_builtins(call), descriptors)

    def fail(self, error: LanebenchError, died: bool) -> None:
        if not self.error:
            self.error, self.died = error, died


class Line(Control):
    """A connection that carries the answers of one worker or more."""

    #: What ended it.
    error: LanebenchError | None = None

    def pump(self) -> None:
        """Hand what has arrived, or what went wrong, to the handles."""
        try:
            while not self.error and (frame := self.poll()):
                self._deliver(frame)
        except LanebenchError as error:
            self.error = error
            self._lose(error)

    def _deliver(self, frame: Frame) -> None:
        raise NotImplementedError

    def _lose(self, error: LanebenchError) -> None:
        raise NotImplementedError


class Process(Line):
    """A fresh worker on this host, pinned to `cpus`."""

    def __init__(
        self, role: str, cpus: Sequence[int], timeout_s: float, python: Interpreter = OURS
    ) -> None:
        self._starting, self.handle = True, Handle(self.send)
        self._output = memory_file()
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                self.child = subprocess.Popen(
                    [*python.module_command(_WORKER), str(theirs.fileno()), role],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    env=os.environ | _ONE_THREAD | dict(python.variables),
                    start_new_session=True,  # Ctrl-C is the driver's to handle
                )
        except BaseException:
            os.close(self._output)
            raise
        # The worker reads its pin back, and reports one that did not take.
        with contextlib.suppress(OSError, ValueError):
            os.sched_setaffinity(self.child.pid, cpus)
        super().__init__(Wire(ours, f"the {role} on CPU {format_cpu_list(cpus)}"), timeout_s)
        with contextlib.suppress(PeerLostError):
            self.send({"cpus": list(cpus), "timeout_s": timeout_s})

    def close(self) -> None:
        self.child.kill()
        self.child.wait()
        super().close()
        os.close(self._output)

    def _deliver(self, frame: Frame) -> None:
        self._starting = False
        self.handle.answer = frame

    def _lose(self, error: LanebenchError) -> None:
        died = self.wire.ended and isinstance(error, PeerLostError)  # else it left last words
        self.handle.fail(self._death() if died else error, died)

    def _excused(self) -> bool:
        """Starting Python, or importing torch, can hold back even the heartbeats."""
        if not self.handle.opening or time.monotonic() - self.heard_at > STARTUP_S:
            return False
        return bool(psutil.Process(self.child.pid).status() != psutil.STATUS_STOPPED)

    def _death(self) -> LanebenchError:
        try:
            code = self.child.wait(5)
        except subprocess.TimeoutExpired:
            code = 0
        end = max(os.fstat(self._output).st_size - 500, 0)
        lines = os.pread(self._output, 500, end).decode(errors="replace").splitlines()
        how = f"was ended by {signal.strsignal(-code)!r}" if code < 0 else f"exited with {code}"
        remedy = "If nobody killed it, look in dmesg for the out-of-memory killer."
        kind = LanebenchError if self._starting else PeerLostError
        return kind(f"{self.wire.peer} {how}.", f"Its last words: {lines[-1]}" if lines else remedy)


class Resident(Line):
    """A worker that is a thread of this process. It cannot be killed: `close` only tells it to end
    when its call does."""

    def __init__(self, role: str, cpus: Sequence[int], timeout_s: float) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(Wire(ours, f"the rank's own {role}"), timeout_s)
        self.handle = Handle(self.send)
        serve = pkgutil.resolve_name("lanebench.bench.engine.worker.resident:serve")
        given = Wire(theirs, "the rank"), tuple(cpus), self.silence_s
        threading.Thread(target=serve, args=given, daemon=True).start()

    def _deliver(self, frame: Frame) -> None:
        self.handle.answer = frame

    def _lose(self, error: LanebenchError) -> None:
        self.handle.fail(error, False)


def gather(handles: Sequence[Handle], lines: Iterable[Line]) -> list[Any]:
    """Each one's answer. An error on a line that none of them uses waits for its own handle."""
    lines, blame_at = list(lines), None
    while True:
        for line in lines:
            line.pump()
        if failed := [handle for handle in handles if handle.error]:
            # Its own death, or any other error, says more than the report of a lost peer.
            cause = min(failed, key=lambda it: isinstance(it.error, PeerLostError) and not it.died)
            blame_at = blame_at or time.monotonic() + _CAUSE_S
            echo = isinstance(cause.error, PeerLostError) and not cause.died
            if cause.error and not (echo and time.monotonic() < blame_at):
                raise cause.error
        elif all(handle.answer for handle in handles):
            return [handle.answer.get("result") for handle in handles if handle.answer]
        live = [line for line in lines if not line.error]
        wake = blame_at or min(line.patient_until() for line in live)
        wait_for([line.wire for line in live], wake, longest_s=60)
