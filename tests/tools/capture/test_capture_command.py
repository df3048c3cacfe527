"""`lanebench capture` around real programs."""

import contextlib
import csv
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from collections import Counter
from pathlib import Path

import pytest
from support import LANEBENCH, QUICK, flags, lanebench, require, saved

from benchmarks import redis
from lanebench.bench.inputs.traffic.csv_text import csv_text
from lanebench.errors import UnavailableError
from lanebench.native.capture import library
from lanebench.tools.capture import connections, summary
from lanebench.tools.capture.log import Log

PRELUDE = """
import os, signal, socket, subprocess, sys, threading, time
def take(end, size):
    while size:
        size -= len(end.recv(min(size, 50_000)) or sys.exit("cut short"))
def ask(end, size, reply):
    end.sendall(bytes(size)); take(end, reply)
def answer(end, size, reply):
    take(end, size); end.sendall(bytes(reply))
def exchange(size, reply):
    a, b = socket.socketpair()
    a.send(bytes(size)); answer(b, size, reply); take(a, reply)
"""


def python(source, *words):
    return [sys.executable, "-S", "-c", PRELUDE + textwrap.dedent(source), *map(str, words)]


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def shapes(rows):
    return [tuple(int(row[k]) for k in ("size_bytes", "reply_bytes", "connection")) for row in rows]


def attached(log):
    return os.environ | {"LD_PRELOAD": str(log.library), "LANEBENCH_CAPTURE": str(log.path)}


def logged(command, stdin=None, **limits):
    with contextlib.closing(Log(library(), **limits)) as log:
        subprocess.run(command, env=attached(log), stdin=stdin, check=True, timeout=60)
        return log.read()


def rows_in(log):
    return rows_of(csv_text(connections.requests_in(log)))


def trace(source, *words):
    """The rows, without the cost of starting the command line."""
    found = connections.requests_in(logged(python(source, *words)))
    return rows_of(csv_text(found)), found


@contextlib.contextmanager
def server(serve):
    """Gives the port of a server that is outside the capture."""

    def accept():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as end:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    serve(end)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def compiled(folder, *options):
    source, target = Path(__file__).with_name("every_call.c"), folder / "every call"
    subprocess.run(["cc", "-D_GNU_SOURCE", *options, source, "-o", target], check=True)
    return target


@pytest.mark.parametrize("options", ["-O0", "-O1 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"])
def test_every_call_is_counted_once_and_behaves_as_before(tmp_path, options):
    rows = rows_in(logged([compiled(tmp_path, *options.split())]))
    assert shapes(rows) == [(n, 100 + n, 1) for n in range(1, 9)]


@pytest.mark.parametrize("family", ["tcp", "unix"])
def test_threads_and_children_at_both_ends_give_each_request_once(tmp_path, family):
    source = """
        listener = socket.socket(socket.AF_INET if sys.argv[1] == "tcp" else socket.AF_UNIX)
        listener.bind(("127.0.0.1", 0) if sys.argv[1] == "tcp" else sys.argv[2])
        listener.listen()
        def client(number):
            end = socket.socket(listener.family)
            end.connect(listener.getsockname())
            for _ in range(5):
                end.send(bytes([number]))
                ask(end, 300_000 * number - 1, 700_000 + number)
        def serve(end):
            for _ in range(5):
                number = end.recv(1)[0]
                take(end, 300_000 * number - 1)
                time.sleep(0.002)
                end.send(b"head"); end.sendall(bytes(700_000 + number - 4))
        if not os.fork():
            client(1)
            os.kill(os.getpid(), signal.SIGKILL)
        for number in (2, 3):
            threading.Thread(target=client, args=[number]).start()
        for _ in range(3):
            threading.Thread(target=serve, args=[listener.accept()[0]]).start()
        os.wait()
    """
    rows, found = trace(source, family, tmp_path / "s")
    counted = Counter(shapes(rows))
    assert sorted(k[:2] for k in counted) == [(300_000 * n, 700_000 + n) for n in (1, 2, 3)]
    assert set(counted.values()) == {5} and [k[2] for k in counted] == [1, 2, 3]
    assert all(float(row["server_time_s"]) >= 0.002 for row in rows)
    times_s = [float(row["time_s"]) for row in rows]
    assert times_s == sorted(times_s) and times_s[0] == 0 and times_s[-1] >= 0.008
    assert len(found.by_endpoint()) == 1


