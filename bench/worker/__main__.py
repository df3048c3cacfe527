"""A worker process. It makes the calls that arrive on its control socket, until it is killed.

The driver pins it before the first call. A second thread then keeps the control socket: it sends
heartbeats, and ends the process if the driver dies or falls silent, whatever the first is doing.
"""

import os
import queue
import socket
import sys
import threading
import time
import traceback
from typing import Any, NoReturn

from lanebench.bench.control import STARTUP_S, Control
from lanebench.errors import ConfigurationError, DeadlineError, LanebenchError, explain
from lanebench.native.core import lib
from lanebench.transports.wire import Frame, Wire, wait_for


def _read_pin(cpus: list[int]) -> list[int]:
    """Returns what the kernel says, and not what was asked for."""
    if (pinned := sorted(os.sched_getaffinity(0))) != sorted(cpus):
        raise ConfigurationError(
            f"a worker asked for CPUs {cpus} and has {pinned}.", "Choose CPUs that are allowed."
        )
    return pinned


def _keep(control: Control, calls: "queue.SimpleQueue[Frame]") -> NoReturn:
    try:
        while True:
            while (frame := control.poll()) is not None:
                calls.put(frame)
            control.beat()
            wait_for([control.wire], control.next_duty(), longest_s=60)
    except DeadlineError as error:
        control.send_error(error)
    finally:
        os._exit(1)


def main() -> None:
    lib.become_worker()
    wire = Wire(socket.socket(fileno=int(sys.argv[1])), "the driver")
    first = wire.recv(STARTUP_S)
    control = Control(wire, first["timeout_s"])
    calls: queue.SimpleQueue[Frame] = queue.SimpleQueue()
    try:
        cpus = _read_pin(first["cpus"])
        threading.Thread(target=_keep, args=(control, calls), daemon=True).start()
        from lanebench.bench.worker.end import End

        end = End(cpus, wire.descriptors)
        while True:
            call: dict[str, Any] = calls.get()
            control.send({"result": getattr(end, call.pop("call"))(**call)})
    except Exception as error:
        if not isinstance(error, LanebenchError):
            traceback.print_exc()
        control.send_error(explain(error))
        # Staying alive keeps the lane open, so the driver hears this cause and not a lost peer.
        time.sleep(control.silence_s)
        os._exit(1)


main()
