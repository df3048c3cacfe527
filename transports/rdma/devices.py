"""RDMA devices as plain data, and why one cannot serve."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.transports.rdma import discovery, sysfs

MTUS_BYTES = (256, 512, 1024, 2048, 4096)
INFINIBAND, ETHERNET = "InfiniBand", "Ethernet"
IB, ROCE_V1, ROCE_V2 = "IB", "RoCE v1", "RoCE v2"

# Indexed by the values of the verbs ABI's enums.
_TRANSPORTS = {0: "IB", 1: "iWARP", 2: "usNIC", 3: "usNIC"}
_STATES = {1: "down", 2: "init", 3: "armed", 4: "active", 5: "active"}
_GID_KINDS = {0: IB, 1: ROCE_V1, 2: ROCE_V2}
_AMAZON = 0x1D0F
_UNKNOWN_LINK = sysfs.PortFacts(emulated=False)


@dataclass(frozen=True)
class Gid:
    """An entry of a port's GID table. `value` is in the form that pyverbs' `GID()` takes."""

    index: int
    value: str
    kind: str

    @property
    def address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        return sysfs.ip_address(self.value)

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
    link: sysfs.PortFacts = _UNKNOWN_LINK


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
        with discovery.OPENING, verbs.Context(name=name) as context:
            limits = context.query_device()
            ports = {n: context.query_port(n) for n in range(1, limits.phys_port_cnt + 1)}
            table = context.query_gid_table(sum(port.gid_tbl_len for port in ports.values()) or 1)
            return Device(
                name=name,
                transport=transport,
                ports=tuple(_port(context, name, n, port, table) for n, port in ports.items()),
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


def _port(context: Any, name: str, number: int, attributes: Any, table: Sequence[Any]) -> Port:
    constants = discovery.enums()
    gids = tuple(
        Gid(
            index=entry.gid_index,
            value=context.query_gid(number, entry.gid_index).gid,
            kind=_GID_KINDS[entry.gid_type],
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
        link=sysfs.link(name, number),
    )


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
    if not filled(port):
        return f"{where} has no GID.", "Give its network interface an address (ip address add)."
    return None


def filled(port: Port) -> list[Gid]:
    """An unused entry is all zeros, or on InfiniBand a subnet prefix with no GUID."""
    return [gid for gid in port.gids if not _empty(gid)]


def _empty(gid: Gid) -> bool:
    value = int(ipaddress.IPv6Address(gid.value))
    return (value % 2**64 if gid.kind == IB else value) == 0