def test_a_client_alone_keeps_the_greeting_and_leaves_the_server_time_empty():
    def serve(end):
        end.sendall(b"hello")
        while end.recv(30, socket.MSG_WAITALL):
            end.sendall(bytes(70))

    source = """
        for _ in range(2):  # with the same descriptor, closed out of the library's sight
            end = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
            take(end, 5); ask(end, 30, 70)
            with end.dup() as copy:
                ask(copy, 30, 70)
            os.closerange(end.detach(), 99)
    """
    with server(serve) as port:
        rows, _ = trace(source, port)
    assert shapes(rows) == [(*it, n) for n in (1, 2) for it in [(0, 5), (30, 70), (30, 70)]]
    assert {row["server_time_s"] for row in rows} == {""}
    assert all(float(row["latency_s"]) > 0 for row in rows if int(row["size_bytes"]))
    assert {(it["endpoint"], it["seen_at"]) for it in rows} == {
        (f"tcp://127.0.0.1:{port}", "client")
    }


def test_requests_that_leave_while_replies_wait_are_pipelined():
    def serve(end):
        while end.recv(100, socket.MSG_WAITALL):
            end.sendall(bytes(40))

    source = """
        end = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        for n in range(1, 11):
            end.send(bytes(100))
            while len(end.recv(400, socket.MSG_PEEK)) < 40 * n: time.sleep(0.001)
        take(end, 400)
    """
    with server(serve) as port:
        rows, found = trace(source, port)
    assert [row["size_bytes"] for row in rows] == ["100"] * 10
    assert found.reply_bytes.sum() == 400 and not found.doubt()


def test_a_server_that_reads_equal_requests_before_it_replies_leaves_the_turn_unsure():
    source = """
        end = socket.socket(fileno=0)
        for _ in range(3): end.recv(100)
        for _ in range(3): end.send(bytes(40))
    """
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.send(bytes(300))
        log = logged(python(source), stdin=theirs)
    said = "\n".join(summary.lines(connections.requests_in(log), Path("t.csv")))
    assert "pipelined requests" in said and "t.csv --turns pipelined" in said
    assert (
        shapes(rows_of(csv_text(connections.requests_in(log, "pipelined")))) == [(100, 40, 1)] * 3
    )


def test_a_reply_keeps_its_chunks_and_their_times():
    rows, _ = trace("""
        a, b = socket.socketpair()
        a.send(bytes(9)); take(b, 9)
        for size in (50, 60, 70):
            time.sleep(0.005); b.send(bytes(size))
        take(a, 180)
    """)
    sizes, times = zip(*(each.split("@") for each in rows[0]["chunks"].split()), strict=True)
    assert shapes(rows) == [(9, 180, 1)] and sizes == ("50", "60", "70")
    assert all(float(time) >= 0.005 * n for n, time in enumerate(times, 1))


def test_messages_with_no_reply_stay_apart_and_wake_ups_are_left_out():
    rows, _ = trace("""
        (a, b), (waker, _) = socket.socketpair(), socket.socketpair()
        waker.send(b"!")
        a.send(bytes(10)); a.send(bytes(4), socket.MSG_MORE); a.send(bytes(16)); a.send(bytes(30))
        take(b, 60)
    """)
    assert shapes(rows) == [(10, 0, 1), (20, 0, 1), (30, 0, 1)]


def test_a_long_silence_ends_a_request():
    source = """
        end = socket.socket(fileno=0)
        end.send(bytes(9)); time.sleep(0.55); ask(end, 8, 2)
    """
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.send(b"ok")
        assert shapes(rows_in(logged(python(source), stdin=theirs))) == [(9, 0, 1), (8, 2, 1)]


def test_the_peers_of_one_udp_socket_are_told_apart():
    rows, _ = trace("""
        server, a, b = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(3))
        for each in (server, a, b):
            each.bind(("127.0.0.1", 0))
        b.connect(server.getsockname())
        for _ in range(2):
            a.sendto(bytes(10), server.getsockname()); b.send(bytes(20))
            for data, peer in [server.recvfrom(99), server.recvfrom(99)]:
                server.sendto(data * 2, peer)
            a.recv(99); b.recvfrom(99)
    """)
    assert shapes(rows) == [(10, 20, 1), (20, 40, 2)] * 2


@pytest.mark.parametrize("limit", [{"most_events": 20}, {"most_flows": 6}])
def test_a_full_log_keeps_the_start_and_says_so(limit):
    log = logged(python("for n in range(2, 50): exchange(n, 7)"), **limit)
    assert shapes(rows_in(log)) == [(2, 7, 1), (3, 7, 2), (4, 7, 3)]
    assert "holds only the start" in " ".join(summary.warnings_of(log))


def test_more_calls_than_the_log_holds_are_kept_or_counted(tmp_path):
    source = """
        a, b = socket.socketpair()
        for n in range(20_000):
            a.send(b"ab"); b.recv(2); b.send(b"c"); a.recv(1)
            if n % 5000 == 4999 and sys.argv[1:]: print(flush=True); input()
    """
    assert logged(python(source)).lost == 2 + 80_000 - 65_536
    with contextlib.closing(Log(library())) as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(python(source, "waits"), env=attached(log), **pipes) as job:
            while job.stdout.readline():
                log.drain()
                job.stdin.write(b"\n")
        contents = log.read()
    assert not contents.lost and len(connections.requests_in(contents)) == 20_000


