"""What a transport is: its capabilities, and how its two ends find each other."""

import numbers
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from lanebench.errors import ConfigurationError
from lanebench.settings import Setting
from lanebench.transports.meeting.addresses import join_host_port
from lanebench.units import MIB, format_size

if TYPE_CHECKING:
    from lanebench.transports.interface.channel import Channel, Listener
    from lanebench.transports.interface.region import Operation, Region

WAITS = ("spin", "block", "adaptive")
#: The most that a slot can hold, and the most that a message of the library can have.
MAX_MESSAGE_BYTES = 256 * MIB + 4096
MAX_LIMIT_BYTES = 64 * 1024 * MIB
#: The slots of a channel whose messages can be longer. An array of 1 MiB fits with its header.
USUAL_SLOT_BYTES = MIB + 4096
MAX_SLOTS = 65536
DEFAULT_TIMEOUT_S = 60.0
#: Larger than an L2, so that the reader finds lines in the L3 and need not ask the writer's core;
#: small enough that RDMA's two rings fit the usual memlock limit of 8 MiB.
STREAM_RING_BYTES = 3 * MIB


@dataclass(frozen=True)
class Capabilities:
    crosses_hosts: bool = False
    #: False if both ends must live in one process.
    crosses_processes: bool = True
    #: Whether a payload written in place reaches the peer with no copy by the CPU.
    in_place: bool = False
    #: Whether the kernel or a library makes the copies, so that a slot stands for the program's
    #: own buffer.
    kernel_copies: bool = False
    copies_per_message: int | None = 2
    waits: tuple[str, ...] = WAITS
    loops: tuple[str, ...] = ("native", "python")
    #: The stages that the transport cannot show, each with the reason.
    hidden_stages: Mapping[str, str] = field(default_factory=dict)
    #: Whether the transport serialises messages, and so has a `codec` stage.
    codec: bool = False
    #: What a stage holds, where that is not the usual.
    stage_notes: Mapping[str, str] = field(default_factory=dict)
    #: Whether a peer can read and write a region of memory directly; see region.py.
    regions: bool = field(default=False, kw_only=True)
    #: Whether both ends of one channel can have a region, and each use the other's.
    mutual_regions: bool = field(default=False, kw_only=True)
    #: Whether a region, and a peer's buffer, can be a GPU's memory; see `adopt_region`.
    device_memory: bool = field(default=False, kw_only=True)
    #: False for a transport that has only regions. Its channel carries just what sets them up.
    messages: bool = field(default=True, kw_only=True)
    #: For messages above this it chooses a method by measuring, and again when the CPUs move.
    tunes_above_bytes: int | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Options:
    """How to open a channel. The connecting end learns the first two from the listening end."""

    max_message_bytes: int = MIB
    slots: int = 16
    wait: str = "adaptive"
    timeout_s: float = DEFAULT_TIMEOUT_S
    #: If set, both ends must prove that they know it.
    secret: str | None = field(default=None, repr=False)
    #: Values for the names in the transport's `settings`, as text or already parsed.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Whether `slots` is the library's default, and so nobody has budgeted for it.
    default_slots: bool = False
    #: The region that a listening end offers to its peers.
    region: "Region | None" = field(default=None, kw_only=True, repr=False)
    #: For a connecting end whose peer offers a region: where fragments go to and come from.
    #: It begins on a page.
    region_buffer: memoryview | None = field(default=None, kw_only=True, repr=False)
    #: The number of the GPU that holds that buffer, if one does. Only its address may then be used.
    region_buffer_gpu: int | None = field(default=None, kw_only=True)
    #: Whether the benchmark opened the channel. Both ends then wait in a call while a message is
    #: under way, and a thread that woke up in between would disturb what is being timed.
    measured: bool = field(default=False, kw_only=True)
    #: The library's limit on a message. One that is over `max_message_bytes`, and so fits no slot,
    #: is carried above the transport; see native/pool/carrier.h. The benchmark has no such limit,
    #: and its channels lend their slots as views.
    limit_bytes: int | None = field(default=None, kw_only=True)
    #: Whether the ends are a publisher and a subscriber.
    broadcast: bool = field(default=False, kw_only=True)

    @property
    def longest_message_bytes(self) -> int:
        """Slots of any but the usual size are themselves the limit. So a connecting end knows the
        limit even if its transport, being a plug-in, has told it only the size of the slots."""
        if self.limit_bytes and self.max_message_bytes == USUAL_SLOT_BYTES:
            return max(self.limit_bytes, USUAL_SLOT_BYTES)
        return self.max_message_bytes

    def __post_init__(self) -> None:
        if not 0 <= (self.limit_bytes or 0) <= MAX_LIMIT_BYTES:
            raise ConfigurationError(
                f"a channel cannot carry messages of {self.limit_bytes} bytes.",
                f"Give a max_message_bytes of 0 to {format_size(MAX_LIMIT_BYTES)}.",
            )
        for name in ("max_message_bytes", "slots"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        object.__setattr__(self, "timeout_s", seconds(self.timeout_s))
        size = self.max_message_bytes
        if not 0 <= size <= MAX_MESSAGE_BYTES:
            raise ConfigurationError(
                f"a channel cannot carry messages of {size!r} bytes.",
                f"The limit is {format_size(MAX_MESSAGE_BYTES)}; split larger ones.",
            )
        if not 1 <= self.slots <= MAX_SLOTS:
            raise ConfigurationError(
                f"a channel cannot have {self.slots!r} slots.", f"Use 1 to {MAX_SLOTS}."
            )
        if self.wait not in WAITS:
            raise ConfigurationError(
                f"there is no wait mode {self.wait!r}.", f"Use one of {', '.join(WAITS)}."
            )


def whole_number(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral):
        raise ConfigurationError(
            f"{name} must be a whole number, and {value!r:.40} is a {type(value).__name__}.",
            "Give an int, or a numpy integer.",
        )
    return int(value)


def seconds(timeout: Any) -> float:
    if not (hasattr(timeout, "__float__") and float(timeout) >= 0):
        raise ConfigurationError(
            f"a timeout is a number of seconds, 0 or more, and not {timeout!r:.40}.",
            "Give one, or math.inf to wait for ever.",
        )
    return float(timeout)


@dataclass(frozen=True)
class Report:
    """What one end of a channel has to say for the record, from its opening until now."""

    facts: Mapping[str, Any] = field(default_factory=dict)
    #: Pairs of code and message.
    warnings: tuple[tuple[str, str], ...] = ()
    emulated: bool = False
    link_bytes_per_s: float | None = None
    #: For a transport that chooses among several ways: the names of those that carried the bytes,
    #: such as "cma" or "tcp". If it is empty, `no_path_reason` may say why.
    path: tuple[str, ...] = field(default=(), kw_only=True)
    no_path_reason: str | None = field(default=None, kw_only=True)


class Transport(ABC):
    """One way to move messages. An address is what follows `name://` in a URL."""

    capabilities: ClassVar[Capabilities]
    #: What it reads from `Options.settings`. A Setting becomes a flag, a job key and a URL's key.
    #: A bare name is a URL's key, and gets the value of any setting that is declared elsewhere.
    settings: ClassVar[tuple[Setting[Any] | str, ...]] = ()

    def check(self, options: Options) -> None:
        """Raise if this host cannot open such a channel: UnavailableError if it lacks something."""

    def memory_bytes(self, options: Options) -> int:
        """An upper bound on the memory that one end of a channel maps."""
        return 2 * options.slots * (options.max_message_bytes + 128)

    def slots_for_stream(self, message_bytes: int) -> int:
        """How many slots a stream gets, unless the user gives --slots."""
        return min(max(STREAM_RING_BYTES // (message_bytes + 64), 2), 1024)

    def fresh_address(self, host: str = "127.0.0.1", port: int = 0) -> str:
        """An address that is free to listen on. Connect to the listener's `address`."""
        if self.capabilities.crosses_hosts:
            return join_host_port(host, port)
        return f"{os.getpid()}-{os.urandom(6).hex()}"

    def make_region(self, size_bytes: int, rights: "Operation", host: str) -> "Region":
        """Memory for its listeners to offer, if its capabilities say that it has regions.

        `host` is the address that they will listen on, which may decide the device that holds it.
        Raise InapplicableError if `rights` holds an operation that the transport lacks.
        """
        raise NotImplementedError

    def adopt_region(
        self, memory: memoryview, gpu: int | None, rights: "Operation", host: str
    ) -> "Region":
        """As `make_region`, of memory that exists, if its capabilities say `device_memory`.

        If `gpu` is a number, that GPU holds the memory, and only its address may be used.
        """
        raise NotImplementedError

    @abstractmethod
    def listen(self, address: str, options: Options) -> "Listener": ...

    @abstractmethod
    def connect(self, address: str, options: Options) -> "Channel":
        """Keep trying until the timeout, so that the two ends can start in either order."""


def setting_keys(transport: Transport) -> list[str]:
    """The keys of the settings that one end of the transport takes."""
    return [
        each if isinstance(each, str) else each.key
        for each in transport.settings
        if isinstance(each, str) or not each.overrides
    ]
