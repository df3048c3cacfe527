"""What a case asks of its transports, and how much memory it comes to."""

from collections.abc import Iterable, Mapping
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan.cast import Pairing
from lanebench.bench.engine.workload import spec_of
from lanebench.errors import LanebenchError
from lanebench.transports.interface.transport import Capabilities, Options, setting_keys
from lanebench.transports.library import registry
from lanebench.units import KIB, MIB

INTERPRETER_BYTES = 32 * MIB
#: From this size a socket's slot stands for the program's own buffer, as the kernel copies it.
#: Smaller messages are copied into the slot, so that several can share a system call.
_KERNEL_COPY_BYTES = 16 * KIB


def capabilities(lane: str) -> Capabilities:
    """The usual ones for a transport that fails to load, which is reported where it is checked."""
    try:
        return registry.load(lane).capabilities
    except LanebenchError:
        return Capabilities()


def settings_for(values: Mapping[str, Any], lane: str, server: bool) -> dict[str, Any]:
    """One end's, from the values of a case."""
    transport = registry.load(lane)
    settings = {key: values.get(key) for key in setting_keys(transport)}
    for each in transport.settings if server else ():
        if not isinstance(each, str) and each.overrides and values.get(each.key) is not None:
            settings[each.overrides] = values[each.key]
    return settings


def options_for(case: Case, lane: str, secret: str | None = None, server: bool = False) -> Options:
    spec = spec_of(case)
    return Options(
        max_message_bytes=max(spec.message_bytes, spec.marker_bytes),
        slots=case[Case.slots],
        wait=case[Case.wait],
        timeout_s=case.timeout_s,
        secret=secret,
        settings=settings_for(case.values, lane, server),
        measured=True,
    )


def loop_copies(case: Case, replies: bool = False) -> bool:
    """Whether the native loop copies requests, or replies, between its buffers and the slots."""
    own_bytes = spec_of(case).reply_bytes if replies else None
    size_bytes = case.size_bytes if own_bytes is None else own_bytes
    by_kernel = all(capabilities(lane).kernel_copies for lane in case.lanes)
    return case.loop == "native" and not (by_kernel and size_bytes >= _KERNEL_COPY_BYTES)


def has_server(case: Case) -> bool:
    """Whether the case has a server process apart from its client."""
    return any(capabilities(lane).crosses_processes for lane in case.lanes)


def lanes_bytes(case: Case, links: Iterable[Pairing]) -> int:
    """An upper bound on what one end maps for these links, with its own buffers for them."""
    buffer_bytes = 2 * spec_of(case).message_bytes
    lane_bytes = {
        lane: registry.load(lane).memory_bytes(options_for(case, lane)) for lane in case.lanes
    }
    return sum(link.connections * (lane_bytes[link.lane] + buffer_bytes) for link in links)


def server_bytes(case: Case, links: Iterable[Pairing]) -> int:
    """The same, for all but the interpreter of the process that holds the service."""
    spec = spec_of(case)
    direct_bytes = 0 if case.has_lane else case.server_threads * client_bytes(case)
    return spec.server_bytes + lanes_bytes(case, links) + direct_bytes


def client_bytes(case: Case) -> int:
    """About what one client allocates beside its lanes."""
    spec = spec_of(case)
    return spec.client_bytes + 2 * spec.message_bytes
