"""The library's route from device to device, between two processes of one host.

The pool belongs to the receiver, so what has been sent outlives its sender. The sender copies a
message's items into it, and sends the rest of the message in an envelope that says where they are.

Each envelope also names a page of the sender's. The first time that the receiver asks for tensors
on a device, it makes a pool and writes its description on that page. Until then, and whenever the
pool is full or cannot be opened, the items travel in the message. So nobody waits for the pool.

The pool is a ring. An envelope gives the position that the sender had reached before its message,
and when the receiver reads it, it is done with everything before that position.
"""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from lanebench.errors import LanebenchError
from lanebench.native._endpoint import Memory
from lanebench.transports import devices
from lanebench.transports.devices import tensors
from lanebench.transports.devices.device import Device, Tensor, device_at, device_named, over
from lanebench.transports.devices.pool import Count, Pool
from lanebench.transports.interface import arrays
from lanebench.transports.interface.endpoint import bad_header_error
from lanebench.units import MIB

#: A pool is replaced by a larger one when a message needs that.
_POOL_BYTES = (64 * MIB, 256 * MIB, 1024 * MIB)
#: The ring must hold a message, the one before it, and what is left unused where it wraps.
_MESSAGES_IN_A_POOL = 3
_ENTRY_BYTES = 1024


class _Page:
    """Two counts, and then an entry for the description of each pool. The receiver writes it."""

    BYTES = _ENTRY_BYTES * (1 + len(_POOL_BYTES))

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        #: The position up to which the ring is free, and the latest pool's number, counted from 1.
        self.freed, self.offered = Count(pool, 0), Count(pool, 1)

    def entry(self, number: int) -> Any:
        return self.pool.tensor.numpy()[number * _ENTRY_BYTES :][:_ENTRY_BYTES]


def is_pooled(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.device.type in devices.POOLED_KINDS
        and tensors.is_plain(value)
    )


class Outbox:
    def __init__(self, peer_pid: int) -> None:
        self._peer_pid, self._process = peer_pid, os.getpid()
        self._page = _Page(Pool.make(device_named("cpu"), _Page.BYTES))
        self._invitation = self._page.pool.description()
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        #: The pool's number, the position at which it came into use, and the position now.
        self._number = self._opened_at = self._position = 0

    def send(self, given: Mapping[str, Any], send: Callable[[list[Any]], None], limit: int) -> bool:
        """False if the caller must send the message in the usual way."""
        on_device = {name: value for name, value in given.items() if is_pooled(value)}
        # Positions must be sent in their order, and a second thread must not wait out of its turn.
        if not on_device or os.getpid() != self._process or not self._lock.acquire(blocking=False):
            return False
        try:
            outlines = {name: _outline(tensor) for name, tensor in on_device.items()}
            adopted = arrays.adopt_all({**given, **outlines})
            head, places = arrays.plan_of(adopted)
            if places[-1] > limit:
                return False
            items_bytes = places[-1] - places[0]
            envelope = {"page": self._invitation, "position": self._position}
            pool = self._latest_pool(device_at(next(iter(on_device.values())).device))
            if not pool or (start := self._room(len(pool.tensor), items_bytes)) is None:
                parts = arrays.parts_of(arrays.adopt_all({**adopted, **on_device}))
                send([arrays.envelope_of(envelope), *parts])
                return True
            offset = start % len(pool.tensor)
            for place in {tensor.device for tensor in on_device.values()}:
                device_at(place).wait_for_all()
            for (name, array), at in zip(adopted.items(), places, strict=False):
                target = pool.tensor[offset + at - places[0] :][: array.nbytes]
                _copy(target, on_device.get(name, array))
            pool.device.wait()
            envelope |= {"pool": self._number, "offset": offset, "bytes": items_bytes}
            send([arrays.envelope_of(envelope), head])
            self._position = start + items_bytes
            return True
        finally:
            self._lock.release()

    def _latest_pool(self, device: Device) -> Pool | None:
        if (number := self._page.offered.read()) != self._number:
            self._number, self._opened_at, self._pool = number, self._position, None
            with contextlib.suppress(LanebenchError, ValueError):
                description = json.loads(self._page.entry(number).tobytes().rstrip(b"\0"))
                self._pool = Pool.open(device, self._peer_pid, description)
        return self._pool

    def _room(self, pool_bytes: int, size_bytes: int) -> int | None:
        """The position at which that many bytes are free in one piece."""
        start = self._position
        if start % pool_bytes + size_bytes > pool_bytes:
            start += -start % pool_bytes
        oldest = max(self._page.freed.read(), self._opened_at)
        return start if start + size_bytes - oldest <= pool_bytes else None


