"""The channel of a region's owner. On most paths NIXL needs that end's CPU for every transfer."""

import os
import select
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from lanebench.transports import plugin


class OwnerLink(plugin.Link):
    """Passes messages on to a wire channel, and drives NIXL for as long as one is waited for."""

    def __init__(
        self,
        wire: plugin.Wire,
        options: plugin.Options,
        progress: Callable[[], object],
        facts: Mapping[str, Any],
        resources: ExitStack,
    ) -> None:
        self._channel = resources.enter_context(plugin.wire_channel(wire, options))
        self._progress, self._facts, self._resources = progress, facts, resources
        self._slot = memoryview(bytearray(options.max_message_bytes))
        self._message: bytes | None = None
        self._poller = select.poll()
        self._poller.register(wire, select.POLLIN)
        #: Whether the channel may hold a message that it has already read from the socket.
        self._unsure = True

    def reserve(self, size: int) -> memoryview:
        return self._slot[:size]

    def publish(self, size: int) -> None:
        self._channel.send(self._slot[:size])

    def poll(self) -> memoryview | None:
        self._progress()
        if self._message is None and (self._unsure or self._poller.poll(0)):
            try:
                self._message, self._unsure = self._channel.recv(0), True
            except TimeoutError:
                self._unsure = False
        return None if self._message is None else memoryview(self._message)

    def release(self) -> None:
        self._message = None

    def arm(self, sending: bool) -> None:
        """NIXL has no descriptor to sleep on."""
        os.sched_yield()

    def report(self) -> plugin.Report:
        return plugin.Report(self._facts)

    def close(self) -> None:
        self._resources.close()
