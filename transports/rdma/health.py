"""What could distort an RDMA result: the link, the bus, the fabric's counters and memlock."""

import re
import resource
import socket
from collections.abc import Mapping, Set
from pathlib import Path

from lanebench.errors import OutOfMemoryError
from lanebench.transports.rdma import sysfs
from lanebench.transports.rdma.choice import Choice
from lanebench.units import KIB, format_size

LAB_MARK = "lanebench.lab=1"
"""On the kernel command line of the lab's guests."""

_CAP_IPC_LOCK = 14

# Each warning's code, meaning and counters, by the names that mlx5, rxe, bnxt_re and irdma give
# them, in that order.
_CONCERNS = (
    (
        "rdma-retransmit",
        "packets were lost or reordered and sent again, which inflates the tail. "
        "Check the MTUs along the path, and PFC or ECN for this --tclass.",
        "packet_seq_err out_of_sequence duplicate_request local_ack_timeout_err "
        "implied_nak_seq_err roce_adp_retrans "
        "out_of_seq_request rcvd_seq_err completer_retry_err retry_exceeded_err "
        "to_retransmits seq_err_naks_rcvd max_retry_exceeded missing_resp dup_req oos_drop_count "
        "tcpRetransSegs RetransSegs",
    ),
    (
        "rdma-rnr",
        "a message arrived before a receive was posted, and its sender paused. "
        "Check that the receiver has a CPU to itself.",
        "rnr_nak_retry_err out_of_buffer rcvd_rnr_err send_rnr_err retry_rnr_exceeded_err "
        "rnr_naks_rcvd rx_out_of_buffer res_oob_drop_count",
    ),
    (
        "rdma-congestion",
        "the fabric was congested, and slowed or dropped traffic. "
        "Measure when it is quiet, or in another --tclass or --sl.",
        "np_cnp_sent rp_cnp_handled np_ecn_marked_roce_packets port_xmit_discards "
        "rx_roce_discards tx_cnp_pkts rx_cnp_pkts np_cnp_pkts rx_ecn_marked_pkts "
        "cnpSent cnpHandled RxECNMrkd ip4InDiscards ip6InDiscards",
    ),
    (
        "rdma-link-errors",
        "the link corrupted packets or went down. Check the cable and the transceivers.",
        "symbol_error port_rcv_errors link_error_recovery link_downed rx_icrc_encapsulated "
        "rx_roce_errors "
        "ip4InTruncatedPkts ip6InTruncatedPkts",
    ),
)
# port_xmit_wait rises on any saturated link, so it is recorded without a warning.
_WATCHED = {"port_xmit_wait", *(name for *_, names in _CONCERNS for name in names.split())}


def in_lab() -> bool:
    """Whether this is one of the lab's guests, where every lane's result is emulated."""
    return LAB_MARK in sysfs.read(Path("/proc/cmdline")).split()


def link_warnings(device: str, facts: sysfs.PortFacts) -> list[tuple[str, str]]:
    """A (code, message) if the card's slot holds it back."""
    width, widest, speed = facts.pcie_width, facts.pcie_max_width, facts.pcie_gt_per_s
    remedy = "Move the card to a wider or faster slot."
    if width and speed and facts.rate_bits_per_s:
        bus_bits_per_s = width * speed * 1e9 * (8 / 10 if speed < 8 else 128 / 130)
        cause = (
            f"{device}'s PCIe link (x{width}, {speed:g} GT/s) carries at most "
            f"{bus_bits_per_s / 1e9:.0f} Gb/s of its {facts.rate_bits_per_s / 1e9:.0f} Gb/s."
        )
        return [("rdma-pcie", f"{cause} {remedy}")] * (bus_bits_per_s < facts.rate_bits_per_s)
    if width and widest and width < widest:
        return [("rdma-pcie", f"{device} runs on {width} of its {widest} PCIe lanes. {remedy}")]
    return []


def choice_warnings(
    choice: Choice, cpus: Set[int], root: Path = sysfs.ROOT
) -> list[tuple[str, str]]:
    """A (code, message) for each way in which a better port, slot or CPU was to be had."""
    name, link, host = choice.device.name, choice.port.link, socket.gethostname()
    warnings = link_warnings(name, link)
    if choice.passed_over:
        device, port = choice.passed_over
        message = (
            f"On {host}, {name} port {choice.port.number} ({show_rate(link)}) was used, and "
            f"{device.name} port {port.number} ({show_rate(port.link)}) is faster. If that reaches "
            "the peer, name the peer by its address there, or use --device and --peer-device."
        )
        warnings.append(("rdma-slower-port", message))
    near = sysfs.local_cpus(name, root)
    if near and link.numa_node is not None and (far := cpus - near):
        message = (
            f"On {host}, CPU {min(far)} is not on {name}'s NUMA node, {link.numa_node}, which adds "
            f"latency and can cap the rate. Choose --cpus of that node, such as {max(near)}."
        )
        warnings.append(("rdma-far-cpus", message))
    return warnings


def show_rate(link: sysfs.PortFacts) -> str:
    if link.rate_bits_per_s:
        return f"{link.rate_bits_per_s / 1e9:.4g} Gb/s"
    return "emulated in software" if link.emulated else "rate unknown"


def counters(device: str, port: int, root: Path = sysfs.ROOT) -> dict[str, int]:
    """The watched counters that this port has. They count every process's traffic."""
    files = (sysfs.folder(device, root) / f"ports/{port}").glob("*counters/*")
    values = {path.name: sysfs.whole(path) for path in sorted(files) if path.name in _WATCHED}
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
    match = re.search(rf"^{field}:\s*(\w+)", sysfs.read(Path("/proc/self/status")), re.MULTILINE)
    return match[1] if match else "0"


def memlock_limit_bytes() -> int | None:
    """The most that this process could lock, or None if nothing limits it."""
    # Root in a user namespace shows the capability, but the kernel does not honour it there.
    real_root = sysfs.read(Path("/proc/self/uid_map")).split() in ([], ["0", "0", "4294967295"])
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
