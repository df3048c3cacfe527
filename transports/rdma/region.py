"""A region on rdma (native/lanes/verbs/one_sided.h).

It has a protection domain and queue pairs of its own, beside the channel's and on the same path.
So its peer can touch nothing else through them, and in no other way than its rights say.
"""

import contextlib
import mmap
import os
import socket
import weakref
from typing import Any

from lanebench.errors import ConfigurationError, InapplicableError
from lanebench.native.bindings import address_of, lib, private_memory
from lanebench.native.lanes import verbs
from lanebench.transports.interface.region import Operation, Region, RegionChannel
from lanebench.transports.interface.transport import Options
from lanebench.transports.meeting.wire import Frame, Wire
from lanebench.transports.rdma import discovery, health, native_path, protocol
from lanebench.transports.rdma.connection import Connection
from lanebench.transports.rdma.queues import Queues, completion_channel
from lanebench.units import KIB

#: Requests in a send queue: far more than any card keeps under way. Others wait their turn.
#: mlx5 limits a queue by its 64-byte blocks, and refuses one of more than 4,681 such requests.
_MOST_ROOM = 1024
#: As in protocol.Layout: an allowance for a request in its queues, and for a queue pair.
_REQUEST_BYTES, _QP_BYTES = 1152, 16 * KIB
_ATOMIC = Operation.ADD | Operation.SWAP


class _Domain:
    """A device, with one stretch of memory registered. `resources` destroys them."""

    def __init__(
        self,
        connection: Connection,
        memory: memoryview,
        access: int,
        resources: contextlib.ExitStack,
    ) -> None:
        own, ibv = resources.enter_context, discovery.enums()
        health.check_memlock(len(memory))
        # On older kernels, a fork would move our pages away from under the device.
        memory.obj.madvise(mmap.MADV_DONTFORK)  # type: ignore[attr-defined]
        with discovery.OPENING:
            name = connection.queues.choice.device.name
            self.context = own(discovery.load("device").Context(name=name))
        self.pd = own(discovery.load("pd").PD(self.context))
        # Safe, as only a completion or a message ever announces that data has moved.
        access |= ibv.IBV_ACCESS_RELAXED_ORDERING * connection.settings.relaxed_ordering
        self.address = address_of(memory)
        self.mr = own(discovery.load("mr").MR(self.pd, len(memory), access, address=self.address))


class RegisteredRegion(Region):
    """Registered once with a device, however many peers come that way."""

    def __init__(self, size_bytes: int, rights: Operation) -> None:
        super().__init__(private_memory(size_bytes), rights)
        self._domains: dict[str, _Domain] = {}
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)

    def offer(self, connection: Connection, resources: contextlib.ExitStack) -> None:
        ibv, queues, name = (
            discovery.enums(),
            connection.queues,
            connection.queues.choice.device.name,
        )
        remote = _remote_access(self.rights)
        if name not in self._domains:
            # Verbs let a peer write only where the device itself may.
            access = remote | ibv.IBV_ACCESS_LOCAL_WRITE * (self.rights != Operation.GET)
            self._domains[name] = _Domain(connection, self.memory, access, self._resources)
        domain = self._domains[name]
        _require_verbs(domain, queues, self.rights)
        cq = resources.enter_context(discovery.load("cq").CQ(domain.context, 1))
        qps = _create_qps(domain, queues, cq, 1, 0, resources)
        ours = self.description() | {"address": domain.address, "key": domain.mr.rkey}
        theirs = connection.exchange(ours | {"qps": [qp.qp_num for qp in qps]})
        _connect(qps, connection, theirs, remote)


def meet(
    connection: Connection,
    wire: Wire,
    options: Options,
    listening: bool,
    resources: contextlib.ExitStack,
) -> RegionChannel | None:
    """Sets up each end's region, the listener's first, before the channel starts.

    What it makes is destroyed with `resources`.
    """
    orders = None
    with connection.queues.explaining():
        for offering in (listening, not listening):
            if offering and isinstance(options.region, RegisteredRegion):
                options.region.offer(connection, resources)
            elif not offering and options.region_buffer is not None:
                orders = _use_region(connection, wire, options.region_buffer, options, resources)
    return orders


