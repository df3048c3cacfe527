"""Tests that need a device. test_rdma_verbs.py runs them inside the lab's guests.

On a host with a real card: pytest tests/transports/rdma_in_guest.py
"""

import contextlib
import os
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lanebench
from lanebench import errors
from lanebench.native.bindings import ffi
from lanebench.transports.conformance import Conformance, RegionConformance, regions
from lanebench.transports.interface import instruments
from lanebench.transports.interface.link import LinkChannel
from lanebench.transports.rdma import connection, diagnosis, discovery, native_path, sysfs
from lanebench.transports.rdma.protocol import CREDIT_BITS, VERBS
from lanebench.transports.rdma.queues import Queues

LOOPS = ("native", "python")

for _verb in VERBS:
    for _loop in LOOPS:
        _name = f"TestConformance_{_verb}_{_loop}"
        _members = {"transport": "rdma", "settings": {"verb": _verb, "loop": _loop}}
        globals()[_name] = type(_name, (Conformance,), _members)


class TestRegionsOnTwoQueuePairs(RegionConformance):
    transport, settings = "rdma", {"qps": 2}

    @pytest.mark.parametrize(
        ("rights", "operation", "offset"),
        [
            (regions.GET, regions.PUT, 0),
            (regions.PUT, regions.GET, 0),
            (regions.PUT, regions.ADD, 0),
            (regions.GET, regions.GET, regions.BYTES - 4),
        ],
    )
    def test_the_device_too_holds_a_peer_to_its_region(self, rights, operation, offset):
        """This end's own check is put out of the way, as a faulty peer's would be."""
        with self.region(rights) as (orders, buffer, memory):
            buffer[:] = regions.PATTERN
            region = ffi.cast("struct region *", instruments.lane_of(orders))
            region.rights, region.far_size = 7, 2 * regions.BYTES
            with pytest.raises(errors.PeerLostError, match="refused"):
                regions.carry_out(orders, regions.order(operation, (offset, 0, 8)))
            assert memory == bytes(regions.BYTES) and buffer == regions.PATTERN


@contextlib.contextmanager
def pair(listening="", connecting="", **terms):
    terms = {"max_message_bytes": 4096, "slots": 4, "wait": "block", "timeout": 30} | terms
    with (
        lanebench.listen(f"rdma://127.0.0.1:0?{listening}", **terms) as listener,
        ThreadPoolExecutor(1) as pool,
    ):
        accepted = pool.submit(listener.accept)
        url = f"rdma://{listener.address}?{connecting}"
        with lanebench.connect(url, wait="block", timeout=30) as near, accepted.result() as far:
            yield near, far


@pytest.fixture
def connections(monkeypatch):
    """Each end's Connection, by its role, for tests that post what no data path would."""
    found, start = {}, connection.Connection.start

    def remember(self, *arguments):
        found["near" if threading.current_thread() is threading.main_thread() else "far"] = self
        start(self, *arguments)

    monkeypatch.setattr(connection.Connection, "start", remember)
    return found


def post(end, qp, opcode, word=0, size=0, target=None):
    queues = end.queues
    request = queues.request(
        getattr(discovery.enums(), opcode), queues.in_address, size, queues.in_region.lkey
    )
    request.wr_id, request.imm_data = 2, socket.htonl(word)
    request.set_wr_rdma(*(target or (queues.peer.ring_key, queues.peer.ring_address)))
    queues.qps[qp].post_send(request)


def test_an_end_takes_the_settings_that_it_leaves_out():
    with pair("verb=send&tclass=32&relaxed_ordering=1", "qps=3&sl=2&mtu=1024") as (near, far):
        near.send(b"hello")
        assert far.recv() == b"hello"
        for end in (near, far):
            facts = end._report().facts
            names = ("verb", "qps", "tclass", "sl", "mtu_bytes", "data_path", "loopback")
            assert [facts[name] for name in names] == ["send", 3, 32, 2, 1024, "native", True]
            assert end._report().link_bytes_per_s is None
        assert "rdma-mtu" in dict(far._report().warnings)