def _outline(tensor: Tensor) -> Any:
    """An array that has the tensor's dtype and shape, and takes no memory."""
    return np.broadcast_to(np.zeros((), tensors.numpy_dtype(tensor.dtype)), tuple(tensor.shape))


def _copy(target: Tensor, source: Any) -> None:
    if isinstance(source, np.ndarray):
        target.copy_(over(bytearray(source.tobytes("A"))))
    elif len(target):
        target.view(source.dtype).view(source.shape).copy_(source)


class Inbox:
    """A channel's turn to receive guards it."""

    def __init__(self, peer_pid: int | None) -> None:
        self._peer_pid = peer_pid
        self._page: _Page | None = None
        self._invitation: object = None
        self._pools: dict[int, Pool] = {}
        self._offered = 0

    def tensors_in(self, message: Memory, device: Device) -> dict[str, Tensor]:
        envelope, start = arrays.envelope_in(view := memoryview(message))
        if (items := self._items(envelope)) is None:
            found = tensors.tensors_in(message, start, device)
            if envelope and device.place.type in devices.POOLED_KINDS:
                # Without a pool the items keep coming in the messages.
                with contextlib.suppress(LanebenchError, RuntimeError, OSError):
                    self._offer(envelope.get("page"), device, len(view))
            return found
        found, head = {}, view[start:]
        for name, dtype, shape, order, at, end in arrays.layout_of(head, len(head) + len(items)):
            flat = items[at - len(head) : end - len(head)].view(tensors.torch_dtype(name, dtype))
            axes = range(len(shape))[::-1]
            shaped = flat.view(shape[::-1]).permute(*axes) if order == "F" else flat.view(shape)
            found[name] = shaped.to(device.place, copy=True)
        device_at(items.device).wait()
        device.wait()
        return found

    def on_host(self, envelope: Mapping[str, Any], rest: memoryview) -> memoryview:
        """The whole message that was in an envelope, for a receiver that wants arrays."""
        if (items := self._items(envelope)) is None:
            return rest
        whole = device_named("cpu").empty(len(rest) + len(items))
        whole[len(rest) :].copy_(items)
        (view := whole.numpy().data)[: len(rest)] = rest
        return memoryview(view).toreadonly()

    def _items(self, envelope: Mapping[str, Any]) -> Tensor | None:
        """Frees what came before the message, and returns its items if they are in a pool."""
        numbers = [envelope.get(key, 0) for key in ("position", "pool", "offset", "bytes")]
        if not all(type(each) is int and 0 <= each < 1 << 63 for each in numbers):
            raise bad_header_error()
        position, number, offset, size_bytes = numbers
        if self._page and envelope.get("page") == self._invitation:
            self._page.freed.write(position)
        if not number:
            return None
        pool = self._pools.get(number)
        if not pool or offset % arrays.ALIGNMENT or offset + size_bytes > len(pool.tensor):
            raise bad_header_error()
        self._pools = {key: each for key, each in self._pools.items() if key >= number}
        return pool.tensor[offset : offset + size_bytes]

    def _offer(self, invitation: Any, device: Device, message_bytes: int) -> None:
        needed_bytes = _MESSAGES_IN_A_POOL * message_bytes
        number = next((n for n, size in enumerate(_POOL_BYTES, 1) if size >= needed_bytes), 0)
        if number <= self._offered:
            return
        self._offered = number  # so that what fails is not tried for every message
        if not self._page:
            page = Pool.open(device_named("cpu"), self._peer_pid, invitation)
            if len(page.tensor) != _Page.BYTES:
                return
            self._page, self._invitation = _Page(page), invitation
        pool = Pool.make(device, _POOL_BYTES[number - 1])
        text = json.dumps(pool.description()).encode()
        self._page.entry(number)[: len(text)] = memoryview(text)
        self._pools[number] = pool
        self._page.offered.write(number)
