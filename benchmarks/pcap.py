"""The time and memory that a pcap of 10 million packets takes to read, and a file twice as long."""

import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Target
from lanebench.units import GIB

PACKETS, _CONNECTIONS, _AT_ONCE, _SIZE_BYTES = 10_000_000, 16, 100_000, 100
# fmt: off
#: A record of the file, with the headers of Ethernet, IPv4 and TCP. No payload is kept.
_PACKET = np.dtype([
    ("seconds", "<u4"), ("microseconds", "<u4"), ("lengths", "<u4", 2), ("below_tcp", "V34"),
    ("ports", ">u2", 2), ("sequence", ">u4"), ("acknowledged", ">u4"), ("rest", "V8")])
# fmt: on
#: It plans a run, which reads the file as `run` does, and prints the requests, the peak memory of
#: the driver or its reader in KiB, and whether the file was found to be cut.
_READ = """
import resource, sys
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.product import make_plan
from lanebench.bench.engine.plan.site import Site
plan = make_plan(Site(Given({"trace": sys.argv[1], "transport": "tcp"})))
requests = plan.input_of(plan.cases[0]).source.requests
users = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
peak = max(resource.getrusage(who).ru_maxrss for who in users)
print(len(requests), peak, int("cut short" in " ".join(requests.warnings)))
"""


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _write(path := Path(folder, "long.pcap"), 2 * PACKETS)
        long_s, _, long_bytes, _ = _read(path)
        with path.open("r+b") as file:
            file.truncate(24 + PACKETS * _PACKET.itemsize + 30)
        took_s, requests, peak_bytes, said_cut = _read(path)
    bench.report(f"seconds to read {PACKETS:,} packets", took_s, Target(most=30))
    bench.report("GiB to read them", peak_bytes / GIB, Target(most=1))
    bench.report("twice as many: the time / theirs", long_s / took_s, Target(most=2.4))
    bench.report("twice as many: the memory / theirs", long_bytes / peak_bytes, Target(most=2.2))
    held = said_cut * requests / (PACKETS // 2)
    bench.report(
        "requests read from a file that is said to be cut / those in it", held, Target(1, 1)
    )


def _write(path: Path, packets: int) -> None:
    """Every packet carries data, which is the most that a reader can have to keep."""
    host = bytes([127, 0, 0, 1])
    below_tcp = bytes(12) + struct.pack(">HBxH5xB2x", 0x800, 0x45, 40 + _SIZE_BYTES, 6) + host * 2
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 54, 1))
        for start in range(0, packets, _AT_ONCE):
            numbers, block = np.arange(start, start + _AT_ONCE), np.zeros(_AT_ONCE, _PACKET)
            turns, connections = np.divmod(numbers // 2, _CONNECTIONS)
            replies = numbers % 2
            block["seconds"], block["microseconds"] = np.divmod(10 * numbers, 10**6)
            block["lengths"], block["below_tcp"] = (54, 54 + _SIZE_BYTES), np.void(below_tcp)
            block["ports"][:, 0] = np.where(replies, 6379, 40000 + connections)
            block["ports"][:, 1] = np.where(replies, 40000 + connections, 6379)
            block["sequence"] = turns * _SIZE_BYTES
            block["acknowledged"] = (turns + replies) * _SIZE_BYTES
            block["rest"] = np.void(b"\x50\x18" + bytes(6))
            file.write(block.tobytes())


def _read(path: Path) -> tuple[float, int, int, int]:
    start = time.monotonic()
    requests, peak_kib, said_cut = map(
        int, subprocess.check_output([sys.executable, "-c", _READ, path]).split()
    )
    return time.monotonic() - start, requests, 1024 * peak_kib, said_cut
