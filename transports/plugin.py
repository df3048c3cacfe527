"""All that a transport in another package needs to import. See docs/plug-ins.md."""

from lanebench.errors import ConfigurationError, CorruptError, PeerLostError, UnavailableError
from lanebench.settings import COUNT, SIZE, SWITCH, TEXT, TIME, Setting, choice
from lanebench.transports.interface.channel import Channel, Listener
from lanebench.transports.interface.link import Link, LinkChannel
from lanebench.transports.interface.transport import Capabilities, Options, Report, Transport
from lanebench.transports.meeting.addresses import Address, tcp_address, unix_address
from lanebench.transports.meeting.transport import MeetingTransport
from lanebench.transports.meeting.wire import Wire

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
    "Link",
    "LinkChannel",
    "Listener",
    "MeetingTransport",
    "Options",
    "PeerLostError",
    "Report",
    "Setting",
    "Transport",
    "UnavailableError",
    "Wire",
    "choice",
    "tcp_address",
    "unix_address",
]
