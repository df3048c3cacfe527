"""Packet captures as traces. The files are made here, so their truth is known."""

import gzip
import io
import ipaddress
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanebench.bench.inputs.trace import trace_in
from lanebench.bench.inputs.trace_columns import Reading
from lanebench.bench.inputs.traffic.csv_text import csv_text
from lanebench.errors import UsageError

SYN, PSH, ACK = 2, 8, 16
#: By the link type's number in a file: the header before an IP packet of this Ethernet type.
LINKS = {
    0: lambda kind: struct.pack("<I", 2 if kind == 0x800 else 30),
    1: lambda kind: bytes(12) + struct.pack(">HHH", 0x8100, 7, kind),
    101: lambda kind: b"",
    113: lambda kind: bytes(14) + struct.pack(">H", kind),
    276: lambda kind: struct.pack(">H", kind) + bytes(18),
}


class Talk:
    """One connection. Its packets are a time in µs, their headers, and their payload's size."""

    def __init__(self, packets=None, port=6379, client_port=40000, version=4):
        self.packets, self.ports = [] if packets is None else packets, (client_port, port)
        hosts = ("127.0.0.2", "127.0.0.1") if version == 4 else ("::2", "::1")
        self.hosts = [ipaddress.ip_address(each).packed for each in hosts]
        self.next = [2**32 - 150, 5000]  # the client's numbers soon wrap around

    def add(self, side, protocol, header, size, at=None, offloaded=False):
        length, ends = len(header) + size, self.hosts[side] + self.hosts[not side]
        if len(ends) == 8:
            ip = struct.pack(">BxH5xB2x", 0x45, 0 if offloaded else 20 + length, protocol)
        else:
            ip = struct.pack(">B3xHBx", 0x60, 0 if offloaded else length, protocol)
        at = at or (self.packets[-1][0] + 10 if self.packets else 0)
        self.packets.append((at, ip + ends + header, size))
        return self

    def send(self, side, size, flags=PSH | ACK, unread=0, **more):
        numbers = self.next[side] % 2**32, (self.next[not side] - unread) % 2**32
        header = struct.pack(
            ">HHIIBB6x", self.ports[side], self.ports[not side], *numbers, 80, flags
        )
        self.next[side] += size + bool(flags & SYN)
        return self.add(side, 6, header, size, **more)

    def datagram(self, side, size):
        header = struct.pack(">HHH2x", self.ports[side], self.ports[not side], 8 + size)
        return self.add(side, 17, header, size)

    def open(self):
        return self.send(0, 0, SYN).send(1, 0, SYN | ACK).send(0, 0, ACK)

    def says(self, text):
        """Like ">100 <40": the client's writes, and the server's."""
        for word in text.split():
            self.send(word[0] == "<", int(word[1:]))
        return self


def frames(talk, link):
    for at, headers, size in talk.packets:
        data = LINKS[link](0x800 if headers[0] == 0x45 else 0x86DD) + headers
        yield 1_700_000_000_000_000 + at, data, len(data) + size


