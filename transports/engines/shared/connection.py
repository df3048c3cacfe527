"""Makes a channel, with its region, of an engine in C. See engine.h and connection.h."""

import base64
import ctypes
import functools
import math
import mmap
import os
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from lanebench.transports import plugin
from lanebench.transports.engines.shared import host
from lanebench.transports.engines.shared.path import PathCheck

CAPABILITIES = plugin.Capabilities(
    crosses_hosts=True,
    kernel_copies=True,
    copies_per_message=None,
    regions=True,
    mutual_regions=True,
)
_AGAIN, _TIMEOUT = -1, -2
#: The peer's helper thread confirms delivery, so its program need not be reading.
_LONGEST_PARTING_S = 10
_LONGEST_NAME_BYTES = 65536
_LINE_BYTES = 64


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_uint64) for name in names.split()]


class _Plan(ctypes.Structure):
    _fields_ = _words("engine memory slots stride max_size socket helped attentive")


class Tally(ctypes.Structure):
    _fields_ = _words("bytes longest_message longest_fragment op")


class _Engine(ctypes.Structure):
    _fields_ = (("fd", ctypes.c_int), ("trouble", ctypes.c_char * 256))


@functools.cache
def load(folder: Path, package: str, remedy: str) -> ctypes.CDLL:
    """Compiles an engine's folder together with this one."""
    with host.starting():
        code = plugin.compile_lane(
            package,
            folder,
            Path(__file__).parent,
            packages=[package],
            flags=["-pthread"],
            remedy=remedy,
        )
    for function in (code.engine_size, code.connection_size, code.orders_size):
        function.restype = ctypes.c_size_t
    return code


def pointer(memory: memoryview) -> ctypes.c_void_p:
    return ctypes.c_void_p(plugin.address_of(memory))


def extent(memory: memoryview) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    """The two arguments that give memory to a C function."""
    return pointer(memory), ctypes.c_size_t(len(memory))


def slots_bytes(options: plugin.Options) -> int:
    return 2 * options.slots * _stride(options)


def _stride(options: plugin.Options) -> int:
    size_bytes = max(options.max_message_bytes, 1)
    unit = mmap.PAGESIZE if size_bytes >= mmap.PAGESIZE else _LINE_BYTES
    return math.ceil(size_bytes / unit) * unit


