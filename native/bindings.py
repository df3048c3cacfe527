"""The compiled core, and small wrappers for what more than one layer uses."""

import contextlib
import mmap
import os
import time
from typing import Any

from lanebench.errors import LanebenchError
from lanebench.native import sources

_REBUILD = "Run `make build` in the checkout, or install lanebench again."

try:
    from lanebench.native import _core  # type: ignore[attr-defined]
except ImportError as error:
    raise LanebenchError(f"the C core is not built ({error}).", _REBUILD) from None

ffi: Any = _core.ffi
lib: Any = _core.lib

if ffi.string(lib.source_digest).decode() != sources.digest():
    raise LanebenchError("the C sources have changed since the core was built.", _REBUILD)

WAIT_MODES = {"spin": lib.WAIT_SPIN, "block": lib.WAIT_BLOCK, "adaptive": lib.WAIT_ADAPTIVE}
STAGES: dict[str, int] = {
    name: getattr(lib, f"STAGE_{name.upper()}")
    for name in ("slot", "copy", "sync", "wait", "serve", "codec", "device", "idle")
}
LINE_BYTES, HUGE_PAGE_BYTES = 64, 2 << 20
#: What `fcntl` needs to seal a memory file. Not every build of Python has these names.
ADD_SEALS, GET_SEALS, SEAL_SHRINK, SEAL_GROW, SEAL_FUTURE_WRITE = 1033, 1034, 2, 4, 16


def private_memory(size_bytes: int) -> memoryview:
    """Zeroed, page-aligned and untouched; on huge pages if it is large and the host allows."""
    if size_bytes < HUGE_PAGE_BYTES:
        return memoryview(mmap.mmap(-1, size_bytes or 1, mmap.MAP_PRIVATE))[:size_bytes]
    memory = mmap.mmap(-1, size_bytes + HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    start = -address_of(memory) % HUGE_PAGE_BYTES
    return memoryview(memory)[start : start + size_bytes]


def whole_lines(size_bytes: int) -> int:
    """The size, rounded up to whole cache lines, and to one at least."""
    return -(-max(size_bytes, 1) // LINE_BYTES) * LINE_BYTES


def memory_file() -> int:
    """The descriptor of a new, empty file that lies in memory and has no name."""
    if (descriptor := int(lib.memory_file(b"lanebench"))) < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return descriptor


def address_of(buffer: Any) -> int:
    return int(ffi.cast("uintptr_t", ffi.from_buffer(buffer)))


class Probe:
    """Charges one thread's time to stages; see probe.h."""

    def __init__(self, stamping: bool, inject: tuple[str, int] | None = None) -> None:
        self.pointer = ffi.new("struct probe *")
        self.pointer.stamping = stamping
        self.pointer.last_ns = time.monotonic_ns()
        if inject:
            self.pointer.inject_stage, self.pointer.inject_ns = STAGES[inject[0]], inject[1]

    def restart(self) -> None:
        """Forget what was charged so far."""
        for stage in STAGES.values():
            self.pointer.spent_ns[stage] = self.pointer.stamps[stage] = 0
        self.pointer.last_ns = time.monotonic_ns()

    def mark(self, stage: str) -> None:
        """Charge the time since the last mark to `stage`."""
        lib.probe_mark(self.pointer, STAGES[stage])

    def inject(self, stage: str) -> None:
        """Spend the delay of --inject, if it is meant for `stage`."""
        lib.probe_inject(self.pointer, STAGES[stage])

    def spent_ns(self) -> dict[str, int]:
        return {name: self.pointer.spent_ns[stage] for name, stage in STAGES.items()}

    def stamps(self) -> dict[str, int]:
        return {name: self.pointer.stamps[stage] for name, stage in STAGES.items()}
