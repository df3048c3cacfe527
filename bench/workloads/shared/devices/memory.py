"""The memory of one end. The workloads write and check payloads in host memory, as always. What
they write is copied to the device before it is sent, and what they check is read back."""

import json
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.run.control import STARTUP_S
from lanebench.bench.workloads.shared.devices.plan import PINNED, is_device
from lanebench.errors import UnavailableError
from lanebench.native.bindings import Probe
from lanebench.transports.devices.device import Tensor, device_named, over, torch
from lanebench.transports.interface.channel import Channel

_TAG_BYTES = 8


class EndMemory:
    """`place` is a value of --buffers. If this host lacks it, the case is skipped."""

    def __init__(self, place: str) -> None:
        torch.set_num_threads(1)  # as in every other case, an end has one CPU
        self.place, self.on_device = place, is_device(place)
        self.device = device_named(place if self.on_device else "cpu")
        self.device.make_current()
        try:
            self._pinner = device_named("cuda") if place == PINNED else None
        except UnavailableError as error:
            raise UnavailableError(f"only CUDA can pin memory, and {error}") from None
        #: Whether this pass writes and checks every byte, and not only the tag at each end.
        self.thorough = False
        self._tags = memoryview(bytearray(2 * _TAG_BYTES))
        self._tags_tensor = over(self._tags).view(2, _TAG_BYTES)

    def allocate(self, size_bytes: int) -> Tensor:
        """All of it has been written to, so that no pass meets its page faults."""
        return (self._pinner.pinned if self._pinner else self.device.empty)(size_bytes).fill_(1)

    def write(self, target: Tensor, payload: memoryview) -> None:
        """Queues the copy of what a workload has written in `payload`."""
        if self.thorough or len(payload) < len(self._tags):
            target.copy_(over(payload))
        else:
            self._tags[:_TAG_BYTES] = payload[:_TAG_BYTES]
            self._tags[_TAG_BYTES:] = payload[-_TAG_BYTES:]
            _tags_of(target).copy_(self._tags_tensor, non_blocking=True)

    def read(self, source: Tensor, payload: memoryview) -> None:
        """Copies what a workload is going to check into `payload`."""
        if self.thorough or len(payload) < len(self._tags):
            over(payload).copy_(source)
        else:
            self._tags_tensor.copy_(_tags_of(source))
            payload[:_TAG_BYTES] = self._tags[:_TAG_BYTES]
            payload[-_TAG_BYTES:] = self._tags[_TAG_BYTES:]


def _tags_of(payload: Tensor) -> Tensor:
    return payload.as_strided((2, _TAG_BYTES), (payload.numel() - _TAG_BYTES, 1))


class Stopwatch:
    """A `with` block around copies and waits, which books them to the stage that they belong to."""

    def __init__(self, on_device: bool) -> None:
        self._stage = "device" if on_device else "copy"
        self.probe: Probe | None = None

    def __enter__(self) -> None:
        if self.probe:
            self.probe.mark("copy")

    def __exit__(self, *exception: object) -> None:
        if self.probe:
            self.probe.mark(self._stage)


def tell(channel: Channel, facts: object) -> None:
    channel.send(json.dumps(facts).encode())


def hear(channel: Channel, case: Case) -> Any:
    """The peer may first have to accept other clients, and open their pools."""
    return json.loads(channel.recv(case.timeout_s + STARTUP_S))
