"""Watching one port from outside, with libpcap. Only the sizes and times of packets are kept."""

import contextlib
import math
import mmap
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from lanebench.bench.inputs.traffic import libpcap
from lanebench.bench.inputs.traffic.requests import Requests
from lanebench.errors import LanebenchError, UsageError
from lanebench.units import MIB

MOST_MESSAGES = 20_000_000
#: Room for the link, IP and TCP headers of a packet.
_KEPT_BYTES = 128
_BUFFER_BYTES = 64 * MIB
#: The kernel hands packets over in batches, at the latest after twice this long.
_BATCH_MS = 50
_PERMISSION_DENIED = -8
#: On `any`, this link type says which interface a packet crossed.
_LINUX_SLL2 = 276
_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def watch(
    port: int,
    interface: str,
    duration_s: float | None,
    turns: str | None,
    ready: Callable[[], None],
) -> Requests | None:
    """Watch until the time is up or a signal comes, within `signals_held`. None without traffic."""
    declared, pcap = libpcap.load()
    with _opened(port, interface) as handle:
        packets, warnings = libpcap.Packets(handle, port), []
        ready()
        deadline = time.monotonic() + (duration_s or math.inf)
        while (left_s := deadline - time.monotonic()) > 0:
            if signal.sigtimedwait(_STOPPING, min(left_s, _BATCH_MS / 1000)):
                break
            if not _drain(packets):
                warnings.append(f"the capture ended early: {packets.error()}.")
                break
            if packets.found.message_count >= MOST_MESSAGES:
                break
        packets.found.until_ns = time.time_ns()
        time.sleep(3 * _BATCH_MS / 1000)
        _drain(packets)
        counts = declared.new("struct pcap_stat *")
        pcap.pcap_stats(handle, counts)
    if packets.found.message_count >= MOST_MESSAGES:
        warnings.append(f"the capture ended at its limit of {MOST_MESSAGES:,} messages.")
    if counts.ps_drop:
        warnings.append(
            f"the kernel dropped {counts.ps_drop:,} of {counts.ps_recv:,} packets, because this "
            "process fell behind. Give it a free CPU, or choose one --interface."
        )
    return packets.requests(turns, *warnings) if packets.found.message_count else None


def _drain(packets: libpcap.Packets) -> bool:
    """Each call gives one block of the kernel's buffer. Returns False after an error."""
    for _ in range(_BUFFER_BYTES // mmap.PAGESIZE):  # traffic that never pauses must not hold us
        if (count := packets.take()) <= 0:
            return count == 0
    return True


@contextlib.contextmanager
def _opened(port: int, interface: str) -> Iterator[Any]:
    (declared, pcap), error = libpcap.load(), libpcap.error_buffer()
    if not (handle := pcap.pcap_create(interface.encode(errors="replace"), error)):
        raise LanebenchError(f"libpcap cannot start: {libpcap.text(error)}.", "Check --interface.")
    try:
        pcap.pcap_set_snaplen(handle, _KEPT_BYTES)
        pcap.pcap_set_buffer_size(handle, _BUFFER_BYTES)
        pcap.pcap_set_timeout(handle, _BATCH_MS)
        pcap.pcap_set_tstamp_precision(handle, libpcap.NANOSECONDS)
        if (status := pcap.pcap_activate(handle)) == _PERMISSION_DENIED:
            again = shlex.join([sys.executable, "-m", "lanebench", *sys.argv[1:]])
            raise UsageError(
                "watching a port needs the privilege CAP_NET_RAW, which this process lacks.",
                f"Run: sudo {again}\n  In a container, start it with --cap-add NET_RAW. Without "
                "privilege, start the program under `lanebench capture -- COMMAND`.",
            )
        program = declared.new("struct bpf_program *")
        if status >= 0:
            pcap.pcap_set_datalink(
                handle, _LINUX_SLL2
            )  # the other interfaces refuse, and keep theirs
            status = pcap.pcap_compile(handle, program, b"port %d" % port, 1, 0xFFFFFFFF)
        if status >= 0:
            status = pcap.pcap_setfilter(handle, program) or pcap.pcap_setnonblock(handle, 1, error)
            pcap.pcap_freecode(program)
        if status < 0:
            cause = libpcap.text(pcap.pcap_geterr(handle)) or "it does not exist, or is down"
            remedy = "Give --interface a name that `ip link` lists, or any."
            raise UsageError(f"cannot watch the interface {interface}: {cause}.", remedy)
        yield handle
    finally:
        pcap.pcap_close(handle)
