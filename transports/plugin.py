"""All that a transport in another package needs to import. See docs/plug-ins.md."""

from lanebench.errors import (
    ConfigurationError,
    CorruptError,
    DeadlineError,
    InapplicableError,
    OutOfMemoryError,
    PeerLostError,
    UnavailableError,
    UnreachableError,
)
from lanebench.native.bindings import address_of, private_memory
from lanebench.native.on_demand import compile_lane
from lanebench.settings import COUNT, SIZE, SWITCH, TEXT, TIME, Setting, choice
from lanebench.transports.interface.channel import Channel, Listener
from lanebench.transports.interface.lane_channel import LaneChannel
from lanebench.transports.interface.link import Link, LinkChannel
from lanebench.transports.interface.region import (
    Operation,
    Region,
    RegionChannel,
    RegionLink,
    with_region,
)
from lanebench.transports.interface.transport import Capabilities, Options, Report, Transport
from lanebench.transports.meeting.addresses import (
    Address,
    local_host,
    remote_host,
    tcp_address,
    unix_address,
)
from lanebench.transports.meeting.transport import MeetingTransport
from lanebench.transports.meeting.wire import Wire
from lanebench.transports.sockets.transport import wire_channel

__all__ = [
    "COUNT",
    "SIZE",
    "SWITCH",
    "TEXT",
    "TIME",
    "Address",
    "Capabilities",
    "Channel",
    "ConfigurationError",
    "CorruptError",
    "DeadlineError",
    "InapplicableError",
    "LaneChannel",
    "Link",
    "LinkChannel",
    "Listener",
    "MeetingTransport",
    "Operation",
    "Options",
    "OutOfMemoryError",
    "PeerLostError",
    "Region",
    "RegionChannel",
    "RegionLink",
    "Report",
    "Setting",
    "Transport",
    "UnavailableError",
    "UnreachableError",
    "Wire",
    "address_of",
    "choice",
    "compile_lane",
    "local_host",
    "private_memory",
    "remote_host",
    "tcp_address",
    "unix_address",
    "wire_channel",
    "with_region",
]
