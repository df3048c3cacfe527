"""What could distort an RDMA result: the link, the bus, the fabric's counters and memlock."""

import re
import resource
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lanebench.errors import OutOfMemoryError
from lanebench.units import KIB, format_size

LAB_MARK = "lanebench.lab=1"
"""On the kernel command line of the lab's guests."""

_SYSFS = Path("/sys")
_CAP_IPC_LOCK = 14
# InfiniBand quotes these speeds before line coding; later ones, and Ethernet, after it.
_CODING = {"SDR": 8 / 10, "DDR": 8 / 10, "QDR": 8 / 10, "FDR": 64 / 66}

# Each warning's code, meaning and counters, by the names that mlx5 and rxe give them.
_CONCERNS = (
    (
        "rdma-retransmit",
        "packets were lost or reordered and sent again, which inflates the tail. "
        "Check the MTUs along the path, and PFC or ECN for this --tclass.",
        "packet_seq_err out_of_sequence duplicate_request local_ack_timeout_err "
        "implied_nak_seq_err roce_adp_retrans "
        "out_of_seq_request rcvd_seq_err completer_retry_err retry_exceeded_err",
    ),
    (
        "rdma-rnr",
        "a message arrived before a receive was posted, and its sender paused. "
        "Check that the receiver has a CPU to itself.",
        "rnr_nak_retry_err out_of_buffer rcvd_rnr_err send_rnr_err retry_rnr_exceeded_err",
    ),
    (
        "rdma-congestion",
        "the fabric was congested, and slowed or dropped traffic. "
        "Measure when it is quiet, or in another --tclass or --sl.",
        "np_cnp_sent rp_cnp_handled np_ecn_marked_roce_packets port_xmit_discards",
    ),
    (
        "rdma-link-errors",
        "the link corrupted packets or went down. Check the cable and the transceivers.",
        "symbol_error port_rcv_errors link_error_recovery link_downed rx_icrc_encapsulated",
    ),
)
# port_xmit_wait rises on any saturated link, so it is recorded without a warning.
_WATCHED = {"port_xmit_wait", *(name for *_, names in _CONCERNS for name in names.split())}


@dataclass(frozen=True)
class Link:
    """A port's physical facts. What cannot be observed is None, as is a software device's rate."""

    emulated: bool
    rate_bits_per_s: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    pcie_gt_per_s: float | None = None
    numa_node: int | None = None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(path: Path) -> float | None:
    """The number that a file starts with. sysfs writes -1, N/A or Unknown when it has none."""
    match = re.match(r"\d+(\.\d+)?", _read(path))
    return float(match[0]) if match else None


def _whole(path: Path) -> int | None:
    text = _read(path)
    return int(text) if text.isdecimal() else None


def in_lab() -> bool:
    """Whether this is one of the lab's guests, where every lane's result is emulated."""
    return LAB_MARK in _read(Path("/proc/cmdline")).split()


def link(device: str, port: int, sysfs: Path = _SYSFS) -> Link:
    folder = sysfs / "class/infiniband" / device
    # rxe and siw may have any name, but they sit on a parent interface or on no bus at all.
    virtual = (sysfs / "devices/virtual/infiniband" / device).exists()
    if virtual or (folder / "parent").exists() or device.startswith(("rxe", "siw")):
        return Link(emulated=True)
    return Link(
        emulated=False,
        rate_bits_per_s=_rate_bits_per_s(folder / f"ports/{port}"),
        pcie_width=_whole(folder / "device/current_link_width") or None,
        pcie_max_width=_whole(folder / "device/max_link_width") or None,
        pcie_gt_per_s=_number(folder / "device/current_link_speed"),
        numa_node=_whole(folder / "device/numa_node"),
    )