def test_streams_and_status_pass_through_and_the_printed_command_replays(tmp_path):
    source = """
        print(input(), sys.argv[1:]); print("warned", file=sys.stderr)
        a, b = socket.socketpair()
        for _ in range(20):
            a.send(b"s3cret" * 10); answer(b, 60, 2000); take(a, 2000)
        sys.exit(7)
    """
    name, child = "new/my trace.csv", shlex.join(python(source, "--help"))
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "a cache")}
    words = ["--output", name, "--", "sh", "-c", f"{child}; exit $?"]
    done = lanebench("capture", *words, input="hi\n", cwd=tmp_path, env=env)
    assert (done.returncode, done.stdout) == (7, "hi ['--help']\n")
    assert done.stderr.startswith(f"warned\n{name}: 20 requests on 1 connection")
    text = (tmp_path / name).read_text()
    assert text.startswith("time_s,size_bytes,reply_bytes,server_time_s,connection,")
    assert "s3cret" not in text + done.stderr and "warning" not in done.stderr

    _, *replay = shlex.split(done.stderr.splitlines()[-1])
    done = lanebench(*replay, *flags(**QUICK, transport="uds", out="out"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    read = saved(tmp_path / "out")["results"][0]["trace_file"]
    assert (read["messages"], read["bytes"]) == (20, 1200)


def test_a_signal_reaches_the_program_and_its_death_is_passed_on(tmp_path):
    source = """
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"usr1\\n"))
        exchange(5, 6); print("ready", flush=True)
        for _ in range(600): time.sleep(0.1)
    """
    command = [*LANEBENCH, "capture", "--output", tmp_path / "t.csv", "--", *python(source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "ready\n"
        job.send_signal(signal.SIGUSR1)
        assert job.stdout.readline() == "usr1\n"
        job.terminate()
        assert job.wait(60) == -signal.SIGTERM
    assert shapes(rows_of((tmp_path / "t.csv").read_text())) == [(5, 6, 1)]


def test_ctrl_c_at_a_terminal_arrives_once(tmp_path):
    source = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        exchange(5, 6); print("ready", sys.stdin.isatty(), flush=True)
        assert signal.sigtimedwait([signal.SIGINT], 60)
        sys.exit(9 if signal.sigtimedwait([signal.SIGINT], 0.2) else 0)
    """
    command = [*LANEBENCH, "capture", "--output", tmp_path / "t.csv", "--", *python(source)]
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        ["setsid", "-c", *command], stdin=terminal, stdout=subprocess.PIPE
    ) as job:
        assert job.stdout.readline() == b"ready True\n"
        os.write(keyboard, b"\x03")
        assert job.wait(60) == 0
    os.close(keyboard), os.close(terminal)
    assert (tmp_path / "t.csv").exists()


def test_a_program_that_cannot_be_seen_into_gets_a_message_and_no_trace(tmp_path):
    static, output = compiled(tmp_path, "-static"), tmp_path / "t.csv"
    done = lanebench("capture", "--output", output, "--", static)
    assert (done.returncode, done.stdout) == (2, "") and "statically linked" in done.stderr
    assert "--port" in done.stderr
    assert not output.exists()
    output.write_text("earlier")
    done = lanebench("capture", "--output", output, "--", "env", static)
    assert (done.returncode, done.stdout) == (1, "done\n")
    assert "no socket traffic" in done.stderr and "static" in done.stderr
    assert output.read_text() == "earlier"


def test_a_process_that_is_left_running_is_noticed():
    with contextlib.closing(Log(library())) as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["sh", "-c", "echo; read _"], env=attached(log), **pipes) as job:
            job.stdout.readline()
            assert "foreground" in str(summary.why_empty(log.read(), "sh", Path("t.csv")))
        assert not log.read().in_use


@pytest.mark.parametrize(
    ("output", "program", "cause"),
    [
        ("t.csv", "./absent", "not found"),
        (".", "touch", "directory"),
        ("/proc/t", "touch", "write"),
    ],
)
def test_bad_usage_starts_nothing(tmp_path, output, program, cause):
    done = lanebench("capture", "--output", output, "--", program, "ran", cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.full
def test_counts_and_bytes_match_those_of_redis(tmp_path):
    with contextlib.ExitStack() as held:
        try:
            server = held.enter_context(redis.serving(min(os.sched_getaffinity(0))))
        except UnavailableError as error:
            require(False, str(error))
        ours, theirs = redis.totals(server, tmp_path / "t.csv", 2000)
    assert ours == theirs and ours[0] == 2000
