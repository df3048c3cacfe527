"""The RDMA lines of `lanebench doctor`."""

from collections.abc import Iterator
from pathlib import Path

from lanebench.errors import LanebenchError
from lanebench.transports.rdma import devices, discovery, health, native_path
from lanebench.units import MIB, format_size

#: A name, whether it is fine, the detail, and the command or step that mends it.
Check = tuple[str, bool, str, str]

# Both rings of a channel with 16 slots of 8 MiB.
_AMPLE_MEMLOCK_BYTES = 256 * MIB


def checks() -> list[Check]:
    try:
        found = devices.describe()
    except LanebenchError as error:
        return [_failed("pyverbs", error), _data_path()]
    lines = [("pyverbs", True, str(Path(str(discovery.load().__file__)).parent), ""), _data_path()]
    try:
        lines.append(("rdma device", True, devices.choose(found).reason, ""))
    except LanebenchError as error:
        return [*lines, _failed("rdma device", error)]
    for device in found:
        lines += _ports(device)
    return [*lines, _memlock()]


def _failed(name: str, error: LanebenchError) -> Check:
    cause, _, remedy = str(error).partition("\n")
    return name, False, cause, remedy.strip().partition("\n")[0].removeprefix("Run: ")


def _data_path() -> Check:
    try:
        native_path.library()
    except LanebenchError as error:
        return _failed("rdma C data path", error)
    return "rdma C data path", True, "compiled", ""


def _ports(device: devices.Device) -> Iterator[Check]:
    if refused := devices.refusal(device):
        yield (device.name, False, *refused)
        return
    for port in device.ports:
        name = f"{device.name} port {port.number}"
        if refused := devices.refusal(device, port):
            yield (name, False, *refused)
            continue
        link = health.link(device.name, port.number)
        details = [port.link_layer, f"MTU {port.active_mtu_bytes}"]
        if link.emulated:
            details.append("emulated in software")
        if link.rate_bits_per_s:
            details.append(f"{link.rate_bits_per_s / 1e9:.3g} Gb/s")
        if link.pcie_width:
            details.append(f"PCIe x{link.pcie_width}")
        if link.numa_node is not None:
            details.append(f"NUMA node {link.numa_node}")
        if port.link_layer == devices.INFINIBAND:
            details.append(f"LID {port.lid}")
        else:
            details += map(str, port.gids)
        yield name, True, ", ".join(details), ""
        for _, message in health.link_warnings(device.name, link):
            cause, _, remedy = message.rpartition(". ")
            yield f"{device.name} PCIe", False, f"{cause}.", remedy


def _memlock() -> Check:
    if (limit_bytes := health.memlock_limit_bytes()) is None:
        return "memlock", True, "unlimited", ""
    if limit_bytes > _AMPLE_MEMLOCK_BYTES:
        return "memlock", True, format_size(limit_bytes), ""
    return (
        "memlock",
        False,
        f"{format_size(limit_bytes)}, and rdma locks 2 × --slots × --size",
        "echo '* - memlock unlimited' | sudo tee -a /etc/security/limits.conf  # then log in again",
    )