class Connection(ABC):
    """One end. A subclass makes the calls that only its engine has."""

    name: str

    def __init__(self, code: ctypes.CDLL, wire: plugin.Wire, options: plugin.Options) -> None:
        self.code, self.wire, self.options = code, wire, options
        self._engine_memory = plugin.private_memory(code.engine_size())
        self.engine = pointer(self._engine_memory)
        self.slots = plugin.private_memory(slots_bytes(options))
        self.path_check = PathCheck(self.name, wire, options.timeout_s)

    @abstractmethod
    def open_engine(self, name: "ctypes.Array[ctypes.c_char]") -> int:
        """Opens the engine, leaves its address in `name`, and returns that address's length."""

    @abstractmethod
    def connect(self, name: bytes) -> None: ...

    @abstractmethod
    def offer_region(self, region: plugin.Region) -> dict[str, Any]:
        """Returns what `use_region` needs at the other end."""

    @abstractmethod
    def use_region(self, buffer: memoryview, description: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def report(self, tally: Tally) -> plugin.Report: ...

    def connected(self) -> None:
        """Both ends have now reached each other."""

    @property
    def can_sleep(self) -> bool:
        return bool(_Engine.from_buffer(self._engine_memory).fd >= 0)

    @property
    def only_owns(self) -> bool:
        """Whether this end has a region, and makes no operations of its own."""
        return self.options.region is not None and self.options.region_buffer is None

    def require(self, result: int) -> int:
        """For a result of the engine's own functions while it is being set up."""
        if result < 0:
            raise plugin.ConfigurationError(
                f"{self.name} cannot connect on {socket.gethostname()}: {self._trouble()}.",
                "Check its variables, its devices and memlock (ulimit -l) at both ends.",
            )
        return result

    def exchange(self, frame: Mapping[str, Any]) -> dict[str, Any]:
        with suppress(plugin.PeerLostError):  # a peer that has hung up may have said why first
            self.wire.send(dict(frame), self.options.timeout_s)
        return self.wire.recv(self.options.timeout_s)

    def channel(self, peer_sleeps: bool) -> plugin.Channel:
        code, options = self.code, self.options
        plan = _Plan(
            engine=self.engine.value,
            memory=plugin.address_of(self.slots),
            slots=options.slots,
            stride=_stride(options),
            max_size=options.max_message_bytes,
            socket=self.wire.fileno(),
            helped=not options.measured,
            attentive=self.only_owns and not peer_sleeps,
        )
        struct = plugin.private_memory(code.connection_size(ctypes.byref(plan)))
        self._struct = pointer(struct)
        with ExitStack() as resources:
            resources.callback(code.engine_close, self.engine)
            resources.callback(code.connection_close, self._struct)
            _require_success(code.connection_init(self._struct, ctypes.byref(plan)))
            name = ctypes.create_string_buffer(_LONGEST_NAME_BYTES)
            length = self.require(self.open_engine(name))
            ours = {"name": base64.b64encode(name.raw[:length]).decode()}
            if region := options.region:
                ours |= region.description() | self.offer_region(region)
            theirs = self.exchange(ours)
            self.connect(base64.b64decode(theirs["name"]))
            self._greet()
            self.connected()
            orders = None
            if options.region_buffer is not None:
                self.use_region(options.region_buffer, theirs)
                # The engine can write to its tickets until it has closed.
                self._orders = plugin.private_memory(code.orders_size(self._struct))
                code.orders_init(pointer(self._orders), self._struct)
                orders = plugin.RegionChannel(
                    self._orders, self.wire, theirs, options, self._failure
                )
            _require_success(code.connection_start(self._struct))
            held = resources.pop_all()
        held.callback(self._part)
        channel = plugin.LaneChannel(struct, self.slots, options, held, self._report, self._failure)
        return plugin.with_region(channel, orders)

    def _greet(self) -> None:
        """Makes progress until each end has heard the other through the engine."""
        deadline = time.monotonic() + self.options.timeout_s
        ready = peer_ready = False
        while not (ready and peer_ready):
            result = self.code.connection_greet(self._struct)
            peer_ready = peer_ready or self.wire.try_recv() is not None
            if result != _AGAIN and not ready:
                self.require(result)
                self.wire.send({}, self.options.timeout_s)
                ready = True
            elif time.monotonic() >= deadline:
                raise plugin.UnreachableError(
                    f"{self.name} did not reach {self.wire.peer} within "
                    f"{self.options.timeout_s:g} s, although the two ends have met.",
                    "It uses ports of its own: check any firewall, and its environment variables.",
                )
            else:
                time.sleep(0.0005)

    def _part(self) -> None:
        """A benchmark has had all its answers, and its peer is no longer in a call."""
        patience_s = min(max(self.options.timeout_s, 1), _LONGEST_PARTING_S)
        patience_ns = 0 if self.options.measured else int(patience_s * 1e9)
        with self.wire.socket as sock:
            result = self.code.connection_part(self._struct, ctypes.c_uint64(patience_ns))
            with suppress(OSError):  # a forked process may still hold a copy of the socket
                sock.shutdown(socket.SHUT_RDWR)
        if result and not self.options.measured:
            cause = f"has not answered for {patience_s:g} s" if result == _TIMEOUT else "has gone"
            raise (plugin.DeadlineError if result == _TIMEOUT else plugin.PeerLostError)(
                f"the peer {cause}, and may not have received all that was sent.",
                "Look at its output.",
            )

    def _report(self) -> plugin.Report:
        tally = Tally()
        self.code.connection_hold(self._struct, True)
        try:
            self.code.connection_tally(self._struct, ctypes.byref(tally))
            return self.report(tally)
        finally:
            self.code.connection_hold(self._struct, False)

    def _trouble(self) -> str:
        trouble: bytes = _Engine.from_buffer(self._engine_memory).trouble
        return trouble.decode(errors="replace")

    def _failure(self, code: int) -> plugin.PeerLostError:
        return plugin.PeerLostError(
            f"{self.name} lost its peer: {self._trouble()}.", "Check the link and the peer."
        )


def _require_success(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))
