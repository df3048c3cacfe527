"""What a case asks of its transport, and how much memory that comes to."""

from lanebench.bench import workloads
from lanebench.bench.case import STORAGE, Case
from lanebench.transports import registry
from lanebench.transports.base import Options
from lanebench.units import KIB, MIB

#: From this size a socket's slot stands for the program's own buffer, as the kernel copies it.
#: Smaller messages are copied into the slot, so that several can share a system call.
_KERNEL_COPY_BYTES = 16 * KIB
_INTERPRETER_BYTES = 32 * MIB
_KEY_POOL_BYTES = 128 * MIB


def options_for(case: Case, secret: str | None = None) -> Options:
    workload = workloads.load(case.workload)
    return Options(
        max_message_bytes=max(workload.message_bytes(case), workload.marker_bytes(case)),
        slots=case.need("slots"),
        wait=case.need("wait"),
        timeout_s=case.timeout_s,
        secret=secret,
        settings={
            name: getattr(case, name, None) for name in registry.load(case.transport).settings
        },
    )


def loop_copies(case: Case) -> bool:
    """Whether the native loop copies payloads between its own buffers and the slots."""
    by_kernel = registry.load(case.transport).capabilities.kernel_copies
    return case.payload == "copy" and not (
        by_kernel and case.need("size_bytes") >= _KERNEL_COPY_BYTES
    )


def has_server(case: Case) -> bool:
    """Whether the case has a server process apart from its client."""
    return case.layer != STORAGE and registry.load(case.transport).capabilities.crosses_processes


def server_bytes(case: Case) -> int:
    """An upper bound on what the process that holds the service allocates."""
    workload = workloads.load(case.workload)
    buffer_bytes = 2 * workload.message_bytes(case)
    if case.layer == STORAGE:
        ends_bytes = case.server_threads * (buffer_bytes + _KEY_POOL_BYTES)
    else:
        lane_bytes = registry.load(case.transport).memory_bytes(options_for(case))
        ends_bytes = case.clients * (lane_bytes + buffer_bytes)
    return _INTERPRETER_BYTES + workload.server_bytes(case) + ends_bytes


def clients_bytes(case: Case) -> int:
    """About what all the client processes allocate beside their lanes."""
    pool_bytes = _KEY_POOL_BYTES if case.store else 0
    message_bytes = workloads.load(case.workload).message_bytes(case)
    return case.clients * (_INTERPRETER_BYTES + pool_bytes + 2 * message_bytes)
