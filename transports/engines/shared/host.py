"""What an engine needs to know of this host, and what it must leave as it was."""

import contextlib
import ctypes
import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

SYSFS = Path("/sys")
_CONFIDENTIAL = re.compile("PASSWORD|SECRET|TOKEN|AUTH")
#: Larger than `struct sigaction` is on any system.
_SIGACTION_BYTES = 256
#: Held while an engine starts, since it reads the environment and changes the whole process.
_STARTING = threading.RLock()


def environment(*prefixes: str) -> dict[str, str]:
    """The variables that steer an engine, for the record. Passwords are left out."""
    with _STARTING:
        return {
            name: "(hidden)" if _CONFIDENTIAL.search(name) else value
            for name, value in sorted(os.environ.items())
            if name.startswith(prefixes)
        }


def interface_of(host: str) -> str | None:
    """The network interface that has this address. A wildcard address has none."""
    import psutil

    numeric = {str(each[4][0]) for each in socket.getaddrinfo(host.strip("[]"), None)}
    for name, addresses in psutil.net_if_addrs().items():
        if numeric & {each.address for each in addresses}:
            return name.partition(":")[0]
    return "lo" if any(each.startswith("127.") for each in numeric) else None


def rdma_ports(root: Path = SYSFS) -> dict[str, Path]:
    """The folders of the active RDMA ports, by names such as mlx5_0:1."""
    return {
        f"{state.parts[-4]}:{state.parts[-2]}": state.parent
        for state in sorted(root.glob("class/infiniband/*/ports/*/state"))
        if "ACTIVE" in state.read_text()
    }


def ucx_devices(host: str) -> str | None:
    """UCX listens on every interface that it may use. This gives it only that of the run's address,
    and the RDMA ports. It is None for a wildcard address."""
    interface = interface_of(host)
    return interface and ",".join([interface, *rdma_ports()])


@contextlib.contextmanager
def starting(**defaults: str | None) -> Iterator[None]:
    """For while an engine loads or starts. It sets those of the environment variables that the user
    has not set, and afterwards restores them and the signal handlers.

    Engines take over signals. Debian's libfabric would end the process at Ctrl-C and leave a file
    behind after a crash, and UCX would keep the process alive when its terminal closes.
    """
    libc = ctypes.CDLL(None)
    names = ("INT", "TERM", "HUP", "ABRT", "BUS", "FPE", "ILL", "SEGV")
    numbers = [signal.Signals[f"SIG{name}"] for name in names]
    saved = {number: ctypes.create_string_buffer(_SIGACTION_BYTES) for number in numbers}
    with _STARTING:
        for number, action in saved.items():
            libc.sigaction(number, None, action)
        added = {name: text for name, text in defaults.items() if text and name not in os.environ}
        os.environ.update(added)
        try:
            yield
        finally:
            for name in added:
                del os.environ[name]
            for number, action in saved.items():
                libc.sigaction(number, action, None)
