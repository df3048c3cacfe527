"""A channel over a C lane (native/lane.h). Its send and receive calls are native/endpoint.c's."""

import os
import select
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NoReturn

from lanebench.errors import CorruptError, LanebenchError, PeerLostError
from lanebench.native import _endpoint
from lanebench.native.core import WAIT_MODES, Probe, address_of, ffi, lib
from lanebench.transports import channel
from lanebench.transports.base import Options, Report

_LINGER_S = 5.0


class NativeChannel(_endpoint.Endpoint, channel.Channel):
    """`lane` is an initialised struct that begins with a `struct lane`, and all its slots lie in
    `memory`. `resources` is closed with the channel; the memory lives while any view of it does.
    """

    def __init__(
        self,
        lane: Any,
        memory: memoryview,
        options: Options,
        resources: ExitStack,
        report: Callable[[], Report] = Report,
    ) -> None:
        self._struct = lane
        self._lane = ffi.cast("struct lane *", lane)
        self._lane.wait = WAIT_MODES[options.wait]
        self._memory = memory
        self._base = address_of(memory)
        self._options = options
        self._resources = resources
        self._make_report = report
        self._probe: Probe | None = None
        self._nap = ffi.new("struct nap *")
        self._polled = ffi.new("char **"), ffi.new("size_t *")
        self._attach(int(ffi.cast("uintptr_t", self._lane)), options.timeout_s)

    def close(self) -> None:
        memory, self._memory = self._memory, None
        if memory is None:
            return
        self._detach()
        with self._resources:
            deadline = time.monotonic() + min(self._options.timeout_s, _LINGER_S)
            while self._lane.ops.flush(self._lane) == lib.LB_AGAIN and time.monotonic() < deadline:
                select.poll().poll(1)

    def _view(self, address: int, size: int) -> memoryview:
        if (memory := self._memory) is None:
            raise channel.closed_error()
        return memory[address - self._base : address - self._base + size]

    def _slot_view(self, size: int, timeout: float | None) -> memoryview:
        return self._view(*self._take_slot(size, timeout))

    def _message_view(self, timeout: float | None) -> memoryview:
        return self._view(*self._take_message(timeout))

    def _ready(self) -> bool:
        if self._memory is None:
            return True
        self._lane.ops.flush(self._lane)
        return bool(self._lane.ops.poll(self._lane, *self._polled) != lib.LB_AGAIN)

    def _arm(self) -> list[tuple[int, int]] | None:
        if self._memory is None:
            return None
        self._nap.watch[0].fd = self._nap.watch[1].fd = -1
        if self._lane.ops.arm(self._lane, lib.WANT_MESSAGE, False, self._nap) != lib.LB_AGAIN:
            return None
        return [(watch.fd, watch.events) for watch in self._nap.watch if watch.fd >= 0]

    def _check(self) -> None:
        if self._memory is not None:
            self._lane.ops.check(self._lane)

    def _set_probe(self, probe: Probe | None) -> None:
        self._probe = probe
        self._lane.probe = probe.pointer if probe else ffi.NULL

    def _report(self) -> Report:
        return self._make_report()

    def _fail(self, result: int, sending: bool, size: int, timeout_s: float) -> NoReturn:
        if result == _endpoint.CLOSED:
            raise channel.closed_error()
        if result == _endpoint.VIEW_OPEN:
            raise channel.view_open_error()
        if result == _endpoint.BUFFER_TOO_SMALL:
            raise channel.small_buffer_error(size)
        if result == lib.LB_TOO_BIG:
            raise channel.too_big_error(size, self.max_message_bytes)
        if result == lib.LB_TIMEOUT:
            raise channel.timeout_error(sending, timeout_s)
        raise self._lane_error(result)

    def _lane_error(self, result: int) -> LanebenchError:
        """What a result that ends the lane means. A transport with codes of its own extends it."""
        if result == lib.LB_GONE:
            return PeerLostError("the peer closed the channel or died.", "Look at its output.")
        if result in (lib.LB_CORRUPT, lib.LB_TOO_BIG):
            return CorruptError(
                "the peer sent an impossible length, sequence number or credit.",
                "Check that both ends run the same lanebench, and that nothing else writes there.",
            )
        return PeerLostError(
            f"the channel failed: {os.strerror(self._lane.error)}.", "Check the link and the peer."
        )
