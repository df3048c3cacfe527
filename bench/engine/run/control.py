"""A control connection on which silence means trouble: both ends send heartbeats."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

from lanebench.errors import DeadlineError, LanebenchError
from lanebench.transports.meeting.wire import Frame, Wire

#: How long a process that is still running may take to start, or to import something large.
STARTUP_S = 120.0
_LEAST_SILENCE_S = 1.0
_BEATS = 4


class Control:
    """A thread sends the heartbeats, and calls `on_beat` after each, until `close`."""

    def __init__(
        self, wire: Wire, timeout_s: float, on_beat: Callable[[], None] = lambda: None
    ) -> None:
        self.wire = wire
        self.silence_s = max(timeout_s, _LEAST_SILENCE_S)
        self.heard_at = time.monotonic()
        self._sending, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._beat, args=(on_beat,), daemon=True).start()

    def send(self, frame: Frame, descriptors: Sequence[int] = ()) -> None:
        with self._sending:
            self.wire.send(frame, self.silence_s, descriptors)

    def send_error(self, error: LanebenchError) -> None:
        with self._sending:
            self.wire.send_error(error)

    def patient_until(self) -> float:
        """When to call `poll` next, if nothing arrives."""
        return max(self.heard_at + self.silence_s, time.monotonic() + 0.01)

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

    def close(self) -> None:
        self._closed.set()
        with self._sending:
            self.wire.close()

    def _excused(self) -> bool:
        return False

    def _beat(self, on_beat: Callable[[], None]) -> None:
        while not self._closed.wait(self.silence_s / _BEATS):
            with contextlib.suppress(LanebenchError, ValueError):  # `poll` finds what is wrong
                self.send({})
            on_beat()
