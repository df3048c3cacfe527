"""Reads a trace from a pcap or pcapng file."""

import contextlib
import io
import os
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lanebench.bench.inputs.files import problem
from lanebench.bench.inputs.table import plural
from lanebench.bench.inputs.trace import Trace
from lanebench.bench.inputs.trace_columns import Reading
from lanebench.bench.inputs.trace_names import NONE, SERVER
from lanebench.errors import UsageError

#: The first word of pcap in microseconds, in nanoseconds and as Kuznetzov's; and of pcapng.
_MAGIC = (0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34, 0x0A0D0D0A)


def recognises(head: bytes) -> bool:
    return bool({int.from_bytes(head[:4], "big"), int.from_bytes(head[:4], "little")} & {*_MAGIC})


def read(path: Path, stream: io.BufferedReader, asked: Reading) -> Trace:
    from lanebench.bench.inputs.traffic import libpcap
    from lanebench.bench.inputs.traffic.requests import UNSEEN, named_few
    from lanebench.bench.inputs.traffic.traces import trace_of

    unserved = {role: name.lower() for role, name in asked.columns.items()} == {SERVER: NONE}
    has_units = asked.time_unit_ns or asked.bytes_per_unit or asked.block_tokens
    if (asked.columns and not unserved) or has_units:
        cause = "it is a packet capture, which has no columns, units or tokens."
        raise problem(path, None, cause, "Leave those flags out, and use --workload replay.")
    pcap, error = libpcap.load()[1], libpcap.error_buffer()
    with _piped(stream) as (name, faults):
        handle = pcap.pcap_open_offline_with_tstamp_precision(name, libpcap.NANOSECONDS, error)
        if not handle:
            cause = f"libpcap cannot read it ({libpcap.text(error)})."
            raise problem(path, None, cause, "Copy or capture it again.")
        try:
            packets = libpcap.Packets(handle, asked.port)
            while (count := packets.take()) > 0:
                pass
            faults += [packets.error()] * (count < 0)
        finally:
            pcap.pcap_close(handle)
    seen = plural(packets.found.seen, "packet")
    cut = [f"the file is cut short or damaged after {seen} ({it})." for it in faults[-1:]]
    if not packets.found.message_count:
        where = f" on port {asked.port}" * bool(asked.port)
        cause = " Also, ".join([f"there is no TCP or UDP data{where} in its {seen}.", *cut])
        raise problem(
            path, None, cause, "Check --trace-port, and capture 128 bytes of each or more."
        )
    requests, ports = packets.requests(asked.turns, *cut), Counter[str]()
    for url, rows in requests.by_endpoint().items():
        ports[url.rpartition(":")[2]] += rows
    if len(ports) > 1 and not (asked.port or asked.endpoint):
        known = named_few(
            [f"{port} ({plural(rows, 'request')})" for port, rows in ports.most_common()]
        )
        raise problem(
            path,
            None,
            f"it has several services, on ports {known}.",
            "Choose one with --trace-port.",
        )
    del packets
    if unserved:
        requests.server_ns[:] = UNSEEN
    said = f"{path}: read {seen}, which make {plural(len(requests), 'request')} and pushes"
    return trace_of(requests, said.removesuffix(" and pushes" * bool(requests.size_bytes.all())))


@contextlib.contextmanager
def _piped(stream: io.BufferedReader) -> Iterator[tuple[bytes, list[str]]]:
    """Gives the stream a name that libpcap can open, and a list for any failure to read it."""
    (reading, writing), faults = os.pipe(), list[str]()

    def copy() -> None:
        with contextlib.suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            try:
                while block := stream.read1():
                    pipe.write(block)
            except UsageError:
                faults.append("it cannot be decompressed any further")

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    try:
        yield b"/proc/self/fd/%d" % reading, faults
    finally:
        os.close(reading)
    thread.join()
