"""libpcap, which reads pcap and pcapng files and watches live traffic. It is loaded when needed."""

import contextlib
import functools
import ipaddress
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cffi
import numpy as np

from lanebench.bench.inputs.traffic.requests import MESSAGE, Endpoint, Requests, Vantage, join
from lanebench.errors import UsageError
from lanebench.native.bindings import ffi, lib
from lanebench.units import format_size

NANOSECONDS = 1
#: From pcap/pcap.h, whose binary interface has been the same since version 1.5.
_DECLARATIONS = """
typedef struct pcap pcap_t;
struct bpf_program { unsigned bf_len; void *bf_insns; };
struct pcap_stat { unsigned ps_recv, ps_drop, ps_ifdrop; };
pcap_t *pcap_open_offline_with_tstamp_precision(const char *, unsigned, char *);
pcap_t *pcap_create(const char *, char *);
int pcap_set_snaplen(pcap_t *, int);
int pcap_set_timeout(pcap_t *, int);
int pcap_set_buffer_size(pcap_t *, int);
int pcap_set_tstamp_precision(pcap_t *, int);
int pcap_activate(pcap_t *);
int pcap_setnonblock(pcap_t *, int, char *);
int pcap_compile(pcap_t *, struct bpf_program *, const char *, int, unsigned);
int pcap_setfilter(pcap_t *, struct bpf_program *);
void pcap_freecode(struct bpf_program *);
int pcap_datalink(pcap_t *);
int pcap_set_datalink(pcap_t *, int);
const char *pcap_datalink_val_to_name(int);
int pcap_dispatch(pcap_t *, int, void *, void *);
int pcap_stats(pcap_t *, struct pcap_stat *);
char *pcap_geterr(pcap_t *);
void pcap_close(pcap_t *);
"""


@functools.cache
def load() -> tuple[Any, Any]:
    """Its declarations, and the library. Debian gives it another name than the rest do."""
    declared = cffi.FFI()
    declared.cdef(_DECLARATIONS)
    for name in ("libpcap.so.1", "libpcap.so.0.8"):
        with contextlib.suppress(OSError):
            return declared, declared.dlopen(name)
    raise UsageError(
        "packets are read with libpcap, which is not installed.",
        "Run `sudo apt-get install libpcap0.8`, or install your system's libpcap package.",
    )


def error_buffer() -> Any:
    return load()[0].new("char[256]")


def text(pointer: Any) -> str:
    return str(ffi.string(pointer).decode(errors="replace")) if pointer else ""


class Packets:
    """Gathers the messages in the packets of one open handle (native/traffic/packets.h)."""

    def __init__(self, handle: Any, port: int | None) -> None:
        self._handle, self._pcap = handle, load()[1]
        if not lib.packets_know_link(link := self._pcap.pcap_datalink(handle)):
            name = text(self._pcap.pcap_datalink_val_to_name(link)) or link
            raise UsageError(
                f"packets of the link type {name} cannot be read.",
                "Capture on an Ethernet, loopback or raw IP interface, or on `any`.",
            )
        self.found = ffi.gc(ffi.new("struct packets *"), lib.packets_free)
        self.found.link, self.found.port = link, port or 0

    def take(self) -> int:
        """Read the packets that are ready. Returns how many, or a negative number for an error."""
        handler = ffi.cast("void *", ffi.addressof(lib, "packets_take"))
        count = self._pcap.pcap_dispatch(self._handle, 1 << 20, handler, self.found)
        if self.found.out_of_memory:
            raise MemoryError
        return int(count)

    def error(self) -> str:
        return text(self._pcap.pcap_geterr(self._handle))

    def requests(self, turns: str | None, *warnings: str) -> Requests:
        """There must be some messages."""
        found, indices = self.found, dict[tuple[bool, bytes, int], int]()
        endpoint_of = np.zeros(found.flow_count, np.intp)
        for number in range(found.flow_count):
            flow = found.flows[number]
            key = flow.datagrams, bytes(ffi.buffer(flow.ends[1].host)), flow.ends[1].port
            endpoint_of[number] = indices.setdefault(key, len(indices))
        endpoints = [
            Endpoint.on_network(datagrams, host_name(host), port, Vantage.WIRE)
            for datagrams, host, port in indices
        ]
        size_bytes = found.message_count * MESSAGE.itemsize
        messages = np.frombuffer(ffi.buffer(found.messages, size_bytes), MESSAGE)
        order = np.argsort(messages["time_ns"], kind="stable")
        for name in MESSAGE.names or ():  # one at a time, so that no second copy is held
            messages[name] = messages[name][order]
        del order
        joined = join(messages, endpoints, endpoint_of, turns)
        return replace(joined, warnings=[*warnings, *self._losses()])

    def _losses(self) -> Iterator[str]:
        if missed_bytes := self.found.missed_bytes:
            yield (
                f"{format_size(missed_bytes)} were in packets that are missing or out of order. "
                "Those bytes are counted, but the requests around them may have been joined."
            )
        if unreadable := self.found.unreadable:
            yield f"packets that end inside their headers are left out: {unreadable:,} in all."


def host_name(packed: bytes) -> str:
    host = ipaddress.ip_address(packed)
    return str(getattr(host, "ipv4_mapped", None) or host)