def _use_region(
    connection: Connection,
    wire: Wire,
    near: memoryview,
    options: Options,
    resources: contextlib.ExitStack,
) -> RegionChannel:
    queues, code, own = connection.queues, native_path.library(), resources.enter_context
    device, count = queues.choice.device, queues.layout.qps
    fragments = max(options.max_message_bytes // (lib.order_size(1) - lib.order_size(0)), 1)
    wanted = -(-options.slots // count) * fragments
    room = min(wanted, _MOST_ROOM, device.max_qp_wr, device.max_cqe // count)
    health.check_memlock(len(near) + count * (room * _REQUEST_BYTES + _QP_BYTES))
    domain = _Domain(connection, near, discovery.enums().IBV_ACCESS_LOCAL_WRITE, resources)
    with discovery.OPENING:
        events, descriptor = completion_channel(domain.context)
    own(events)
    os.set_blocking(descriptor, False)
    cq = own(discovery.load("cq").CQ(domain.context, count * room, None, events))
    qps = _create_qps(domain, queues, cq, room, queues.inline_bytes, resources)
    terms = connection.exchange({"qps": [qp.qp_num for qp in qps]})
    if not (_is_number(terms.get("address"), 63) and _is_number(terms.get("key"), 32)):
        raise wire.garbage("an impossible description of its region")
    _connect(qps, connection, terms, 0)
    plan = verbs.RegionPlan(
        near_key=domain.mr.lkey,
        far=terms["address"],
        far_key=terms["key"],
        inline_bytes=queues.inline_bytes,
        room=room,
        qp_count=count,
        qps=tuple(map(native_path.qp_pointer, qps)),
    )
    struct = private_memory(code.one_sided_size())
    code.one_sided_init(address_of(struct), plan)
    orders = own(RegionChannel(struct, wire, terms, options, protocol.failure))
    _require_verbs(domain, queues, Operation(terms["rights"]))
    return orders


def _remote_access(rights: Operation) -> int:
    ibv = discovery.enums()
    flags = {
        Operation.GET: ibv.IBV_ACCESS_REMOTE_READ,
        Operation.PUT: ibv.IBV_ACCESS_REMOTE_WRITE,
        _ATOMIC: ibv.IBV_ACCESS_REMOTE_ATOMIC,
    }
    return sum(flag for right, flag in flags.items() if right & rights)


def _require_verbs(domain: _Domain, queues: Queues, rights: Operation) -> None:
    where = f"{queues.choice.device.name} on {socket.gethostname()}"
    if rights & _ATOMIC and not domain.context.query_device().atomic_caps:
        raise InapplicableError(f"{where} has no atomic operations.", "Use get or put on it.")
    if rights != Operation.PUT and not queues.read_depth:
        raise InapplicableError(f"{where} cannot read from {queues.peer.path}.", "Use put on it.")


def _create_qps(
    domain: _Domain,
    queues: Queues,
    cq: Any,
    sends: int,
    inline_bytes: int,
    resources: contextlib.ExitStack,
) -> list[Any]:
    qp, kind = discovery.load("qp"), discovery.enums().IBV_QPT_RC

    def create() -> Any:
        limits = qp.QPCap(sends, 1, 1, 1, inline_bytes)
        return qp.QP(domain.pd, qp.QPInitAttr(kind, scq=cq, rcq=cq, cap=limits, sq_sig_all=0))

    return [resources.enter_context(create()) for _ in range(queues.layout.qps)]


def _connect(qps: list[Any], connection: Connection, theirs: Frame, access: int) -> None:
    numbers = theirs.get("qps")
    sound = isinstance(numbers, list) and all(_is_number(each, 24) for each in numbers)
    if not (numbers and sound and len(numbers) == len(qps)):
        raise ConfigurationError(
            "one end has a region, and the other does not.", "Use one lanebench at both ends."
        )
    connection.queues.join(qps, numbers, access)


def _is_number(value: object, bits: int) -> bool:
    return type(value) is int and 0 <= value < 1 << bits
