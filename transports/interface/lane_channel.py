"""The channel over a C lane that was compiled apart from the core, as a plug-in's is."""

import os
from collections.abc import Callable
from contextlib import ExitStack

from lanebench.errors import LanebenchError, PeerLostError
from lanebench.native.bindings import address_of, lib
from lanebench.transports.interface.native_channel import NativeChannel
from lanebench.transports.interface.transport import Options, Report


def system_failure(code: int) -> LanebenchError:
    return PeerLostError(
        f"the channel failed: {os.strerror(code)}.", "Check the link and the peer."
    )


class LaneChannel(NativeChannel):
    """`struct` begins with an initialised `struct lane`, and all its slots lie in `memory`.

    `resources` is closed with the channel. When the lane fails with LB_FAILED, `explain` turns
    `lane.error` into the error to raise. By default that is taken for an errno.
    """

    def __init__(
        self,
        struct: memoryview,
        memory: memoryview,
        options: Options,
        resources: ExitStack,
        report: Callable[[], Report] = Report,
        explain: Callable[[int], LanebenchError] = system_failure,
    ) -> None:
        # Keeping the result of ffi.from_buffer(struct) would crash the garbage collector of
        # Python before 3.12.7 whenever this channel is in a reference cycle (CPython gh-77894).
        self._explain, self._struct_memory = explain, struct
        super().__init__(address_of(struct), memory, options, resources, report)

    def _lane_error(self, result: int) -> LanebenchError:
        if result == lib.LB_FAILED:
            return self._explain(self._lane.error)
        return super()._lane_error(result)
