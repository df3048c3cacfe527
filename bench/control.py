"""A control connection on which silence means trouble: both ends send heartbeats."""

import threading
import time
from collections.abc import Sequence

from lanebench.errors import DeadlineError, LanebenchError
from lanebench.transports.wire import Frame, Wire

#: How long a process that is still running may take to start, or to import something large.
STARTUP_S = 120.0
_LEAST_SILENCE_S = 1.0
_BEATS = 4


class Control:
    def __init__(self, wire: Wire, timeout_s: float) -> None:
        self.wire = wire
        self.silence_s = max(timeout_s, _LEAST_SILENCE_S)
        self.heard_at = self._spoke_at = time.monotonic()
        self._sending = threading.Lock()

    def send(self, frame: Frame, descriptors: Sequence[int] = ()) -> None:
        with self._sending:
            self.wire.send(frame, self.silence_s, descriptors)
            self._spoke_at = time.monotonic()

    def send_error(self, error: LanebenchError) -> None:
        with self._sending:
            self.wire.send_error(error)

    def beat(self) -> None:
        """Send a heartbeat if one is due."""
        if time.monotonic() >= self._spoke_at + self.silence_s / _BEATS:
            self.send({})

    def next_duty(self) -> float:
        """When to call `beat` and `poll` next, if nothing arrives."""
        due = min(self._spoke_at + self.silence_s / _BEATS, self.heard_at + self.silence_s)
        return max(due, time.monotonic() + 0.01)

    def poll(self) -> Frame | None:
        """The next frame that is not a heartbeat. Raises the other end's errors, and on silence."""
        for _ in range(1000):  # a flood of heartbeats must not hold the caller
            if (frame := self.wire.try_recv()) is None:
                break
            self.heard_at = time.monotonic()
            if frame:
                return frame
        if time.monotonic() - self.heard_at > self.silence_s and not self._excused():
            raise DeadlineError(
                f"{self.wire.peer} was silent for {self.silence_s:g} s.",
                "Check that it is not stopped or cut off, or raise --timeout.",
            )
        return None

    def _excused(self) -> bool:
        return False