def _rate_bits_per_s(port: Path) -> int | None:
    match = re.fullmatch(r"([\d.]+) Gb/sec \(\d+X ?(\w*)\)", _read(port / "rate"))
    if not match:
        return None
    coding = _CODING.get(match[2] or "SDR", 1) if _read(port / "link_layer") == "InfiniBand" else 1
    return round(float(match[1]) * 1e9 * coding) or None


def link_warnings(device: str, facts: Link) -> list[tuple[str, str]]:
    """A (code, message) if the card's slot holds it back."""
    width, widest, speed = facts.pcie_width, facts.pcie_max_width, facts.pcie_gt_per_s
    remedy = "Move the card to a wider or faster slot."
    if width and speed and facts.rate_bits_per_s:
        bus_bits_per_s = width * speed * 1e9 * (8 / 10 if speed < 8 else 128 / 130)
        if bus_bits_per_s < facts.rate_bits_per_s:
            cause = (
                f"{device}'s PCIe link (x{width}, {speed:g} GT/s) carries at most "
                f"{bus_bits_per_s / 1e9:.0f} Gb/s of its {facts.rate_bits_per_s / 1e9:.0f} Gb/s."
            )
            return [("rdma-pcie", f"{cause} {remedy}")]
    if width and widest and width < widest:
        return [("rdma-pcie", f"{device} runs on {width} of its {widest} PCIe lanes. {remedy}")]
    return []


def counters(device: str, port: int, sysfs: Path = _SYSFS) -> dict[str, int]:
    """The watched counters that this port has. They count every process's traffic."""
    files = (sysfs / "class/infiniband" / device / f"ports/{port}").glob("*counters/*")
    values = {path.name: _whole(path) for path in sorted(files) if path.name in _WATCHED}
    return {name: value for name, value in values.items() if value is not None}


def rises(before: Mapping[str, int], after: Mapping[str, int]) -> dict[str, int]:
    """How far each counter rose. One that was reset meanwhile is unknown, and left out."""
    return {
        name: after[name] - start for name, start in before.items() if after.get(name, -1) >= start
    }


def counter_warnings(device: str, risen: Mapping[str, int]) -> list[tuple[str, str]]:
    """A (code, message) for each kind of rise that matters."""
    warnings = []
    for code, meaning, names in _CONCERNS:
        if seen := [f"{name} +{risen[name]}" for name in names.split() if risen.get(name)]:
            where = f"{device} of {socket.gethostname()}"
            warnings.append((code, f"On {where} ({', '.join(seen)}), {meaning}"))
    return warnings


def _status(field: str) -> str:
    match = re.search(rf"^{field}:\s*(\w+)", _read(Path("/proc/self/status")), re.MULTILINE)
    return match[1] if match else "0"


def memlock_limit_bytes() -> int | None:
    """The most that this process could lock, or None if nothing limits it."""
    # Root in a user namespace shows the capability, but the kernel does not honour it there.
    real_root = _read(Path("/proc/self/uid_map")).split() in ([], ["0", "0", "4294967295"])
    if real_root and int(_status("CapEff"), 16) >> _CAP_IPC_LOCK & 1:
        return None
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    return None if hard == resource.RLIM_INFINITY else hard


def check_memlock(needed_bytes: int) -> None:
    """Raise the soft limit to the hard one, and fail unless `needed_bytes` more can be pinned.

    Count the queue pairs and completion queues as well as the buffers.
    """
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
    limit_bytes = memlock_limit_bytes()
    total_bytes = needed_bytes + int(_status("VmPin")) * KIB
    if limit_bytes is not None and total_bytes > limit_bytes:
        raise OutOfMemoryError(
            f"rdma needs to lock {format_size(total_bytes)} ({total_bytes} bytes) on "
            f"{socket.gethostname()}, and memlock there allows {format_size(limit_bytes)}.",
            "Lower --size or --slots, or lift the limit: put `* - memlock unlimited` in "
            "/etc/security/limits.conf and log in again (systemd: LimitMEMLOCK=infinity; "
            "docker run --ulimit memlock=-1).",
        )
