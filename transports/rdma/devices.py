"""RDMA devices as plain data, and the choice of device, port, GID and MTU."""

import ipaddress
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.errors import ConfigurationError, UnavailableError
from lanebench.transports.rdma import discovery

MTUS_BYTES = (256, 512, 1024, 2048, 4096)
INFINIBAND, ETHERNET = "InfiniBand", "Ethernet"
IB, ROCE_V1, ROCE_V2 = "IB", "RoCE v1", "RoCE v2"

# Indexed by the values of the verbs ABI's enums.
_TRANSPORTS = {0: "IB", 1: "iWARP", 2: "usNIC", 3: "usNIC"}
_STATES = {1: "down", 2: "init", 3: "armed", 4: "active", 5: "active"}
_GID_KINDS = {0: IB, 1: ROCE_V1, 2: ROCE_V2}
_AMAZON = 0x1D0F

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def _address(text: str) -> Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


@dataclass(frozen=True)
class Gid:
    """An entry of a port's GID table. `value` is in the form that pyverbs' `GID()` takes."""

    index: int
    value: str
    kind: str
    netdev: str | None = None

    @property
    def address(self) -> Address:
        return _address(self.value)

    def __str__(self) -> str:
        return f"GID {self.index} ({self.kind}, {self.address})"


@dataclass(frozen=True)
class Port:
    number: int
    state: str
    link_layer: str
    active_mtu_bytes: int
    gids: tuple[Gid, ...]
    lid: int = 0
    grh_required: bool = False
    max_message_bytes: int = 0


@dataclass(frozen=True)
class Device:
    """`transport` is the verbs' own: "IB" covers RoCE. `fault` says why it could not be queried."""

    name: str
    transport: str
    ports: tuple[Port, ...]
    vendor_id: int = 0
    firmware: str = ""
    max_qp: int = 0
    max_qp_wr: int = 0
    max_cqe: int = 0
    max_mr_bytes: int = 0
    max_qp_rd_atom: int = 0
    max_qp_init_rd_atom: int = 0
    fault: str | None = None


@dataclass(frozen=True)
class Choice:
    """One end's path. The connection's MTU is the lower of the two ends' `mtu_bytes`."""

    device: Device
    port: Port
    gid: Gid
    mtu_bytes: int
    is_global: bool
    reason: str


def mtu_enum(mtu_bytes: int) -> int:
    """The `ibv_mtu` for a size."""
    return MTUS_BYTES.index(mtu_bytes) + 1


def describe() -> tuple[Device, ...]:
    """This host's devices. Raises UnavailableError only if pyverbs is unusable."""
    verbs = discovery.load("device")
    try:
        listed = verbs.get_device_list()
    except discovery.load("pyverbs_error").PyverbsError:
        return ()  # The kernel has no RDMA support.
    return tuple(sorted((_device(verbs, entry) for entry in listed), key=lambda each: each.name))


def _device(verbs: Any, entry: Any) -> Device:
    name, transport = entry.name.decode(), _TRANSPORTS.get(entry.transport_type, "unspecified")
    try:
        with verbs.Context(name=name) as context:
            limits = context.query_device()
            ports = {n: context.query_port(n) for n in range(1, limits.phys_port_cnt + 1)}
            table = context.query_gid_table(sum(port.gid_tbl_len for port in ports.values()) or 1)
            return Device(
                name=name,
                transport=transport,
                ports=tuple(_port(context, number, port, table) for number, port in ports.items()),
                vendor_id=limits.vendor_id,
                firmware=limits.fw_version,
                max_qp=limits.max_qp,
                max_qp_wr=limits.max_qp_wr,
                max_cqe=limits.max_cqe,
                max_mr_bytes=limits.max_mr_size,
                max_qp_rd_atom=limits.max_qp_rd_atom,
                max_qp_init_rd_atom=limits.max_qp_init_rd_atom,
            )
    except discovery.load("pyverbs_error").PyverbsError as error:
        return Device(name, transport, (), fault=str(error))


def _port(context: Any, number: int, attributes: Any, table: Sequence[Any]) -> Port:
    constants = discovery.enums()
    gids = tuple(
        Gid(
            index=entry.gid_index,
            value=context.query_gid(number, entry.gid_index).gid,
            kind=_GID_KINDS[entry.gid_type],
            netdev=_netdev(entry.ndev_ifindex),
        )
        for entry in table
        if entry.port_num == number
    )
    ethernet = attributes.link_layer == constants.IBV_LINK_LAYER_ETHERNET
    return Port(
        number=number,
        state=_STATES.get(attributes.state, "down"),
        link_layer=ETHERNET if ethernet else INFINIBAND,
        active_mtu_bytes=128 << attributes.active_mtu,
        gids=gids,
        lid=attributes.lid,
        grh_required=bool(attributes.flags & constants.IBV_QPF_GRH_REQUIRED),
        max_message_bytes=attributes.max_msg_sz,
    )


def _netdev(index: int) -> str | None:
    try:
        return socket.if_indextoname(index)
    except OSError:
        return None