def test_the_settings_reach_the_queue_pairs(connections):
    with pair("tclass=96&mtu=512&qps=2"):
        ibv = discovery.enums()
        for qp in connections["near"].queues.qps:
            attributes = qp.query(ibv.IBV_QP_AV | ibv.IBV_QP_PATH_MTU)[0]
            assert (attributes.ah_attr.traffic_class, attributes.path_mtu) == (96, ibv.IBV_MTU_512)


@pytest.mark.parametrize(
    ("query", "inline_bytes", "relaxed"),
    [("", 220, True), ("verb=send", 236, True), ("inline=0&relaxed_ordering=off", 0, False)],
)
def test_the_inline_size_and_the_ordering(query, inline_bytes, relaxed):
    with pair(query, query) as (near, far):
        near.send(b"x" * 220)
        assert far.recv() == b"x" * 220
        facts = near._report().facts
        assert facts["inline_bytes"] <= inline_bytes and facts["relaxed_ordering"] == relaxed
        assert facts["inline_bytes"] == inline_bytes or not facts["emulated"]


def test_a_card_that_takes_less_inline_or_a_shorter_queue(monkeypatch):
    create = Queues._create_qp

    def like_broadcom(self, pd, sends, receives, inline_bytes):
        too_much = inline_bytes > 96 or sends > 1500
        return create(self, pd, 10**8 if too_much else sends, receives, inline_bytes)

    monkeypatch.setattr(Queues, "_create_qp", like_broadcom)
    with pair(slots=3000, max_message_bytes=8) as (near, far):
        assert near._report().facts["inline_bytes"] <= 96
        for number in range(3000):
            near.send(b"%d" % number)
        assert [int(far.recv()) for _ in range(3000)] == list(range(3000))
    with pytest.raises(errors.ConfigurationError, match=r"It takes \?inline=96"):
        pair("inline=200").__enter__()
    with pytest.raises(errors.ConfigurationError, match="Lower slots"):
        pair("verb=read", slots=3000, max_message_bytes=8).__enter__()


def test_the_partition_is_agreed_on(monkeypatch):
    with pytest.raises(errors.ConfigurationError, match="no partition key at index 999"):
        pair("pkey_index=999").__enter__()
    monkeypatch.setattr(sysfs, "pkeys", lambda device, port: {0: 0x7FFF})
    with pytest.raises(errors.ConfigurationError, match=r"\(0x7fff\) share no partition"):
        pair().__enter__()


def test_the_empty_writes_have_a_key_that_works(connections):
    with pair("verb=send") as (near, _):
        end = connections["near"]
        target = end.queues.peer.knock_key, end.queues.peer.knock_address
        post(end, 0, "IBV_WR_RDMA_WRITE", size=8, target=target)
        assert end._empty_writes_arrive(end.queues.qps, 30, bool)
        assert near._report().facts["pkey"] != "0x0000"


def test_a_channel_reports_cpus_that_are_far_from_its_card(monkeypatch):
    monkeypatch.setattr(sysfs, "link", lambda device, port: sysfs.PortFacts(False, numa_node=1))
    monkeypatch.setattr(sysfs, "local_cpus", lambda device, root: {os.cpu_count()})
    with pair() as (near, _):
        assert "rdma-far-cpus" in dict(near._report().warnings)


def test_ends_that_ask_for_different_verbs_are_told_so():
    with pytest.raises(errors.ConfigurationError, match=r"verb=read.*send"):
        pair("verb=send", "verb=read").__enter__()


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("qp", "opcode", "word", "count"),
    [
        (0, "IBV_WR_RDMA_WRITE_WITH_IMM", 4097 << CREDIT_BITS, 1),
        (0, "IBV_WR_RDMA_WRITE_WITH_IMM", 1, 1),
        (0, "IBV_WR_RDMA_WRITE_WITH_IMM", 0, 5),
        (0, "IBV_WR_SEND", 0, 1),
        (1, "IBV_WR_SEND_WITH_IMM", 9, 1),
    ],
    ids=["too-long", "unearned-credit", "past-its-credits", "no-immediate", "unearned-credits"],
)
def test_a_peer_that_breaks_the_protocol_is_corrupt(connections, loop, qp, opcode, word, count):
    with pair(f"loop={loop}") as (_, far):
        for _ in range(count):
            post(connections["near"], qp, opcode, word)
        assert connections["near"]._empty_writes_arrive(connections["near"].queues.qps, 30, bool)
        with pytest.raises(errors.CorruptError):
            for _ in range(5):
                far.recv()


