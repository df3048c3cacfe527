"""All that a transport in another package needs to import. See docs/plug-ins.md."""

from lanebench.errors import ConfigurationError, CorruptError, PeerLostError, UnavailableError
from lanebench.transports.addresses import Address, tcp_address, unix_address
from lanebench.transports.base import Capabilities, Options, Report, Transport
from lanebench.transports.channel import Channel, Listener
from lanebench.transports.link import Link, LinkChannel
from lanebench.transports.meeting import MeetingTransport
from lanebench.transports.wire import Wire

__all__ = [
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
    "Transport",
    "UnavailableError",
    "Wire",
    "tcp_address",
    "unix_address",
]
