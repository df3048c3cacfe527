"""The ring of native/lanes/ring.h as a channel, over memory that both ends have."""

import mmap
import os
import socket
import sys
from contextlib import ExitStack
from typing import Any

from lanebench.native.bindings import ffi, lib
from lanebench.settings import Setting, choice
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.native_channel import NativeChannel
from lanebench.transports.interface.transport import Options, Report
from lanebench.transports.meeting.transport import peer_of

#: Names the segment's format; both ends must agree.
PROTOCOL = "lanebench shm 3"

_MODES = {"auto": lib.MODE_AUTO, "plain": lib.MODE_PLAIN, "stream": lib.MODE_STREAM}
_ROUTINES = {lib.COPY_VECTOR: "vector", lib.COPY_STRING: "string", lib.COPY_STREAM: "stream"}

#: A method that carried no more of the bytes than this was only tried.
_TRIED_SHARE = 0.25
_IN_HALVES = (
    "halves",
    "this uses a faster way to copy than lanebench's library can offer your program. "
    "Add --copy plain to measure without it.",
)

COPY = Setting(
    "copy",
    choice(*_MODES),
    "How shm moves payloads over 1 KiB: by what it measures to be fastest (auto), "
    "through the ring and the cache (plain), or through the ring by non-temporal stores (stream).",
    "auto",
)
SETTINGS: tuple[Setting[Any], ...] = (COPY,)


def segment_bytes(options: Options, room_bytes: int = sys.maxsize) -> int:
    """The size that serves best within `room_bytes`; or the least that works, if that is more."""
    return int(lib.ring_segment_size(options.slots, options.max_message_bytes, room_bytes))


def channel(
    memory: memoryview,
    doorbell: socket.socket,
    options: Options,
    end: bool,
    peer_sleeps: bool,
    lingers: bool = True,
) -> Channel:
    """`memory` has any size from `segment_bytes(options, 0)` up, the same at both ends."""
    mode, size_bytes = COPY.value_in(options.settings) or "auto", len(memory)
    ring = ffi.new("struct ring *")
    segment = ffi.from_buffer(memory), size_bytes, end
    limits = options.slots, options.max_message_bytes
    lib.ring_init(ring, *segment, *limits, doorbell.fileno(), peer_sleeps, _MODES[mode])
    if not lingers:
        ring.linger_ns = 0
    resources = ExitStack()
    resources.enter_context(doorbell)
    resources.callback(lib.ring_close, ring)
    facts = {"segment_bytes": size_bytes, "page_bytes": mmap.PAGESIZE, "copy": mode}
    made = NativeChannel(ring, memory, options, resources, lambda: _report(ring, facts))
    made._attach_hatch(int(ffi.cast("uintptr_t", ffi.addressof(ring, "hatch"))))
    made.peer = peer_of(doorbell)
    # Halves need both ends awake at once.
    if mode == "auto" and options.wait == "spin" and not peer_sleeps:
        ring.halves.peer = 0 if made.peer.pid == os.getpid() else made.peer.pid or 0
    return made


def _report(ring: Any, facts: dict[str, Any]) -> Report:
    """It adds how this end now sends the sizes that have carried most bytes, if it tuned any."""
    busiest, halves = max(ring.tuner.classes, key=lambda sizes: sizes.bytes), ring.halves
    if halves.bytes or halves.error:
        refused = os.strerror(halves.error) if halves.error else None
        facts = facts | {"halves_bytes": halves.bytes, "halves_refused": refused}
    if busiest.bytes:
        method = busiest.best
        piece_bytes = None if method.piece_bytes == lib.WHOLE_MESSAGE else method.piece_bytes
        facts = facts | {
            "copy_in": _ROUTINES[method.writer],
            "copy_out": _ROUTINES[method.reader],
            "piece_bytes": piece_bytes,
            "footprint_bytes": min(method.footprint_bytes, ring.body_count * ring.body_stride),
            "retunings": ring.tuner.moves,
        }
    return Report(facts, warnings=(_IN_HALVES,) * (halves.bytes > _TRIED_SHARE * busiest.bytes))
