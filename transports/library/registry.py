"""Transports by name: ours, and those of packages with a `lanebench.transports` entry point."""

import functools
import pkgutil

from lanebench.errors import UsageError, suggest
from lanebench.plug_ins import failure_to_load, plug_ins
from lanebench.transports.interface.transport import Transport

_BUILT_IN = {
    "shm": "lanebench.transports.shm.transport:SharedMemory",
    "uds": "lanebench.transports.sockets.transport:Unix",
    "tcp": "lanebench.transports.sockets.transport:Tcp",
    "rdma": "lanebench.transports.rdma.transport:Rdma",
    "grpc": "lanebench.transports.rpc.grpc.transport:Grpc",
    "brpc": "lanebench.transports.rpc.brpc.transport:Brpc",
    "ucx": "lanebench.transports.engines.ucx.transport:Ucx",
    "libfabric": "lanebench.transports.engines.libfabric.transport:Libfabric",
    "nixl": "lanebench.transports.engines.nixl.transport:Nixl",
    "mooncake": "lanebench.transports.engines.mooncake.transport:Mooncake",
    "null": "lanebench.transports.shm.null:Null",
}
_ALIASES = {"local_shm": "shm", "local-shm": "shm"}


def names() -> list[str]:
    return list(_BUILT_IN | plug_ins("transports"))


def canonical(name: str) -> str:
    wanted = _ALIASES.get(name.strip().lower(), name.strip().lower())
    if wanted not in _BUILT_IN and wanted not in plug_ins("transports"):
        raise UsageError(f"there is no transport {name!r}.", suggest(wanted, names()))
    return wanted


@functools.cache
def load(name: str) -> Transport:
    """A transport that fails to load raises UnavailableError, and so costs only its own lane."""
    name = canonical(name)
    with failure_to_load(f"the transport {name}"):
        transport = pkgutil.resolve_name(_BUILT_IN.get(name) or plug_ins("transports")[name])()
        if not isinstance(transport, Transport) or not transport.capabilities:
            raise TypeError("it is not a lanebench Transport")
    return transport
