"""What only sysfs says about a port: its link, its slot, its partitions and its IPoIB interface."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/sys")

# InfiniBand quotes these speeds before line coding; later ones, and Ethernet, after it.
_CODING = {"SDR": 8 / 10, "DDR": 8 / 10, "QDR": 8 / 10, "FDR": 64 / 66}
# Broadcom, Intel and Huawei. Linux rounds their Ethernet speed to an InfiniBand one, and in 6.1
# calls everything above 40 Gb/s 100.
_ROUNDING_VENDORS = ("0x14e4", "0x8086", "0x19e5")
_IPOIB_TYPE = "32"


@dataclass(frozen=True)
class PortFacts:
    """A port's physical facts. What cannot be observed is None, as is a software device's rate."""

    emulated: bool
    rate_bits_per_s: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    pcie_gt_per_s: float | None = None
    numa_node: int | None = None


@dataclass(frozen=True)
class Route:
    """This host's end of the IP route to the peer. IPoIB tells its port's GUID and partition."""

    address: ipaddress.IPv4Address | ipaddress.IPv6Address | None = None
    guid: int | None = None
    pkey: int | None = None


def ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def whole(path: Path) -> int | None:
    """sysfs writes -1, N/A or Unknown when it has no number."""
    text = read(path)
    return int(text) if text.isdecimal() else None


def _hex(path: Path) -> int | None:
    text = re.sub(r"^0x|[,:]", "", read(path))
    return int(text, 16) if re.fullmatch(r"[0-9a-f]+", text) else None


def folder(device: str, root: Path = ROOT) -> Path:
    return root / "class/infiniband" / device


def link(device: str, port: int, root: Path = ROOT) -> PortFacts:
    card = folder(device, root)
    # rxe and siw may have any name, but they sit on a parent interface or on no bus at all.
    virtual = (root / "devices/virtual/infiniband" / device).exists()
    if virtual or (card / "parent").exists() or device.startswith(("rxe", "siw")):
        return PortFacts(emulated=True)
    speed = re.match(r"\d+(\.\d+)?", read(card / "device/current_link_speed"))
    return PortFacts(
        emulated=False,
        rate_bits_per_s=_rate_bits_per_s(card, card / f"ports/{port}", root),
        pcie_width=whole(card / "device/current_link_width") or None,
        pcie_max_width=whole(card / "device/max_link_width") or None,
        pcie_gt_per_s=float(speed[0]) if speed else None,
        numa_node=whole(card / "device/numa_node"),
    )


def _rate_bits_per_s(card: Path, port: Path, root: Path) -> int | None:
    infiniband = read(port / "link_layer") == "InfiniBand"
    if not infiniband:
        # In a container the first entries of the table are those of another namespace.
        interface = next(filter(None, map(read, _numbered(port / "gid_attrs/ndevs"))), None)
        if interface and (megabits := whole(root / "class/net" / interface / "speed")):
            return megabits * 10**6
        if read(card / "device/vendor") in _ROUNDING_VENDORS:
            return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) Gb/sec \(\d+X ?(\w*)\)", read(port / "rate"))
    if not match:
        return None
    coding = _CODING.get(match[2] or "SDR", 1) if infiniband else 1
    return round(float(match[1]) * 1e9 * coding) or None


def _numbered(table: Path) -> list[Path]:
    return sorted(table.glob("[0-9]*"), key=lambda entry: int(entry.name))


def local_cpus(device: str, root: Path = ROOT) -> set[int]:
    """Those of the card's NUMA node. Empty if that is not known."""
    mask = _hex(folder(device, root) / "device/local_cpus") or 0
    return {cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1}


def pkeys(device: str, port: int, root: Path = ROOT) -> dict[int, int]:
    """The port's partition table, by index, with its empty entries."""
    entries = _numbered(folder(device, root) / f"ports/{port}/pkeys")
    return {int(entry.name): _hex(entry) or 0 for entry in entries}


def route(local_address: str | None, root: Path = ROOT) -> Route:
    """From this host's address on it, which `getsockname()` of a connection to the peer gives."""
    if not local_address:
        return Route()
    address = ip_address(local_address)
    for interface in root.glob("class/net/*"):
        if read(interface / "type") == _IPOIB_TYPE and address in _addresses(interface.name):
            # Its hardware address ends with the GID of its port.
            guid = (_hex(interface / "address") or 0) % 2**64
            return Route(address, guid, _hex(interface / "pkey"))
    return Route(address)


def _addresses(interface: str) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    import psutil

    return [
        ip_address(each.address)
        for label, held in psutil.net_if_addrs().items()
        for each in held
        if label.partition(":")[0] == interface and each.family != psutil.AF_LINK
    ]