@pytest.mark.parametrize(
    ("verb", "opcode", "ring", "offset", "loop"),
    [
        ("write", "IBV_WR_RDMA_WRITE", "in", -8, "native"),
        ("write", "IBV_WR_RDMA_WRITE", "out", 0, "python"),
        ("write", "IBV_WR_RDMA_READ", "in", 0, "native"),
        ("send", "IBV_WR_RDMA_WRITE", "in", 0, "python"),
        ("read", "IBV_WR_RDMA_WRITE", "out", 0, "native"),
        ("read", "IBV_WR_RDMA_READ", "in", 0, "python"),
    ],
)
def test_the_peer_reaches_one_ring_in_one_way(connections, verb, opcode, ring, offset, loop):
    with pair(f"verb={verb}", f"loop={loop}") as (near, _):
        far = connections["far"].queues
        key, address = getattr(far, f"{ring}_region").rkey, getattr(far, f"{ring}_address")
        post(connections["near"], 0, opcode, size=8, target=(key, address + offset))
        with pytest.raises(errors.PeerLostError, match="the peer's device refused"):
            near.recv()


def test_a_round_trip_sends_no_credits_of_its_own():
    with pair("loop=python", "loop=python", slots=2) as (near, far):
        for _ in range(40):
            near.send(b"ping")
            far.send(far.recv())
            near.recv()
        # Until its first reply, the far end cannot know that it will have messages to send.
        assert (near._link._credits_posted, far._link._credits_posted) == (0, 1)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("verb", "qps", "slots"), [("write", 3, 1), ("send", 3, 50), ("read", 4, 6)]
)
def test_both_directions_stream_at_once_over_several_qps(verb, qps, slots, loop):
    messages = [random.Random(n).randbytes(n * 53 % 700) for n in range(150)]
    with (
        pair(f"verb={verb}&qps={qps}&loop={loop}", slots=slots) as ends,
        ThreadPoolExecutor(4) as pool,
    ):
        sent = [pool.submit(lambda end=end: list(map(end.send, messages))) for end in ends]
        got = [pool.submit(lambda end=end: [end.recv() for _ in messages]) for end in ends]
        assert [each.result() for each in got] == [messages, messages]
        assert [len(each.result()) for each in sent] == [150, 150]


def test_a_hidden_queue_pair_never_changes_the_data_path_silently(monkeypatch):
    assert native_path._peek(8, 8) is None
    monkeypatch.setattr(native_path, "_peek", lambda address, size: 8)
    with pytest.warns(RuntimeWarning, match="pyverbs data path"), pair() as (near, _):
        assert isinstance(near, LinkChannel)
        assert "rdma-data-path" in dict(near._report().warnings)
    with pytest.raises(errors.UnavailableError, match=r"\?loop=python"):
        pair("loop=native", "loop=native").__enter__()


def test_closing_frees_every_descriptor_and_page():
    def held():
        status = Path("/proc/self/status").read_text()
        return sorted(Path("/proc/self/fd").iterdir()), status.partition("VmPin:")[2].split()[0]

    for thread in threading.enumerate():
        if thread.name == "rdma-linger":
            thread.join()
    before = held()
    with pair("", "loop=python"):
        assert held() != before
    assert held() == before


def test_a_ring_beyond_the_device_is_refused_by_name():
    with pytest.raises(errors.ConfigurationError, match=r"allows \d+.\s+Lower slots"):
        lanebench.listen("rdma://127.0.0.1:0", max_message_bytes=8, slots=65536)


def test_doctor_is_content_and_lists_the_gids():
    checks = diagnosis.checks()
    assert all(fine for _, fine, _, _ in checks), checks
    assert any("port 1" in name and "MTU" in detail for name, _, detail, _ in checks)
