"""The driver's handles on worker processes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

import psutil

from lanebench.bench.control import STARTUP_S, Control
from lanebench.bench.topology import format_cpu_list
from lanebench.errors import LanebenchError, PeerLostError
from lanebench.transports.wire import Frame, Wire, wait_for

#: A lost peer is usually an effect. This long is allowed for its cause to be reported.
_CAUSE_S = 0.25
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Worker(Control):
    """A fresh process on this host, pinned to `cpus`."""

    def __init__(self, role: str, cpus: Sequence[int], timeout_s: float) -> None:
        self.starting = True
        self._output = os.memfd_create("lanebench-output")
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                self._process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        "lanebench.bench.worker",
                        str(theirs.fileno()),
                        role,
                    ],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    env=os.environ | _ONE_THREAD,
                    start_new_session=True,  # Ctrl-C is the driver's to handle
                )
        except BaseException:
            os.close(self._output)
            raise
        # The worker reads its pin back, and reports one that did not take.
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            psutil.Process(self._process.pid).cpu_affinity(list(cpus))
        super().__init__(Wire(ours, f"the {role} on CPU {format_cpu_list(cpus)}"), timeout_s)
        self.send({"cpus": list(cpus), "timeout_s": timeout_s})

    def send(self, frame: Frame, descriptors: Sequence[int] = ()) -> None:
        # If it has gone, poll finds its last words or its exit status.
        with contextlib.suppress(PeerLostError):
            super().send(frame, descriptors)

    def poll(self) -> Frame | None:
        try:
            frame = super().poll()
        except PeerLostError as error:
            raise (self._death() if self.wire.ended else error) from None
        self.starting &= frame is None
        return frame

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.wire.close()
        os.close(self._output)

    def _excused(self) -> bool:
        """Starting Python, or importing torch, can hold back even the heartbeats."""
        if not self.starting or time.monotonic() - self.heard_at > STARTUP_S:
            return False
        return bool(psutil.Process(self._process.pid).status() != psutil.STATUS_STOPPED)

    def _death(self) -> LanebenchError:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            code = 0
        size = os.fstat(self._output).st_size
        lines = (
            os.pread(self._output, 500, max(size - 500, 0)).decode(errors="replace").splitlines()
        )
        how = (
            f"was ended by {signal.strsignal(-code)!r}"
            if code < 0
            else f"exited with status {code}"
        )
        remedy = (
            f"Its last words: {lines[-1]}"
            if lines
            else "If nobody killed it, look in dmesg for the out-of-memory killer."
        )
        kind = LanebenchError if self.starting else PeerLostError
        return kind(f"{self.wire.peer} {how}.", remedy)


def gather(awaited: Sequence[Control], watched: Iterable[Control] = ()) -> list[Any]:
    """One result from each of `awaited`. Those `watched` get heartbeats, and may fail too."""
    results: dict[Control, Any] = {}
    everyone = list(dict.fromkeys((*awaited, *watched)))
    lost: tuple[PeerLostError, float] | None = None
    while True:
        for control in list(everyone):
            try:
                if (frame := control.poll()) is not None:
                    results[control] = frame.get("result")
                control.beat()
            except PeerLostError as error:
                # A worker's own death says more than another's report of losing it.
                if not lost or control.wire.ended:
                    lost = (error, lost[1] if lost else time.monotonic() + _CAUSE_S)
                everyone.remove(control)
        if lost and (not everyone or time.monotonic() >= lost[1]):
            raise lost[0]
        if not lost and all(control in results for control in awaited):
            return [results[control] for control in awaited]
        wake = lost[1] if lost else min(control.next_duty() for control in everyone)
        wait_for([control.wire for control in everyone], wake, longest_s=60)
