"""Running another tool's server and client for one measurement."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanebench.errors import LanebenchError, UnavailableError

_LIMIT_S = 60


def find(program: str, remedy: str) -> str:
    if (path := shutil.which(program)) is None:
        raise UnavailableError(f"{program} is not on PATH.", remedy)
    return path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def pinned(cpu: int, *command: object) -> list[str]:
    return ["taskset", "-c", str(cpu), *map(str, command)]


def _listens(pid: int, port: int) -> bool:
    """In the process's own network namespace."""
    with open(f"/proc/{pid}/net/tcp") as table:  # noqa: PTH123
        rows = [line.split() for line in table]
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def client_output(
    server: Sequence[str],
    client: Sequence[str],
    port: int | None = None,
    environment: Mapping[str, str] | None = None,
    isolated: bool = False,
) -> str:
    """Start the server, wait for it to listen on `port`, run the client, and end the server.

    If `isolated`, both run in a new network namespace, for a server that listens on every address.
    """
    env = {**os.environ, **(environment or {})}
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    if isolated:
        script = 'ip link set lo up && exec "$@"'
        server = ["unshare", "--net", *as_root, "sh", "-c", script, "sh", *server]
    with subprocess.Popen(server, env=env, stdout=subprocess.DEVNULL) as serving:
        try:
            deadline = time.monotonic() + _LIMIT_S
            while port and not _listens(serving.pid, port):
                if serving.poll() is not None or time.monotonic() > deadline:
                    raise LanebenchError(f"`{' '.join(server)}` did not start.", "Run it by hand.")
                time.sleep(0.005)
            if isolated:
                as_user = ["--user", "--preserve-credentials"] if as_root else []
                client = ["nsenter", "--target", str(serving.pid), "--net", *as_user, *client]
            done = subprocess.run(client, env=env, capture_output=True, text=True, timeout=_LIMIT_S)
            if not port:
                serving.wait(_LIMIT_S)
        finally:
            serving.kill()
    if done.returncode:
        raise LanebenchError(f"`{' '.join(client)}` failed: {done.stderr}", "Run it by hand.")
    return done.stdout


def beside_library(package: str, name: str, debian: str) -> str:
    """The program that comes with the release of a library that its lane is compiled against."""
    ask = ["pkg-config", "--variable=prefix", package]
    prefix = subprocess.run(ask, capture_output=True, text=True, timeout=60).stdout.strip()
    return find(str(Path(prefix or "/usr", "bin", name)), f"Run: sudo apt-get install {debian}")
