"""The ring as a channel: its memory, its choice of copy, and peers that are old or die."""

import errno
import os
import random
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ALLOWED, QUICK, codes, flags, measure, saved, two_cpus
from support import lanebench as command

import lanebench
from lanebench.errors import ConfigurationError, DeadlineError, LanebenchError, PeerLostError
from lanebench.native.bindings import private_memory
from lanebench.transports.interface.transport import Options
from lanebench.transports.meeting.addresses import unix_address
from lanebench.transports.meeting.doorway import knock
from lanebench.transports.shm import ring
from lanebench.units import KIB, MIB


def name():
    return f"ring-{os.urandom(6).hex()}"


def pair(room_bytes=sys.maxsize, **given):
    options = Options(wait="block", **given)
    memory = private_memory(ring.segment_bytes(options, room_bytes))
    ends = enumerate(socket.socketpair())
    return [ring.channel(memory, bell, options, bool(end), True) for end, bell in ends]


def direction_bytes(size, slots, room_bytes=sys.maxsize):
    return ring.segment_bytes(Options(size, slots), room_bytes) / 2


def test_a_ring_is_as_large_as_its_rotation_or_its_slots_and_no_more():
    assert direction_bytes(64, 2) < 12 * KIB and direction_bytes(KIB, 2) < 12 * KIB
    for size, slots in ((4 * KIB, 2), (4 * KIB, 756), (64 * KIB, 47), (MIB, 2)):
        assert 3 * MIB < direction_bytes(size, slots) < 3.2 * MIB
    assert 16 * MIB < direction_bytes(MIB, 16) < 16.1 * MIB
    assert 0.9 * MIB < direction_bytes(4 * KIB, 2, 2 * MIB) <= MIB
    assert direction_bytes(4 * KIB, 2, 0) < 20 * KIB


@pytest.mark.parametrize("room_bytes", [0, MIB, sys.maxsize])
def test_every_slot_takes_the_largest_message_whatever_came_before(room_bytes):
    draw, largest = random.Random(1), 100_001
    sender, receiver = pair(room_bytes, max_message_bytes=largest, slots=3)
    with sender, receiver:
        for _ in range(30):
            sender.send(bytes(size := draw.randrange(largest)))
            assert len(receiver.recv()) == size
            messages = [draw.randbytes(largest) for _ in range(3)]
            for message in messages:
                sender.send(message, 0)
            with pytest.raises(DeadlineError):
                sender.send(b"", 0)
            assert [receiver.recv(0) for _ in messages] == messages


def test_an_unknown_copy_is_refused_by_name():
    with pytest.raises(ConfigurationError, match="copy: 'strem' is not known"):
        ring.COPY.value_in({"copy": "strem"})


@pytest.mark.parametrize("workload", ["pingpong", "stream"])
def test_the_loops_check_every_byte_of_pieces_and_record_the_choice(workload):
    results = measure(transport="shm", workload=workload, size="1024,1025,300001", warmup="10ms")
    facts = [result["lane"]["client"] for result in results]
    assert ["copy_in" in each for each in facts] == [False, True, True]
    assert facts[2]["copy"] == "auto" and facts[2]["copy_in"] in ("vector", "string", "stream")


#: The tuner starts with halves at this size. Every byte is checked in the warm-up.
LONG = {"transport": "shm", "size": 2 * MIB + 1, "count": 30, "duration": None, "wait": "spin"}


@two_cpus
@pytest.mark.parametrize("workload", ["pingpong", "stream"])
def test_long_messages_go_in_halves_where_both_ends_have_nothing_else_to_do(workload):
    (result,) = measure(workload=workload, **LONG)
    facts = result["lane"]["client"]
    assert bool(facts["halves_bytes"]) != bool(facts["halves_refused"])


@two_cpus
def test_and_nowhere_else():
    for unsuited in ({"wait": "block"}, {"depth": 2}, {"copy": "plain"}, {"loop": "python"}):
        (result,) = measure(**LONG | unsuited)
        assert "halves_bytes" not in result["lane"]["client"] and "halves" not in codes(result)


@two_cpus
def test_nor_in_a_sweep_where_they_would_hide_the_distance_between_cpus(tmp_path):
    given = flags(**QUICK | LONG, pairs=f"{ALLOWED[0]}:{ALLOWED[1]}", out=tmp_path)
    assert command("sweep", *given).returncode == 0
    (result,) = saved(tmp_path)["results"]
    assert all("halves_bytes" not in facts for facts in result["lane"].values())


@two_cpus
def test_where_the_kernel_refuses_halves_they_go_through_the_ring_and_the_record_says_why(
    tmp_path, monkeypatch
):
    refuse = "long process_vm_%sv(void) { errno = EPERM; return -1; }\n"
    source = "#include <errno.h>\n" + refuse % "read" + refuse % "write"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "refuse.so"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "refuse.so"))
    (result,) = measure(**LONG)
    assert "halves" not in codes(result)
    assert result["lane"]["client"]["halves_refused"] == os.strerror(errno.EPERM)


@pytest.mark.full
@pytest.mark.parametrize("workload", ["pingpong", "stream"])
def test_ten_gigabytes_in_pieces_through_many_trials_of_the_tuner(workload):
    common = {"transport": "shm", "workload": workload, "duration": None}
    (short,), (long,) = (measure(size=1_000_003, count=count, **common) for count in (100, 10**4))
    assert long["trials"][0]["ops"] == 10**4
    for end in ("client", "server"):
        assert long["peak_rss_bytes"][end] < short["peak_rss_bytes"][end] + MIB


def test_a_peer_of_the_first_release_is_told_that_the_versions_differ():
    address = name()
    with lanebench.listen(f"shm://{address}") as listener, ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(listener.accept)
        with pytest.raises(LanebenchError, match="lanebench shm 3"):
            knock(unix_address("shm", address), "lanebench shm 1", None, {}, 60).recv(60)
        with lanebench.connect(f"shm://{address}"), accepted.result():
            pass


def test_a_sender_that_dies_between_pieces_delivers_nothing_of_that_message():
    # The second half of the buffer lies beyond the end of its file, so the copy is killed there.
    source = """
import mmap, resource, sys, tempfile, lanebench
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
channel = lanebench.connect(sys.argv[1])
channel.send(b"whole" * 100_000)
file = tempfile.TemporaryFile()
file.truncate(1 << 20)
doomed = mmap.mmap(file.fileno(), 1 << 20)
file.truncate(1 << 19)
channel.send(doomed)
"""
    url = f"shm://{name()}"
    with lanebench.listen(url) as listener:
        with subprocess.Popen([sys.executable, "-c", source, url]) as sender:
            channel = listener.accept()
            assert channel.recv() == b"whole" * 100_000
        with channel, pytest.raises(PeerLostError):
            channel.recv()
    assert sender.returncode == -signal.SIGBUS
