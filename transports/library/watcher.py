"""What an event loop holds of a channel: the descriptors that it watches, and one timer."""

import asyncio
import contextlib
import math
import select
import threading
import time
from typing import Protocol


class Sleeper(Protocol):
    def _rearm(self, woken: bool) -> None: ...
    def _wake_all(self) -> None: ...


class Watcher:
    """Descriptors and the timer stay set between calls, since changing them costs more than a
    message does. But the channel is referred to only while a call of it sleeps, so that the loop
    keeps a waiting task alive, and does not keep a channel that the program has dropped."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.watched: list[tuple[int, int]] = []
        #: The channel, once for each of its calls that is asleep.
        self.sleepers: list[Sleeper] = []
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf

    def move_to(self, loop: asyncio.AbstractEventLoop) -> None:
        self.clear()
        self.loop = loop

    def watch(self, watched: list[tuple[int, int]]) -> None:
        for descriptor, events in self.watched:
            if events & select.POLLIN:
                self.loop.remove_reader(descriptor)
            if events & select.POLLOUT:
                self.loop.remove_writer(descriptor)
        for descriptor, events in watched:
            if events & select.POLLIN:
                self.loop.add_reader(descriptor, self._on_descriptor)
            if events & select.POLLOUT:
                self.loop.add_writer(descriptor, self._on_descriptor)
        self.watched = watched

    def ring_by(self, deadline: float) -> None:
        if deadline < self._alarm_at:
            self._cancel_alarm()
            self._alarm_at = deadline
            self._alarm = self.loop.call_later(deadline - time.monotonic(), self._on_alarm)

    def clear(self) -> None:
        self.watch([])
        self._cancel_alarm()

    def abandon(self, last_reference: list[object]) -> None:
        """For a channel that was dropped. The loop must forget its descriptors before they close,
        and must not be the one to close it, which can take seconds. Any thread can call this."""

        def in_loop() -> None:
            self.clear()
            threading.Thread(target=last_reference.clear, name="lanebench-errand").start()

        if self.loop.is_running():
            with contextlib.suppress(RuntimeError):  # The loop has just closed.
                self.loop.call_soon_threadsafe(in_loop)
        else:
            self.clear()

    def _cancel_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = None, math.inf

    def _on_descriptor(self) -> None:
        if self.sleepers:
            self.sleepers[0]._rearm(True)
        else:
            self.watch([])

    def _on_alarm(self) -> None:
        self._cancel_alarm()
        if self.sleepers:
            self.sleepers[0]._wake_all()
