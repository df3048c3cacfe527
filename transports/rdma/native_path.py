"""The C data path: hands pyverbs' queue pairs to native/lanes/verbs."""

import contextlib
import ctypes
import os
import select
import sys
from typing import Any

from lanebench.errors import UnavailableError
from lanebench.native.bindings import address_of, ffi, private_memory
from lanebench.native.lanes import verbs
from lanebench.transports.interface.lane_channel import LaneChannel
from lanebench.transports.interface.transport import Options
from lanebench.transports.rdma import discovery, protocol
from lanebench.transports.rdma.connection import Connection

PYTHON_INSTEAD = "Or use pyverbs' own data path: --loop python."


def library() -> ctypes.CDLL:
    return verbs.load(f"Run: {discovery.install_command()}\n  {PYTHON_INSTEAD}")


def open_channel(
    connection: Connection, pointers: list[int], options: Options, resources: contextlib.ExitStack
) -> LaneChannel:
    queues, layout, code = connection.queues, connection.queues.layout, library()
    alarms = [resources.enter_context(select.epoll()) for _ in connection.bells]
    for alarm, bell in zip(alarms, connection.bells, strict=True):
        alarm.register(bell, select.EPOLLIN)
        alarm.register(connection.socket, select.EPOLLIN)
    plan = verbs.Plan(
        verb=protocol.VERBS.index(layout.verb),
        slots=layout.slots,
        max_size=layout.max_message_bytes,
        stride=layout.stride,
        inline_bytes=queues.inline_bytes,
        credit_batch=layout.credit_batch,
        data_qps=layout.qps,
        data_room=layout.data_room,
        control_room=layout.control_room,
        out=queues.out_address,
        out_key=queues.out_region.lkey,
        in_=queues.in_address,
        in_key=queues.in_region.lkey,
        far=queues.peer.ring_address,
        far_key=queues.peer.ring_key,
        socket=connection.socket.fileno(),
        bells=tuple(connection.bells),
        alarms=tuple(alarm.fileno() for alarm in alarms),
        qps=tuple(pointers),
    )
    lane = private_memory(code.verbs_size(ctypes.byref(plan)))
    address = address_of(lane)
    if code.verbs_init(address, plan):
        raise protocol.failure(ffi.cast("struct lane *", address).error)
    connection.start("native", resources)

    def close() -> None:
        code.verbs_account(address, account := verbs.Account())
        connection.close(account)

    closing = contextlib.ExitStack()
    closing.callback(close)
    return LaneChannel(lane, queues.memory, options, closing, connection.report, protocol.failure)


def qp_pointer(qp: Any) -> int:
    """The `struct ibv_qp *` of a pyverbs QP, checked against the number that pyverbs gives."""
    # Up to pyverbs 60 there is no attribute, and the pointer is the object's first own field.
    field = id(qp) + discovery.load("base").PyverbsCM.__basicsize__
    pointer = getattr(qp, "qp", None) or _peek(field, ctypes.sizeof(ctypes.c_void_p))
    if not pointer or _peek(pointer + library().verbs_qp_num_offset(), 4) != qp.qp_num:
        raise UnavailableError(
            "the C data path cannot find the queue pair inside this build of pyverbs.",
            f"Install pyverbs 61 or later, which tells it. {PYTHON_INSTEAD}",
        )
    return pointer


def _peek(address: int, size: int) -> int | None:
    """Read through a pipe, so that a bad address is an error from the kernel and not a crash."""
    reading, writing = os.pipe()
    try:
        os.write(writing, ffi.buffer(ffi.cast("char *", address), size))
        return int.from_bytes(os.read(reading, size), sys.byteorder)
    except OSError:
        return None
    finally:
        os.close(reading)
        os.close(writing)
