"""Where two ends meet: a TCP port or a Unix socket."""

import errno
import os
import socket
import time
from dataclasses import dataclass

from lanebench.errors import ConfigurationError, UnreachableError

_MAX_PATH_BYTES = 107
_RETRY_S = 0.01


@dataclass(frozen=True)
class Address:
    #: As the user wrote it, for messages.
    label: str
    #: A host and a port, or the path of a Unix socket; an abstract one begins with a zero byte.
    target: tuple[str, int] | str

    def bind(self) -> socket.socket:
        try:
            if isinstance(self.target, str):
                return socket.create_server(self.target, family=socket.AF_UNIX, backlog=1024)
            family, *_, target = socket.getaddrinfo(*self.target, type=socket.SOCK_STREAM)[0]
            return socket.create_server(target, family=family, backlog=1024)
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                raise
            raise ConfigurationError(
                f"cannot listen on {self.label}: {_reason(error)}.",
                "Choose an address of this host that nothing else is using.",
            ) from None

    def dial(self, timeout_s: float, patience_s: float) -> socket.socket:
        """Connect. While nothing listens there, keep trying for `patience_s`."""
        start = time.monotonic()
        while True:
            try:
                return self._dial_once(min(max(start + timeout_s - time.monotonic(), 0.1), 3600))
            except (OSError, UnicodeError) as error:
                if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                    raise
                absent = isinstance(error, ConnectionError | FileNotFoundError | BlockingIOError)
                if not (absent and time.monotonic() - start < patience_s):
                    raise UnreachableError(
                        f"cannot reach {self.label}: {_reason(error)}.",
                        "Start the listening end there, and check the address and any firewall.",
                    ) from None
            time.sleep(_RETRY_S)

    def _dial_once(self, timeout_s: float) -> socket.socket:
        if not isinstance(self.target, str):
            return socket.create_connection(self.target, timeout_s)
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(timeout_s)
            sock.connect(self.target)
        except OSError:
            sock.close()
            raise
        return sock


def _reason(error: Exception) -> str:
    code = getattr(error, "errno", None)
    return (os.strerror(code) if code and code > 0 else str(error)).lower()


def split_host_port(text: str, default_port: int | None = None) -> tuple[str, int]:
    """Reads `host:port` and `[v6]:port`; with a default port, also `host` and a bare `v6`."""
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]") or (":" in host and not host.endswith("]")):
        host, port = text, str(default_port)
    if not (host.strip("[]") and port.isdecimal() and len(port) < 6 and int(port) < 65536):
        raise ConfigurationError(
            f"cannot read {text!r} as a host and a port.", "Write it like 127.0.0.1:7000."
        )
    return host.strip("[]"), int(port)


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def tcp_address(text: str) -> Address:
    return Address(text, split_host_port(text))


def unix_address(scheme: str, name: str, paths: bool = False) -> Address:
    """An abstract socket, which vanishes with its owner; or a file, for a name like /run/x."""
    path = name if paths and name.startswith("/") else f"\0lanebench/{scheme}/{name}"
    if not name or len(os.fsencode(path)) > _MAX_PATH_BYTES:
        raise ConfigurationError(
            f"{scheme}://{name} needs a name of 1 to 90 bytes.", f"Write it like {scheme}://demo."
        )
    return Address(f"{scheme}://{name}", path)