def pcap(talk, link=1, order="<", nanoseconds=False):
    out = struct.pack(f"{order}IHH8xII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 128, link)
    for at, data, size in frames(talk, link):
        fraction = at % 10**6 * (1000 if nanoseconds else 1)
        out += struct.pack(f"{order}4I", at // 10**6, fraction, len(data), size) + data
    return out


def pcapng(talk, link=1):
    def block(kind, body):
        length = struct.pack("<I", 12 + len(body := body + bytes(-len(body) % 4)))
        return struct.pack("<I", kind) + length + body + length

    out = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
    out += block(1, struct.pack("<H2xI", link, 128))
    for at, data, size in frames(talk, link):
        out += block(6, struct.pack("<5I", 0, at >> 32, at % 2**32, len(data), size) + data)
    return out


def read(data, **asked):
    return trace_in(Path("t"), io.BufferedReader(io.BytesIO(data)), Reading(**asked)).traffic


def shapes(found):
    return list(zip(found.size_bytes.tolist(), found.reply_bytes.tolist(), strict=True))


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("link", LINKS)
def test_every_link_and_file_format_gives_the_same_requests(link, version):
    talk = Talk(version=version).open().says(">100 <40 >200").send(1, 50, at=95)
    forms = pcap(talk, link), pcap(talk, link, ">", nanoseconds=True), pcapng(talk, link)
    for found in map(read, (*forms, gzip.compress(forms[0]))):
        assert shapes(found) == [(100, 40), (200, 50)] and not found.warnings
        assert (found.time_ns.tolist(), found.latency_ns.tolist()) == (
            [0, 20_000],
            [10_000, 45_000],
        )
        assert list(found.by_endpoint()) == [
            f"tcp://{'127.0.0.1' if version == 4 else '[::1]'}:6379"
        ]


@pytest.mark.parametrize("version", [4, 6])
def test_segments_count_once_however_they_were_divided_or_repeated(version):
    talk = Talk(version=version).open()
    talk.send(0, 1000, ACK).send(0, 200_000, offloaded=True).send(0, 7)
    talk.packets += talk.packets[-3:]
    talk.says("<40").next[1] -= 40
    found = read(pcap(talk.says("<40 >5 <6")))
    assert shapes(found) == [(201_007, 40), (5, 6)] and not len(found.parts)


def test_the_bytes_of_a_missing_packet_are_counted_and_reported():
    talk = Talk().open().send(0, 1000, ACK).says(">24 <1")
    del talk.packets[3]
    found = read(pcap(talk))
    assert shapes(found) == [(1024, 1)] and "1000 B were in packets" in found.warnings[0]


def test_a_capture_may_start_mid_connection_and_a_port_may_be_used_again():
    talk = Talk(port=50000).says("<9 >100 <40")
    talk.next = [77, 88]
    found = read(pcap(talk.open().says(">30 <20")), port=50000)
    assert shapes(found) == [(0, 9), (100, 40), (30, 20)]
    assert found.connection.tolist() == [0, 0, 1]


def test_several_services_need_a_choice():
    talk = Talk().says(">1 <2")
    Talk(talk.packets, port=53).datagram(0, 30).datagram(0, 31).datagram(1, 90).datagram(1, 91)
    with pytest.raises(
        UsageError, match=r"(?s)53 \(2 requests\), 6379 \(1 request\).*--trace-port"
    ):
        read(data := pcap(talk))
    assert shapes(read(data, port=53)) == [(30, 90), (31, 91)]
    for name in ("127.0.0.1:6379", "localhost:6379", "tcp://127.0.0.1:6379"):
        assert shapes(read(data, endpoint=name)) == [(1, 2)]
    with pytest.raises(UsageError, match="no TCP or UDP data on port 80 in its 6 packets"):
        read(data, port=80)


@pytest.mark.parametrize("form", [pcap, pcapng])
def test_a_cut_file_gives_what_it_holds_and_says_so(form):
    found = read(form(Talk().says(">10 <20 >30 <40 >50"))[:-20])
    assert shapes(found) == [(10, 20), (30, 40)]
    assert "cut short or damaged after 4 packets" in found.warnings[0]


def test_a_cut_compressed_file_gives_its_whole_blocks_and_says_so():
    found = read(gzip.compress(pcap(Talk().says(">10 <20 " * 4000)), 0)[:-20])
    assert 3000 < len(found) < 4000 and "cut short" in found.warnings[0]


@pytest.mark.parametrize(
    ("said", "rows"),
    [
        ("<5 >10 <20", [(0, 5), (10, 20)]),
        (">10 >90 <7 <20", [(100, 27)]),
        (">9000 >9000 >9000 <5 >5 <9000 <9000 <9000", [(27000, 5), (5, 27000)]),
        (">10 <1 <2 <3", [(10, 6)]),
        (">10 >20 >30", [(10, 0), (20, 0), (30, 0)]),
        (">1 >2 >3 <11 >4 <12 <13 <14", [(1, 11), (2, 12), (3, 13), (4, 14)]),
    ],
)
def test_turns(said, rows):
    assert shapes(read(pcap(Talk().open().says(said)))) == rows


def test_requests_that_cross_replies_are_pipelined():
    talk = Talk().open().says(">10 >10 <5").send(0, 10, unread=5).send(0, 10, unread=5).says("<15")
    assert shapes(read(pcap(talk))) == [(10, 0), (10, 5), (10, 0), (10, 15)]


def test_a_message_after_a_long_silence_is_a_push():
    found = read(pcap(Talk().says(">10 <20").send(1, 30, at=600_000)))
    assert shapes(found) == [(10, 20), (0, 30)] and found.latency_ns.tolist() == [10_000, -1]


def test_doubtful_turns_need_a_flag_and_the_saved_trace_can_still_be_taken_either_way():
    data = pcap(Talk().says(">100 >100 >100 <40 <40 <40"))
    saved = csv_text(read(data, turns="alternate")).replace(",wire,,", ",wire,unsure,").encode()
    for each in (data, saved):
        with pytest.raises(UsageError, match=r"(?s)pipelined requests.*--turns"):
            read(each)
        assert shapes(read(each, turns="alternate")) == [(300, 120)]
        assert shapes(found := read(each, turns="pipelined")) == [(100, 40)] * 3
        assert found.latency_ns.tolist() == [30_000] * 3


def test_a_saved_trace_reads_back_the_same():
    talk = Talk().open().says("<5 >10 >90 <7 <20 >3 <4 >8")
    text = csv_text(read(pcap(Talk(talk.packets, client_port=40001).says(">1 <2"))))
    assert "10@0.000000000 90@0.000010000,7@0.000020000 20@0.000030000" in text
    assert csv_text(read(text.encode())) == text
    with pytest.raises(UsageError, match="lacks the column seen_at"):
        read(text.replace("seen_at", "where").encode())
    with pytest.raises(UsageError, match="always in seconds and bytes"):
        read(text.encode(), time_unit_ns=1e6)
    with pytest.raises(UsageError, match=r"line 3.*do not add up"):
        read(text.replace(",100,27,", ",101,27,").encode())


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(4, 800), st.integers(0, 255)), max_size=12))
def test_a_damaged_file_is_read_or_refused(changes):
    data = bytearray(pcap(Talk(version=6).open().says(">100 <40 >9 <8").datagram(0, 5)))
    for place, value in changes:
        data[place % len(data) or 4] = value
    try:
        assert len(read(bytes(data), port=6379, turns="alternate")) <= 8
    except UsageError as error:
        assert "\n" in str(error)
