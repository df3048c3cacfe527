"""Four real servers, each on a loopback port and a Unix socket, and one client for them all."""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks._programs import find, free_port, pinned
from benchmarks.harness import Bench
from lanebench.bench.host.python import module_command
from lanebench.errors import LanebenchError, UnavailableError

_LIMIT_S = 120
#: PostgreSQL refuses to run as root.
_AS_USER: dict[str, Any] = {} if os.geteuid() else {"user": 65534, "group": 65534}
_NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{ access_log off; keepalive_requests 1000000000; client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; listen unix:{path}; root .; }} }}
"""


class Setup(NamedTuple):
    command: list[object]
    #: The requests that a connection makes in turn. It repeats the last.
    requests: list[bytes]
    #: The command of another server for the Unix socket, if one cannot listen on both.
    second: list[object] | None = None


class Counts(NamedTuple):
    requests: int
    sent_bytes: int
    received_bytes: int
    p50_ns: int


def _redis(port: int, path: Path) -> Setup:
    program = find("redis-server", "Run: sudo apt-get install redis-server")
    command = [program, "--bind", "127.0.0.1", "--port", port, "--unixsocket", path, "--save", ""]
    return Setup(command, [b"*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$64\r\n%s\r\n" % bytes(64)])


def _memcached(port: int, path: Path) -> Setup:
    program = find("memcached", "Run: sudo apt-get install memcached"), "-t", 1
    requests = [b"set key 0 0 512\r\n%s\r\n" % bytes(512), b"get key\r\n"]
    return Setup([*program, "-l", "127.0.0.1", "-p", port], requests, [*program, "-s", path])


def _nginx(port: int, path: Path) -> Setup:
    program = find("nginx", "Run: sudo apt-get install nginx-light, and put /usr/sbin on PATH")
    path.with_name("nginx.conf").write_text(_NGINX.format(port=port, path=path))
    path.with_name("page").write_bytes(bytes(4096))
    command = [program, "-e", "stderr", "-p", path.parent, "-c", "nginx.conf"]
    return Setup([*command], [b"GET /page HTTP/1.1\r\nHost: localhost\r\n\r\n"])


def _postgresql(port: int, path: Path) -> Setup:
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    program = (
        installed[-1] if installed else find("postgres", "Run: sudo apt-get install postgresql")
    )
    initdb = [Path(program).resolve().with_name("initdb"), "-NA", "trust", "-U", "me", "data"]
    subprocess.run(
        list(map(str, initdb)), cwd=path.parent, stdout=subprocess.DEVNULL, check=True, **_AS_USER
    )
    path.symlink_to(f".s.PGSQL.{port}")
    hello, query = (
        b"\0\3\0\0user\0me\0database\0postgres\0\0",
        b"select relname from pg_class where oid = 1259\0",
    )
    requests = [
        struct.pack(">I", 4 + len(hello)) + hello,
        b"Q" + struct.pack(">I", 4 + len(query)) + query,
    ]
    return Setup(
        [program, "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", path.parent], requests
    )


SERVERS: dict[str, Callable[[int, Path], Setup]] = {
    "Redis": _redis,
    "memcached": _memcached,
    "nginx": _nginx,
    "PostgreSQL": _postgresql,
}


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    path: Path
    #: The client's command, and the words that follow its address and its counts.
    client: list[str]
    steps: list[str]

    def ask(self, connections: int, requests: int, unix: bool = False) -> Counts:
        words = map(str, (self.path if unix else self.port, connections, requests))
        command = [*self.client, *words, *self.steps]
        return Counts(*map(int, subprocess.check_output(command, timeout=_LIMIT_S).split()))

    def captured(self, connections: int, requests: int) -> tuple[Path, Counts]:
        """A trace that `capture --port` made meanwhile, and the client's own counts."""
        trace = self.path.with_name("trace.csv")
        flags = ["--port", str(self.port), "--interface", "lo", "--output", str(trace)]
        command = [*module_command("lanebench"), "capture", *flags, "--duration", f"{_LIMIT_S}s"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as capture:
            assert capture.stderr
            if not (said := capture.stderr.readline()).startswith("Watching"):
                raise UnavailableError(said + capture.stderr.read())
            try:
                counts = self.ask(connections, requests)
            finally:
                capture.send_signal(signal.SIGINT)
            said = capture.stderr.read()
        if capture.returncode:
            raise LanebenchError(said)
        return trace, counts


def each_server(bench: Bench) -> Iterator[Server]:
    """Those that are installed, one at a time."""
    for name in SERVERS:
        try:
            with _serving(name, *bench.cpus) as server:
                yield server
        except UnavailableError as error:
            bench.skip(name, error)


@contextlib.contextmanager
def _serving(name: str, client_cpu: int, server_cpu: int) -> Iterator[Server]:
    with contextlib.ExitStack() as held:
        folder, port = Path(held.enter_context(tempfile.TemporaryDirectory())), free_port()
        os.chown(folder, _AS_USER.get("user", -1), -1)
        setup, client = SERVERS[name](port, folder / "socket"), folder / "ask"
        for command in filter(None, (setup.command, setup.second)):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **_AS_USER}
            process = subprocess.Popen(pinned(server_cpu, *command), cwd=folder, **quiet)
            held.enter_context(process)
            held.callback(process.terminate)
        subprocess.run(["cc", "-O2", Path(__file__).with_name("_ask.c"), "-o", client], check=True)
        steps = []
        for number, size in enumerate(_reply_sizes(name, folder / "socket", setup.requests)):
            (file := folder / f"request{number}").write_bytes(setup.requests[number])
            steps += [str(file), str(size)]
        yield Server(name, port, folder / "socket", pinned(client_cpu, client), steps)


def _reply_sizes(name: str, path: Path, requests: list[bytes]) -> list[int]:
    """A server that is still starting refuses, or hangs up, so this tries until it is ready."""
    deadline = time.monotonic() + _LIMIT_S
    while time.monotonic() < deadline:
        time.sleep(0.2)
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as end:
            end.settimeout(_LIMIT_S)
            end.connect(str(path))
            sizes = []
            for request in requests:
                end.sendall(request)
                end.recv(1, socket.MSG_PEEK)
                time.sleep(0.5)
                sizes.append(len(end.recv(65536)))
            if all(sizes):
                return sizes
    raise LanebenchError(f"{name} did not start.", "Run it by hand.")
