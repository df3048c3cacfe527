"""The sockets in a capture's log, each named as the other end of its connection would name it."""

import os
import socket
import struct
from collections import defaultdict
from dataclasses import dataclass

from lanebench.bench.inputs.traffic.libpcap import host_name
from lanebench.tools.capture.log import Contents, Kind
from lanebench.transports.meeting.addresses import join_host_port

PAIR = "unix://socketpair"


@dataclass(frozen=True)
class End:
    """One end of a connection, in the captured program."""

    cookie: int
    local: str
    peer: str
    is_stream: bool
    #: Whether it makes the requests. This is None until its calls have been seen, if they decide.
    asks: bool | None

    @property
    def service(self) -> str:
        """The URL that the requests go to."""
        name = self.peer if self.asks else self.local
        return PAIR if name.startswith(PAIR) else name if "://" in name else "unix://unnamed"


def ends_in(log: Contents) -> tuple[list[End], dict[int, int]]:
    """The ends, and for each flow its index among them."""
    openings = log.events[log.events["kind"] > Kind.RECEIVED][["flow", "kind", "amount"]]
    opened = {cookie: (kind, amount) for cookie, kind, amount in openings.tolist()}
    found: dict[int, End] = {}
    described: dict[int, tuple[int, bytes]] = {}
    for flow, cookie, like, kind, pid, local_bytes, peer_bytes, local, peer in log.flows.tolist():
        kind, local = described[cookie] = described.get(like, (kind, local[:local_bytes]))
        how, amount = opened.get(cookie, (None, 0))
        is_stream, has_roles = kind == socket.SOCK_STREAM, kind != socket.SOCK_DGRAM
        if flow in found or (ours := _name(local, has_roles)) is None:
            continue
        theirs = _name(peer[:peer_bytes], has_roles) or ""
        if how == Kind.PAIRED:
            ours, theirs = f"{PAIR} {cookie}", f"{PAIR} {amount}"
        elif has_roles and how == Kind.CONNECTED:  # a Unix socket's client has no name
            ours = ours or f"process {amount}"
        elif has_roles and pid:
            theirs = theirs or f"process {pid}"
        asks = {Kind.CONNECTED: True, Kind.ACCEPTED: False}.get(how) if has_roles and how else None
        found[flow] = End(cookie, ours, theirs, is_stream, asks)

    # A call that names no peer, on a socket that only ever had one, was with that one.
    named = defaultdict(set)
    for end in found.values():
        if end.peer:
            named[end.cookie].add(end)
    indices: dict[End, int] = {}
    index_of = {}
    for flow, end in found.items():
        (whole,) = named[end.cookie] if len(named[end.cookie]) == 1 else (end,)
        index_of[flow] = indices.setdefault(whole, len(indices))
    return list(indices), index_of


def _name(address: bytes, with_host: bool) -> str | None:
    """None for a family that carries no messages between programs, such as netlink.

    A datagram socket often does not know its own host, so only ports can match its two ends.
    """
    (family,) = struct.unpack("=H", address[:2].ljust(2, b"\0"))
    if family == socket.AF_UNIX:
        path = b"@" + address[3:] if address[2:3] == b"\0" else address[2:].partition(b"\0")[0]
        return f"unix://{os.fsdecode(path)}".replace("\0", "@") if path else ""
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    port = int.from_bytes(address[2:4], "big")
    if not with_host:
        return f"udp://:{port}"
    host = host_name(address[4:8] if family == socket.AF_INET else address[8:24])
    return f"tcp://{join_host_port(host, port)}"
