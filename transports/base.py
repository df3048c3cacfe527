"""What a transport is: its capabilities, and how its two ends find each other."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from lanebench.errors import ConfigurationError
from lanebench.transports.addresses import join_host_port
from lanebench.units import MIB, format_size

if TYPE_CHECKING:
    from lanebench.transports.channel import Channel, Listener

WAITS = ("spin", "block", "adaptive")
MAX_MESSAGE_BYTES = 256 * MIB + 4096
MAX_SLOTS = 65536
DEFAULT_TIMEOUT_S = 60.0


@dataclass(frozen=True)
class Capabilities:
    crosses_hosts: bool = False
    #: False if both ends must live in one process.
    crosses_processes: bool = True
    #: Whether a payload written in place reaches the peer with no copy by the CPU.
    in_place: bool = False
    #: Whether the kernel makes the copies, so that a slot is already the program's own buffer.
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

    def __post_init__(self) -> None:
        size = self.max_message_bytes
        if not isinstance(size, int) or not 0 <= size <= MAX_MESSAGE_BYTES:
            raise ConfigurationError(
                f"a channel cannot carry messages of {size!r} bytes.",
                f"The limit is {format_size(MAX_MESSAGE_BYTES)}; split larger ones.",
            )
        if not isinstance(self.slots, int) or not 1 <= self.slots <= MAX_SLOTS:
            raise ConfigurationError(
                f"a channel cannot have {self.slots!r} slots.", f"Use 1 to {MAX_SLOTS}."
            )
        if self.wait not in WAITS:
            raise ConfigurationError(
                f"there is no wait mode {self.wait!r}.", f"Use one of {', '.join(WAITS)}."
            )
        if not 0 <= self.timeout_s <= math.inf:
            raise ConfigurationError(f"{self.timeout_s!r} is no timeout.", "Give 0 s or more.")


@dataclass(frozen=True)
class Report:
    """What one end of a channel has to say for the record, from its opening until now."""

    facts: Mapping[str, Any] = field(default_factory=dict)
    #: Pairs of code and message.
    warnings: tuple[tuple[str, str], ...] = ()
    emulated: bool = False
    link_bytes_per_s: float | None = None


class Transport(ABC):
    """One way to move messages. An address is what follows `name://` in a URL."""

    capabilities: ClassVar[Capabilities]
    #: The names of its own that it reads from `Options.settings`.
    settings: ClassVar[tuple[str, ...]] = ()

    def check(self, options: Options) -> None:
        """Raise if this host cannot open such a channel: UnavailableError if it lacks something."""

    def memory_bytes(self, options: Options) -> int:
        """An upper bound on the memory that one end of a channel maps."""
        return 2 * options.slots * (options.max_message_bytes + 128)

    def fresh_address(self, host: str = "127.0.0.1", port: int = 0) -> str:
        """An address that is free to listen on. Connect to the listener's `address`."""
        if self.capabilities.crosses_hosts:
            return join_host_port(host, port)
        return f"{os.getpid()}-{os.urandom(6).hex()}"

    @abstractmethod
    def listen(self, address: str, options: Options) -> "Listener": ...

    @abstractmethod
    def connect(self, address: str, options: Options) -> "Channel":
        """Keep trying until the timeout, so that the two ends can start in either order."""
