"""A lane that goes nowhere: both ends in one process, over private memory.

The driver runs both in one thread, so what it measures is the harness itself.
"""

import queue
import socket
import threading
import time
from dataclasses import replace

from lanebench.errors import ClosedError, ConfigurationError, DeadlineError, UnreachableError
from lanebench.native.bindings import private_memory
from lanebench.transports.interface.channel import Channel, Listener
from lanebench.transports.interface.transport import Capabilities, Options, Transport
from lanebench.transports.shm import ring

_listeners: dict[str, "_Listener"] = {}


class Null(Transport):
    capabilities = Capabilities(crosses_processes=False, in_place=True)

    def listen(self, address: str, options: Options) -> Listener:
        listener = _Listener(address, options)
        if _listeners.setdefault(address, listener) is not listener:
            raise ConfigurationError(f"null://{address} is in use.", "Choose another name.")
        return listener

    def connect(self, address: str, options: Options) -> Channel:
        deadline = time.monotonic() + options.timeout_s
        while (listener := _listeners.get(address)) is None:
            if time.monotonic() >= deadline:
                raise UnreachableError(
                    f"cannot reach null://{address}.", "Listen there first, in this process."
                )
            time.sleep(0.01)
        theirs = listener.options
        ours = replace(options, max_message_bytes=theirs.max_message_bytes, slots=theirs.slots)
        if ours.limit_bytes is not None:
            ours = replace(ours, limit_bytes=theirs.longest_message_bytes)
        memory = private_memory(ring.segment_bytes(ours))
        near, far = socket.socketpair()
        # In one thread, nothing more can arrive while a receiver lingers.
        accepted = ring.channel(memory, far, theirs, True, ours.wait != "spin", lingers=False)
        listener.arrivals.put(accepted)
        return ring.channel(memory, near, ours, False, theirs.wait != "spin", lingers=False)


class _Listener(Listener):
    def __init__(self, address: str, options: Options) -> None:
        self.address, self.options = address, options
        self.arrivals: queue.Queue[Channel] = queue.Queue()

    def accept(self, timeout: float | None = None) -> Channel:
        if _listeners.get(self.address) is not self:
            raise ClosedError("the listener is closed.", "Open another with listen().")
        timeout_s = self.options.timeout_s if timeout is None else timeout
        try:
            return self.arrivals.get(timeout=min(timeout_s, threading.TIMEOUT_MAX))
        except queue.Empty:
            raise DeadlineError(
                f"nobody connected to null://{self.address} within {timeout_s:g} s.",
                "Connect from this process.",
            ) from None

    def close(self) -> None:
        if _listeners.get(self.address) is self:
            del _listeners[self.address]
        while not self.arrivals.empty():
            self.arrivals.get().close()
