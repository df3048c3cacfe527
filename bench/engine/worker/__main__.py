"""A worker process. It makes the calls that arrive on its control socket, until it is killed.

It is pinned before the first call. Whatever it is doing, it ends if the driver dies or is silent.
"""

import os
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from typing import NoReturn

import msgspec

from lanebench.bench.engine.run.control import STARTUP_S, Control
from lanebench.bench.engine.run.protocol import AnyCall
from lanebench.bench.engine.worker.open_case import OpenCases
from lanebench.bench.host import load
from lanebench.errors import ConfigurationError, LanebenchError, explain
from lanebench.native.bindings import lib
from lanebench.transports.meeting.wire import Frame, Wire, wait_for


class _Worker:
    def __init__(self, wire: Wire, timeout_s: float) -> None:
        #: Held by the main thread while it is between calls, and so watches the driver itself.
        self._listening = threading.Lock()
        self._listening.acquire()
        self.control = Control(wire, timeout_s, self._watch)

    def serve(self, cpus: list[int]) -> NoReturn:
        if (pinned := sorted(os.sched_getaffinity(0))) != sorted(cpus):
            raise ConfigurationError(
                f"a worker asked for CPUs {cpus} and has {pinned}.", "Choose CPUs that are allowed."
            )
        cases = OpenCases(tuple(pinned), self.control.wire.descriptors)
        while True:
            while (frame := self._poll()) is None:
                wait_for([self.control.wire], self.control.patient_until(), longest_s=60)
            self._listening.release()
            result = cases.obey(msgspec.convert(frame, AnyCall))
            self._listening.acquire()
            self.control.send({"result": msgspec.to_builtins(result)})

    def _watch(self) -> None:
        if self._listening.acquire(blocking=False):
            self._poll()
            self._listening.release()

    def _poll(self) -> Frame | None:
        try:
            return self.control.poll()
        except LanebenchError as error:
            self.control.send_error(error)
            os._exit(1)


def main() -> None:
    lib.become_worker()
    # With no handler to protect, a channel's calls need not hold Ctrl-C back.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if load.ranks():  # Slurm signals every process, and a worker's end would pass for a failure
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    wire = Wire(socket.socket(fileno=int(sys.argv[1])), "the driver")
    first = wire.recv(STARTUP_S)
    worker = _Worker(wire, first["timeout_s"])
    try:
        worker.serve(first["cpus"])
    except Exception as error:
        if not isinstance(error, LanebenchError):
            traceback.print_exc()
        worker.control.send_error(explain(error))
        # Staying alive keeps the lanes open, so the driver hears this cause and not a lost peer.
        time.sleep(worker.control.silence_s)
        os._exit(1)


main()
