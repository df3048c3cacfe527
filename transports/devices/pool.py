"""Memory that one process makes and others on its host open once: the host's, or a GPU's."""

import fcntl
import mmap
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanebench.errors import UnavailableError
from lanebench.native.bindings import ADD_SEALS, GET_SEALS, SEAL_SHRINK, ffi, lib, memory_file
from lanebench.transports.devices.device import Device, Tensor, first_line, over

_COUNT_BYTES = 8


class Pool:
    """Only a pool that this process made can be described to another."""

    def __init__(self, device: Device, tensor: Tensor, descriptor: int | None = None) -> None:
        self.device, self.tensor, self._descriptor = device, tensor, descriptor

    @classmethod
    def make(cls, device: Device, size_bytes: int) -> "Pool":
        size_bytes = max(size_bytes, 1)
        if device.gpu is not None:
            return cls(device, device.empty(size_bytes))
        descriptor = memory_file()
        try:
            os.ftruncate(descriptor, size_bytes)
            fcntl.fcntl(descriptor, ADD_SEALS, SEAL_SHRINK)
            pool = cls(device, _mapped(descriptor), descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        weakref.finalize(pool, os.close, descriptor)
        return pool

    def description(self) -> dict[str, Any]:
        """What `open` needs, as JSON. Each process that opens the pool needs one of its own."""
        if self._descriptor is None:
            return {"handle": self.device.share(self.tensor)}
        return {"descriptor": self._descriptor, "inode": os.fstat(self._descriptor).st_ino}

    @classmethod
    def open(cls, device: Device, pid: int | None, description: Mapping[str, Any]) -> "Pool":
        """`pid` is the maker's, as the kernel gave it. `device` is of the same kind as its."""
        try:
            if device.gpu is not None:
                return cls(device, device.open(description["handle"]))
            return cls(device, _opened(pid, int(description["descriptor"]), description["inode"]))
        except (OSError, RuntimeError, ValueError, TypeError, KeyError) as error:
            raise UnavailableError(
                f"the peer's memory cannot be opened on {device.place}: {first_line(error)}.",
                "Run both ends as one user in one container, on GPUs that can reach each other. "
                "Or use --route host.",
            ) from None


class Count:
    """A number in a pool on the host, which one process raises and others read.

    What the writer did before it raised the number is visible to whoever reads the new one.
    """

    def __init__(self, pool: Pool, index: int = 0) -> None:
        self._word = pool.tensor[index * _COUNT_BYTES :][:_COUNT_BYTES].view(-1, _COUNT_BYTES)
        self._pointer = ffi.cast("void *", self._word[0].data_ptr())

    def write(self, count: int) -> None:
        lib.write_count(self._pointer, count)

    def read(self) -> int:
        return int(lib.read_count(self._pointer))


def _mapped(descriptor: int) -> Tensor:
    return over(mmap.mmap(descriptor, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE))


def _opened(pid: int | None, number: int, inode: int) -> Tensor:
    """The number comes from the peer, so it must name a pool's file, which cannot shrink."""
    path = Path(f"/proc/{pid}/fd/{number}")
    if not str(path.readlink()).startswith("/memfd:lanebench "):
        raise ValueError("it is not a pool")
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        sealed = fcntl.fcntl(descriptor, GET_SEALS) & SEAL_SHRINK
        if not sealed or os.fstat(descriptor).st_ino != inode:
            raise ValueError("it is not that pool")
        return _mapped(descriptor)
    finally:
        os.close(descriptor)
