"""A torch device. All that only a GPU can run is in the class `_Cuda`."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

from lanebench.errors import ConfigurationError, OutOfMemoryError, UnavailableError
from lanebench.units import format_size

try:
    import torch as torch  # others take it from here, and so get this error
except ImportError as error:
    raise UnavailableError(
        f"a device needs torch ({error}).", "Run: pip install 'lanebench[torch]'"
    ) from None

Tensor = Any


class Device:
    """This class itself serves `cpu`, whose copies have finished when they return."""

    #: The GPU's number, if it is one.
    gpu: int | None = None

    def __init__(self, place: Any) -> None:
        #: Its `torch.device`.
        self.place = place

    def empty(self, size_bytes: int) -> Tensor:
        try:
            return torch.empty(size_bytes, dtype=torch.uint8, device=self.place)
        except RuntimeError as error:
            raise OutOfMemoryError(
                f"{self.place} has no room for {format_size(size_bytes)}: {first_line(error)}.",
                "Free some of its memory, or move less at a time.",
            ) from None

    def make_current(self) -> None:
        """Makes it this thread's device, which libraries such as UCX then use."""

    def wait(self) -> None:
        """Waits for the work that this thread has queued on it."""

    def wait_for_all(self) -> None:
        """Waits for the work on all its streams."""

    def copy_in_pieces(self, target: Tensor, source: Tensor, piece_bytes: int) -> Iterator[int]:
        """Copies bytes, and after each piece yields how many have arrived."""
        for start in range(0, len(source), piece_bytes):
            end = min(start + piece_bytes, len(source))
            target[start:end].copy_(source[start:end])
            yield end

    def pinned(self, size_bytes: int) -> Tensor:
        """New host memory that the device can copy to and from by itself."""
        return torch.empty(size_bytes, dtype=torch.uint8, device="cpu")

    def pin(self, memory: Tensor, owner: object) -> None:
        """Makes existing host memory so, for as long as `owner` lives."""

    def share(self, memory: Tensor) -> list[Any]:
        """A handle to a GPU's memory, as JSON. One other process may open it."""
        raise NotImplementedError

    def open(self, handle: list[Any]) -> Tensor:
        raise NotImplementedError


class _Cuda(Device):
    def __init__(self, place: Any) -> None:
        super().__init__(place)
        self.gpu = place.index

    def make_current(self) -> None:
        torch.cuda.set_device(self.place)

    def wait(self) -> None:
        torch.cuda.current_stream(self.place).synchronize()

    def wait_for_all(self) -> None:
        torch.cuda.synchronize(self.place)

    def copy_in_pieces(self, target: Tensor, source: Tensor, piece_bytes: int) -> Iterator[int]:
        """All the pieces are queued at once, so that the GPU never waits for this thread."""
        stream, events = torch.cuda.current_stream(self.place), {}
        for start in range(0, len(source), piece_bytes):
            end = min(start + piece_bytes, len(source))
            target[start:end].copy_(source[start:end], non_blocking=True)
            events[end] = stream.record_event()
        for end, event in events.items():
            event.synchronize()
            yield end

    def pinned(self, size_bytes: int) -> Tensor:
        return torch.empty(size_bytes, dtype=torch.uint8, device="cpu", pin_memory=True)

    def pin(self, memory: Tensor, owner: object) -> None:
        runtime, for_every_gpu = torch.cuda.cudart(), 1
        if code := int(runtime.cudaHostRegister(memory.data_ptr(), len(memory), for_every_gpu)):
            raise OutOfMemoryError(
                f"CUDA cannot pin {format_size(len(memory))} of shared memory (its error {code}).",
                "Move less at a time, or use --route host.",
            )
        # The finalizer refers to the memory, which therefore stays mapped until it is unpinned.
        weakref.finalize(
            owner, lambda: runtime.cudaHostUnregister(memory.data_ptr())
        ).atexit = False

    def share(self, memory: Tensor) -> list[Any]:
        """The calls are those of torch.multiprocessing, whose own form would need pickle."""
        self.wait()
        _, handle, size, offset, counter, place, _, _ = memory.untyped_storage()._share_cuda_()
        return [handle.hex(), size, offset, counter.hex(), place]

    def open(self, handle: list[Any]) -> Tensor:
        """The other process may number its GPUs differently, so it is opened on this one."""
        name, size, offset, counter, place = handle
        storage = torch.UntypedStorage._new_shared_cuda(
            self.gpu, bytes.fromhex(name), size, offset, bytes.fromhex(counter), place, b"", False
        )
        return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


@functools.cache
def device_at(place: Any) -> Device:
    """For the `device` of a tensor."""
    return (_Cuda if place.type == "cuda" else Device)(place)


def device_named(name: Any) -> Device:
    """For anything that `torch.device` takes. A bare "cuda" is the thread's current GPU."""
    try:
        place = torch.device(name)
    except (RuntimeError, TypeError):
        place = None
    if place is None or place.type == "meta":
        raise ConfigurationError(
            f"{name!r:.40} is not a torch device that holds values.",
            'Give one such as "cpu", "cuda" or "cuda:1".',
        )
    try:
        return device_at(torch.empty(1, device=place).device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UnavailableError(
            f"torch {torch.__version__} cannot use the device {place}: {first_line(error)}.",
            "Install the driver and the build of torch for it, or use cpu.",
        ) from None


def over(memory: Any) -> Tensor:
    """A tensor of bytes that shares a writable buffer's memory."""
    if not len(memory):
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(memory, dtype=torch.uint8)


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
