"""A channel over a C lane (native/lanes/lane.h)."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from lanebench.native.bindings import WAIT_MODES, ffi, lib
from lanebench.transports.interface.endpoint import Endpoint
from lanebench.transports.interface.transport import Options, Report


class NativeChannel(Endpoint):
    """`lane` is an initialised struct that begins with a `struct lane`, and all its slots lie in
    `memory`, which lives while any view of it does. `resources` is closed with the channel, but
    after a fork only by the process that has it.
    """

    _count_undelivered: Callable[[bool], int] | None = None

    def __init__(
        self,
        lane: Any,
        memory: memoryview,
        options: Options,
        resources: ExitStack,
        report: Callable[[], Report] = Report,
    ) -> None:
        super().__init__(ffi.cast("struct lane *", lane), options)
        self._struct, self._memory = lane, memory
        self._resources, self._make_report = resources, report
        self._keep_until_closed(resources)
        address = int(ffi.cast("uintptr_t", self._lane))
        self._attach(address, memory, WAIT_MODES[options.wait], options.timeout_s)

    def _cross_forks(self, undelivered: Callable[[bool], int]) -> None:
        """For a lane whose copy works in a child. Its flush is no longer safe to call at a close,
        so it brings an `_undelivered` of its own."""
        self._count_undelivered = undelivered
        self._allow_forks()

    def _undelivered(self, only_user: bool) -> int:
        if self._count_undelivered:
            return self._count_undelivered(only_user)
        result: int = self._lane.ops.flush(self._lane)
        return 1 if result == lib.LB_AGAIN else result if self._unflushed else 0

    def _release(self) -> None:
        self._resources.close()

    def _report(self) -> Report:
        return self._make_report()
