"""The log that a captured program's processes share, as in native/capture/log.h."""

import contextlib
import enum
import fcntl
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lanebench.native.bindings import memory_file

MOST_FLOWS, MOST_EVENTS = 1_000_000, 10_000_000

_MAGIC = b"LANELOG1"
_HEADER = struct.Struct("=8s5Q16x")
# fmt: off
EVENT = np.dtype([
    ("flow", "u8"), ("amount", "i8"), ("time_ns", "i8"), ("took_us", "u4"), ("kind", "u4")])
FLOW = np.dtype([
    ("id", "u8"), ("cookie", "u8"), ("type", "i4"), ("peer_pid", "i4"),
    ("local_bytes", "u4"), ("peer_bytes", "u4"), ("local", "V112"), ("peer", "V112")])
# fmt: on


class Kind(enum.IntEnum):
    SENT = 1
    SENT_PART = 2
    RECEIVED = 3
    CONNECTED = 4
    ACCEPTED = 5
    PAIRED = 6


@dataclass(frozen=True)
class Contents:
    #: How many loaded the library.
    programs: int
    flows: NDArray[np.void]
    events: NDArray[np.void]
    #: Whether it had no room for some.
    full: bool
    #: Whether some of the program's processes are still running.
    in_use: bool


class Log:
    """It takes memory only as it fills, and has no name that could be left behind."""

    def __init__(self, most_flows: int = MOST_FLOWS, most_events: int = MOST_EVENTS) -> None:
        self._most = most_flows, most_events
        self._events_at = _HEADER.size + most_flows * FLOW.itemsize
        self._file = memory_file()
        os.ftruncate(self._file, self._events_at + most_events * EVENT.itemsize)
        os.pwrite(self._file, _HEADER.pack(_MAGIC, *self._most, 0, 0, 0), 0)

    def close(self) -> None:
        os.close(self._file)

    @contextlib.contextmanager
    def environment(self, library: Path) -> Iterator[dict[str, str]]:
        """The variables that make a program write here."""
        with library.open("rb") as held:
            # The loader splits its list at these, and has no way to quote them.
            name = _path(held.fileno()) if {" ", ":"} & set(str(library)) else str(library)
            preloaded = ":".join(filter(None, (os.environ.get("LD_PRELOAD"), name)))
            yield {"LD_PRELOAD": preloaded, "LANEBENCH_CAPTURE": _path(self._file)}

    def read(self) -> Contents:
        in_use = self._is_mapped()
        *_, programs, flow_count, event_count = _HEADER.unpack(
            os.pread(self._file, _HEADER.size, 0)
        )
        most_flows, most_events = self._most
        events = self._array(EVENT, self._events_at, min(event_count, most_events))
        flows = self._array(FLOW, _HEADER.size, min(flow_count, most_flows))
        events, flows = events[events["kind"] != 0], flows[flows["id"] != 0]
        if flow_count > most_flows:  # stop at the first that has no flow, and leave no holes
            lost = (events["kind"] <= Kind.RECEIVED) & ~np.isin(events["flow"], flows["id"])
            events = events[np.cumsum(lost) == 0]
        full = flow_count > most_flows or event_count > most_events
        return Contents(programs, flows, events, full, in_use)

    def _array(self, kind: np.dtype[np.void], offset: int, count: int) -> NDArray[np.void]:
        return np.frombuffer(os.pread(self._file, count * kind.itemsize, offset), kind)

    def _is_mapped(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._file, fcntl.LOCK_UN)
        return False


def _path(descriptor: int) -> str:
    return f"/proc/{Path('/proc/self').readlink()}/fd/{descriptor}"
