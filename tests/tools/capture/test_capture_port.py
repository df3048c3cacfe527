"""`lanebench capture --port`, on real servers in a network namespace of their own."""

import csv
import subprocess
import sys
from collections import Counter

import pytest
from support import LANEBENCH, lanebench, require

NAMESPACE = ["unshare", "--net", "--map-root-user"]
#: It starts the capture that it is given while a connection is in use, and then makes requests.
SERVICE = """
import signal, socket, subprocess, sys, threading
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
def serve(end):
    while end.recv(300_000, socket.MSG_WAITALL):
        end.sendall(b"s3cret" * 100_000)
def ask(end):
    end.sendall(b"s3cret" * 50_000)
    assert len(end.recv(600_000, socket.MSG_WAITALL)) == 600_000
def connect():
    end = socket.create_connection(("127.0.0.1", 50000))
    threading.Thread(target=serve, args=[door.accept()[0]], daemon=True).start()
    return end
door = socket.create_server(("127.0.0.1", 50000))
ask(old := connect())
capture = subprocess.Popen(sys.argv[1:], stderr=subprocess.PIPE, text=True)
print(capture.stderr.readline(), end="")
for end in (old, connect()):
    for _ in range(3):
        ask(end)
for port in (50000, 50001):
    server, client = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    server.bind(("127.0.0.1", port))
    client.sendto(bytes(10), server.getsockname())
    server.sendto(bytes(20), server.recvfrom(99)[1])
capture.send_signal(signal.SIGINT)
print(capture.stderr.read(), end="")
sys.exit(capture.wait())
"""


@pytest.fixture(autouse=True)
def namespaces():
    require(not subprocess.run([*NAMESPACE, "true"]).returncode, "network namespaces")


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("interface", ["any", "lo"])
def test_a_running_service_is_counted_exactly(tmp_path, interface):
    capture = [*LANEBENCH, "capture", "--port", "50000", "--interface", interface]
    done = run(*NAMESPACE, sys.executable, "-c", SERVICE, *capture, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    text = (tmp_path / "trace.csv").read_text()
    names = "connection", "endpoint", "size_bytes", "reply_bytes"
    rows = Counter(tuple(map(row.get, names)) for row in csv.DictReader(text.splitlines()))
    assert rows == {
        ("1", "tcp://127.0.0.1:50000", "300000", "600000"): 3,
        ("2", "tcp://127.0.0.1:50000", "300000", "600000"): 3,
        ("3", "udp://127.0.0.1:50000", "10", "20"): 1,
    }
    assert "7 requests on 3 connections" in done.stdout and "s3cret" not in text
    assert [each.name for each in tmp_path.iterdir()] == ["trace.csv"]


@pytest.mark.parametrize(
    ("before", "flags", "status", "said"),
    [
        ("setpriv --bounding-set -net_raw", "", 2, "Run: sudo "),
        ("", "--interface absent0", 2, "cannot watch the interface absent0"),
        ("", "", 1, "no TCP or UDP data crossed port 50000"),
    ],
)
def test_a_capture_that_cannot_work_says_why(tmp_path, before, flags, status, said):
    capture = [*LANEBENCH, "capture", "--port", "50000", "--duration", "10ms", *flags.split()]
    done = run(*NAMESPACE, *before.split(), *capture, cwd=tmp_path)
    assert done.returncode == status and said in done.stderr, done.stderr
    assert not list(tmp_path.iterdir())


def test_an_earlier_trace_is_replaced_only_by_name(tmp_path):
    (tmp_path / "trace.csv").write_text("earlier")
    done = lanebench("capture", "--", "true", cwd=tmp_path)
    assert done.returncode == 2 and "exists already" in done.stderr


@pytest.mark.parametrize("count", [20_000, pytest.param(400_000, marks=pytest.mark.full)])
def test_a_backlog_is_read_whole_and_what_overflows_is_counted(tmp_path, count):
    source = f"""
import signal, socket, subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
server, client = (socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) for _ in range(2))
server.bind(("::1", 50000))
capture = subprocess.Popen(sys.argv[1:], stderr=subprocess.PIPE, text=True)
capture.stderr.readline()
capture.send_signal(signal.SIGSTOP)
for _ in range({count}):
    client.sendto(bytes(100), ("::1", 50000))
capture.send_signal(signal.SIGINT)
capture.send_signal(signal.SIGCONT)
print(capture.stderr.read())
"""
    capture = [*LANEBENCH, "capture", "--port", "50000"]
    said = run(*NAMESPACE, sys.executable, "-c", source, *capture, cwd=tmp_path).stdout
    assert "udp://[::1]:50000" in said
    overflows = count > 100_000
    assert ("the kernel dropped" in said, f"{count:,} requests" in said) == (
        overflows,
        not overflows,
    )
