"""The log that a captured program's processes share, as in native/capture/log.h."""

import enum
import fcntl
import mmap
import os
import re
import secrets
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.host.limits import read_text

MOST_FLOWS, MOST_EVENTS = 1_000_000, 10_000_000

# fmt: off
EVENT = np.dtype([
    ("flow", "u8"), ("amount", "i8"), ("time_ns", "i8"), ("took_us", "u4"),
    ("crossed", "u2"), ("kind", "u2")])
FLOW = np.dtype([
    ("id", "u8"), ("cookie", "u8"), ("like", "u8"), ("type", "i4"), ("peer_pid", "i4"),
    ("local_bytes", "u4"), ("peer_bytes", "u4"), ("local", "V112"), ("peer", "V112")])
_LOG = np.dtype([
    ("magic", "S8"), ("seccomp", "u8"), ("clock_is_free", "u8"),
    ("programs", "u8"), ("restrained", "u8"), ("invented", "u8"),
    ("flow_ring", "u8", 3), ("event_ring", "u8", 3),
    ("flows", FLOW, 4096), ("events", EVENT, 65536)])
# fmt: on
_CLAIMED, _LOST, _TAKEN = range(3)
#: An entry that stays unfinished for this long was claimed by a process that has been killed.
_ABANDONED_S = 0.5
_CLOCK_SOURCE = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")
_FREE_CLOCKS = ("tsc", "kvm-clock", "arch_sys_counter", "hyperv_clocksource_tsc_page")


class Kind(enum.IntEnum):
    SENT = 1
    SENT_PART = 2
    RECEIVED = 3
    CONNECTED = 4
    ACCEPTED = 5
    PAIRED = 6


@dataclass(frozen=True)
class Contents:
    #: How many loaded the library, and how many of those came under a seccomp filter.
    programs: int
    restrained: int
    flows: NDArray[np.void]
    events: NDArray[np.void]
    #: How many entries found the log full, because the program outran its reader.
    lost: int
    #: Whether the reader stopped at its limit.
    full: bool
    #: Whether some of the program's processes are still running.
    in_use: bool


class _Ring:
    """Moves the finished entries of one ring into this process. `mark` is the field set last."""

    def __init__(self, counts: NDArray[np.uint64], entries: NDArray[np.void], mark: str) -> None:
        self.counts, self._entries, self._mark = counts, entries, mark
        self._kept, self._stuck_since = bytearray(), 0.0

    def drain(self, patient: bool) -> None:
        entries, claimed = self._entries, int(self.counts[_CLAIMED])
        for _ in range(2):  # up to the end of the ring, and then from its start
            taken = int(self.counts[_TAKEN])
            ready = entries[taken % len(entries) :][: max(claimed - taken, 0)]
            unfinished = np.flatnonzero(ready[self._mark] == 0)
            if not len(unfinished) or unfinished[0]:
                self._stuck_since = time.monotonic()
            if len(unfinished) and patient:
                abandoned = time.monotonic() - self._stuck_since > _ABANDONED_S
                ready = ready[: unfinished[0] + abandoned]
            self._kept += ready.tobytes()
            ready.view(np.uint8)[:] = 0
            self.counts[_TAKEN] = taken + len(ready)

    def __len__(self) -> int:
        return len(self._kept) // self._entries.itemsize

    def kept(self, most: int) -> NDArray[np.void]:
        entries = np.frombuffer(self._kept, self._entries.dtype)
        return np.asarray(entries[entries[self._mark] != 0][:most])


class Log:
    """The log and a copy of the library, where a process that changes its user can open them too.

    Others cannot list that folder, and so only the program learns the log's name.
    """

    def __init__(
        self, library: Path, most_flows: int = MOST_FLOWS, most_events: int = MOST_EVENTS
    ) -> None:
        self._most = most_flows, most_events
        self._folder = Path(tempfile.mkdtemp(prefix="lanebench-capture-", dir=_public_folder()))
        self._folder.chmod(0o711)
        self.library = Path(shutil.copyfile(library, self._folder / "capture.so"))
        self.library.chmod(0o755)
        self.path = self._folder / secrets.token_hex(16)
        self.path.write_bytes(bytes(_LOG.itemsize))  # not sparse: a full disk would raise SIGBUS
        self.path.chmod(0o666)
        self._file = os.open(self.path, os.O_RDWR)
        self._log = log = np.frombuffer(mmap.mmap(self._file, 0), _LOG)
        states = re.findall(r"^Seccomp\w*:\s*(\d+)", read_text(Path("/proc/self/status")), re.M)
        log["magic"], log["seccomp"] = b"LANELOG2", sum(map(int, states))
        log["clock_is_free"] = read_text(_CLOCK_SOURCE).strip() in _FREE_CLOCKS
        self._flows = _Ring(log["flow_ring"][0], log["flows"][0], "id")
        self._events = _Ring(log["event_ring"][0], log["events"][0], "kind")

    def close(self) -> None:
        """Processes that are left running still preload the library into whatever they start."""
        self.path.unlink(missing_ok=True)
        if not self._is_mapped():
            shutil.rmtree(self._folder, ignore_errors=True)
        os.close(self._file)

    def drain(self, patient: bool = True) -> None:
        """To be called every few milliseconds while the program runs."""
        if not self._is_full():
            self._flows.drain(patient)
            self._events.drain(patient)

    def read(self) -> Contents:
        in_use = self._is_mapped()
        self.drain(patient=False)
        flows, events = self._flows.kept(self._most[0]), self._events.kept(self._most[1])
        if full := self._is_full():  # stop at the first call that has no flow, and leave no holes
            unknown = (events["kind"] <= Kind.RECEIVED) & ~np.isin(events["flow"], flows["id"])
            events = events[np.cumsum(unknown) == 0]
        lost = 0 if full else int(self._flows.counts[_LOST] + self._events.counts[_LOST])
        programs, restrained = (int(self._log[name][0]) for name in ("programs", "restrained"))
        return Contents(programs, restrained, flows, events, lost, full, in_use)

    def _is_full(self) -> bool:
        return len(self._flows) > self._most[0] or len(self._events) > self._most[1]

    def _is_mapped(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._file, fcntl.LOCK_UN)
        return False


def _public_folder() -> str | None:
    """One that every user can enter and load a library from. $TMPDIR is often private."""
    for folder in ("/dev/shm", "/tmp", "/var/tmp"):
        if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return folder
    return None
