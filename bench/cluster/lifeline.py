"""A rank's line to the witness. A thread sends heartbeats, and ends the rank if told to."""

import contextlib
import signal
import sys
import threading
import time
from typing import NoReturn

from lanebench.bench.cluster.witness import LAUNCH_S, PROTOCOL
from lanebench.bench.cluster.world import World
from lanebench.bench.control import STARTUP_S
from lanebench.errors import DeadlineError, LanebenchError
from lanebench.transports.addresses import tcp_address
from lanebench.transports.doorway import knock
from lanebench.transports.wire import Frame, wait_for

_BEAT_S = 0.25
_GRACE_S = 5.0


class Lifeline:
    def __init__(self, world: World, address: str, secret: str, timeout_s: float) -> None:
        self._world, self._timeout_s = world, timeout_s
        hello = {"rank": world.rank}
        self._wire = knock(tcp_address(address), PROTOCOL, secret, hello, LAUNCH_S / 2, 0)
        self._wire.peer = "the process that keeps the record"
        self._sending = threading.Lock()
        self._beat: Frame = {}
        self._status: int | None = None
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()
        signal.signal(signal.SIGINT, self._interrupt)

    def send(self, frame: Frame) -> None:
        """A witness that has gone is noticed by the thread, after any last word of its own."""
        with self._sending, contextlib.suppress(ConnectionError):
            self._wire.send(frame, STARTUP_S)

    def exit_status(self) -> int:
        """Wait until the witness has saved and shown the record."""
        self._thread.join(STARTUP_S)
        if self._status is None:
            give_up(
                self._world, DeadlineError("the record was not written in time.", "Check the disk.")
            )
        return self._status

    def fail(self, error: LanebenchError) -> NoReturn:
        self.send({"failed": error.status, "message": str(error)})
        self._thread.join(self._timeout_s + _GRACE_S)
        give_up(self._world, error)

    def _interrupt(self, number: int, frame: object) -> None:
        self._beat = {"interrupted": True}

    def _keep(self) -> None:
        try:
            while (verdict := self._wire.try_recv()) is None:
                self.send(self._beat)
                wait_for([self._wire], time.monotonic() + _BEAT_S)
        except LanebenchError as error:
            give_up(self._world, error)
        if not verdict["orderly"]:
            self._world.abort(verdict["exit"])
        self._status = verdict["exit"]


def give_up(world: World, error: LanebenchError) -> NoReturn:
    """End the job without the witness. Another rank speaks only if rank 0 has not ended it."""
    if world.rank:
        time.sleep(1)
    print(f"error: rank {world.rank}: {error}", file=sys.stderr, flush=True)
    time.sleep(0.1)  # for the launcher to pass that on
    world.abort(1)