def refusal(device: Device, port: Port | None = None) -> tuple[str, str] | None:
    """Why a device, or one of its ports, cannot carry the rdma lane: the cause and the remedy."""
    elsewhere = "Use an InfiniBand or RoCE device, or --transport tcp."
    if device.vendor_id == _AMAZON:
        return f"{device.name} is an AWS EFA, which has no RC queue pairs.", elsewhere
    if device.transport == "iWARP":
        return f"{device.name} is an iWARP device, which connects only by rdma_cm.", elsewhere
    if device.transport != "IB":
        return f"{device.name} has no RC queue pairs (transport: {device.transport}).", elsewhere
    if device.fault or not device.ports:
        return (
            f"{device.name} cannot be queried: {device.fault or 'it has no ports'}.",
            "Check access to /dev/infiniband (docker run --device=/dev/infiniband).",
        )
    if port is None:
        return None
    where = f"{device.name} port {port.number}"
    if port.state != "active":
        state = "down" if port.state == "down" else f"not active (its state is {port.state})"
        unmanaged = port.link_layer == INFINIBAND and port.state in ("init", "armed")
        return (
            f"{where} is {state}.",
            "Start a subnet manager (opensm) on the fabric."
            if unmanaged
            else "Check the cable and bring the link up; `rdma link` shows its state.",
        )
    if not _filled(port):
        return f"{where} has no GID.", "Give its network interface an address (ip address add)."
    return None


def _filled(port: Port) -> list[Gid]:
    """An unused entry is all zeros, or on InfiniBand a subnet prefix with no GUID."""
    return [gid for gid in port.gids if not _empty(gid)]


def _empty(gid: Gid) -> bool:
    value = int(ipaddress.IPv6Address(gid.value))
    return (value % 2**64 if gid.kind == IB else value) == 0


def _merit(gid: Gid, local: Address | None) -> tuple[bool, ...]:
    """Higher is better. InfiniBand's GIDs all tie, which leaves the port's own, at index 0."""
    if gid.kind == IB:
        return (False, True, True, True)
    routable = not gid.address.is_link_local
    return (gid.address == local, routable, gid.kind == ROCE_V2, gid.address.version == 4)


def choose(
    devices: Sequence[Device],
    *,
    device: str | None = None,
    port: int | None = None,
    gid_index: int | None = None,
    mtu_bytes: int | None = None,
    local_address: str | None = None,
) -> Choice:
    """The best path that the overrides allow.

    `local_address` is this host's IP address on the route to the peer, which `getsockname()` of
    a connection to it gives.
    """
    if mtu_bytes is not None and mtu_bytes not in MTUS_BYTES:
        raise ConfigurationError(
            f"{mtu_bytes} is not an RDMA MTU.", "Use --mtu 256, 512, 1024, 2048 or 4096."
        )
    ports = _usable_ports(devices, device, port)
    paths = [(each, at, gid) for each, at in ports for gid in _filled(at)]
    allowed = [path for path in paths if gid_index in (None, path[2].index)]
    if not allowed:
        table = "; ".join(f"{each.name} port {at.number} {gid}" for each, at, gid in paths)
        raise ConfigurationError(
            f"GID index {gid_index} is empty or out of range. There are: {table}.",
            "Pass one of those to --gid-index, or leave it out.",
        )
    local = _address(local_address) if local_address else None
    best, at, gid = max(allowed, key=lambda path: _merit(path[2], local))
    if mtu_bytes and mtu_bytes > at.active_mtu_bytes:
        raise ConfigurationError(
            f"--mtu {mtu_bytes} is above {best.name} port {at.number}'s active MTU of "
            f"{at.active_mtu_bytes}.",
            "Lower it, or raise the link's MTU at both ends and on the switches.",
        )
    is_global = at.link_layer == ETHERNET or at.grh_required
    if device:
        why = "as asked"
    else:
        why = (
            "the only usable port" if len(ports) == 1 else f"the best of {len(ports)} usable ports"
        )
    mtu = mtu_bytes or at.active_mtu_bytes
    reason = (
        f"{best.name} port {at.number}: {why}; "
        f"{gid}: {_gid_reason(at, gid, local, asked=gid_index is not None)}; "
        f"MTU {mtu}: {'as asked' if mtu_bytes else 'the active MTU'}"
    )
    return Choice(best, at, gid, mtu, is_global, reason)


def _gid_reason(port: Port, gid: Gid, local: Address | None, asked: bool) -> str:
    if port.link_layer == INFINIBAND:
        if port.grh_required:
            return "the port requires a global route header"
        return f"unused, as InfiniBand routes by LID ({port.lid})"
    if asked:
        return "as asked"
    if gid.address == local:
        return "its address is on the route to the peer"
    if gid.address.is_link_local:
        return "link-local, as the port has no routable address"
    return "the best routable address"


def _usable_ports(
    devices: Sequence[Device], name: str | None, number: int | None
) -> list[tuple[Device, Port]]:
    if not devices:
        raise UnavailableError(
            "this host has no RDMA device.",
            "Load the card's driver and install its provider (`ibv_devices` lists what works), "
            "or use `lanebench lab run`, which needs no card.",
        )
    named = [device for device in devices if name in (None, device.name)]
    if not named:
        raise ConfigurationError(
            f"there is no RDMA device {name!r}.",
            f"Pass --device one of: {', '.join(device.name for device in devices)}.",
        )
    usable, refusals = [], []
    for device in named:
        if refused := refusal(device):
            refusals.append(refused)
            continue
        for port in device.ports:
            if number not in (None, port.number):
                continue
            if refused := refusal(device, port):
                refusals.append(refused)
            else:
                usable.append((device, port))
    if usable:
        return usable
    if not refusals:
        there = ", ".join(
            f"{each.name} port {port.number}" for each in named for port in each.ports
        )
        raise ConfigurationError(f"there is no port {number}.", f"Pass --ib-port one of: {there}.")
    causes, remedies = (" ".join(dict.fromkeys(part)) for part in zip(*refusals, strict=True))
    raise (ConfigurationError if name or number else UnavailableError)(causes, remedies)
