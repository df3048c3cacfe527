"""Transports by name: ours, and those of packages with a `lanebench.transports` entry point."""

import functools
import pkgutil

from lanebench.errors import LanebenchError, UnavailableError, UsageError, suggest
from lanebench.transports.base import Transport

_BUILT_IN = {
    "shm": "lanebench.transports.shm:SharedMemory",
    "uds": "lanebench.transports.sockets:Unix",
    "tcp": "lanebench.transports.sockets:Tcp",
    "rdma": "lanebench.transports.rdma.transport:Rdma",
    "grpc": "lanebench.transports.grpc.transport:Grpc",
    "brpc": "lanebench.transports.brpc.transport:Brpc",
    "null": "lanebench.transports.null:Null",
}
_ALIASES = {"local_shm": "shm", "local-shm": "shm"}


@functools.cache
def _plug_ins() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow, and most runs need no plug-in

    return {point.name.lower(): point.value for point in entry_points(group="lanebench.transports")}


def names() -> list[str]:
    return list(_BUILT_IN | _plug_ins())


def canonical(name: str) -> str:
    wanted = _ALIASES.get(name.strip().lower(), name.strip().lower())
    if wanted not in _BUILT_IN and wanted not in _plug_ins():
        raise UsageError(f"there is no transport {name!r}.", suggest(wanted, names()))
    return wanted


@functools.cache
def load(name: str) -> Transport:
    """A transport that fails to load raises UnavailableError, and so costs only its own lane."""
    name = canonical(name)
    try:
        transport = pkgutil.resolve_name(_BUILT_IN.get(name) or _plug_ins()[name])()
        if not isinstance(transport, Transport) or not transport.capabilities:
            raise TypeError("it is not a lanebench Transport")
    except LanebenchError:
        raise
    except (Exception, SystemExit) as error:
        raise UnavailableError(
            f"the transport {name} failed to load: {type(error).__name__}: {error}.",
            "Mend or reinstall the package that provides it.",
        ) from error
    return transport
