"""The service that checks each message, and echoes or acknowledges it (native/workloads/echo.h)."""

from lanebench.bench.engine.worker.scripts import Service
from lanebench.native.bindings import ffi, lib


def echo_service(reply: int) -> Service:
    """`reply` is an `enum echo_reply`."""
    struct = ffi.new("struct echo_service *")
    lib.echo_service_init(struct, reply)
    return Service(struct)
