"""Planning the cases that have --buffers: where each end's payloads lie, and the routes between."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.workload import Spec, Workload
from lanebench.bench.workloads.shared.bidirectional import BIDIRECTIONAL
from lanebench.errors import InapplicableError, UsageError
from lanebench.settings import Kind, Role, Setting, choice
from lanebench.units import KIB

HOST, PINNED, DEVICE, DIRECT = "host", "pinned", "device", "direct"
#: Room for the description of a pool, which the ends exchange when they connect.
_LEAST_MESSAGE_BYTES = KIB
#: Each slot of a stream has a place in the pool, and a pass lasts until all are drained.
MOST_STREAM_SLOTS = 64


def _place(text: str) -> str:
    if not re.fullmatch(r"host|pinned|cpu|cuda(:(0|[1-9][0-9]?))?", name := text.lower()):
        raise UsageError(f"{text!r:.60} is not known.", "Use host, pinned, cpu, cuda or cuda:N.")
    return name


_PLACE = Kind[str]("WHERE", str, _place)
# fmt: off
BUFFERS = Setting[str | None](
    "buffers", _PLACE, "Where the client's payloads lie: host, pinned, cpu or cuda[:N]. [host]",
    role=Role.CASE, label="{} buffers")
PEER_BUFFERS = Setting[str | None](
    "peer_buffers", _PLACE, "Where the server's payloads lie. [as --buffers]",
    role=Role.CASE, label="peer in {}")
ROUTE = Setting[str | None](
    "route", choice(HOST, PINNED, DEVICE, DIRECT),
    "With --buffers: host, pinned, device or direct. [all that the lane has]", label="via {}")
# fmt: on
SETTINGS = (BUFFERS, PEER_BUFFERS)


def is_device(place: str | None) -> bool:
    return place not in (None, HOST, PINNED)


def uses_torch(case: Case) -> bool:
    return not {case.get(BUFFERS), case.get(PEER_BUFFERS)} <= {None, HOST}


def routes_of(case: Case, one_sided: bool) -> list[str]:
    from lanebench.bench.engine.plan import needs

    can, near, far = needs.capabilities(case.transport), case[BUFFERS], case[PEER_BUFFERS]
    shares = can.in_place and not can.crosses_hosts and (is_device(near) or is_device(far))
    if one_sided:  # the owner makes no copy, so its memory must be reached where it lies
        possible = {
            HOST: not is_device(far),
            PINNED: shares and not is_device(far),
            DEVICE: shares and is_device(far),
            DIRECT: can.device_memory,
        }
    else:
        alike = near.partition(":")[0] == far.partition(":")[0]
        possible = {HOST: True, PINNED: shares, DEVICE: shares and alike}
    return [route for route, has in possible.items() if has]


def region_lane(case: Case) -> str | None:
    """The transport that makes the server's region. With None the region is only the host's copy
    of memory that the route holds."""
    return case.transport if case.get(ROUTE) in (None, HOST) else None


class Buffered(Workload):
    """A workload that takes --buffers. Its `describe` ends with a call of `with_buffers`."""

    def routes(self, case: Case) -> list[str]:
        return routes_of(case, one_sided=False)

    def narrow(self, case: Case) -> Case:
        if not (case.get(BUFFERS) or case.get(PEER_BUFFERS)):
            return case
        near = case.get(BUFFERS) or HOST
        case = case.replace(buffers=near, peer_buffers=case.get(PEER_BUFFERS) or near)
        return case.replace(loop="python") if uses_torch(case) else case

    def extra_settings(self, case: Case | None) -> Sequence[Setting[Any]]:
        if case is None:
            return (ROUTE,)
        return [replace(ROUTE, default=",".join(self.routes(case)))] if uses_torch(case) else ()

    def check(self, case: Case) -> None:
        if not uses_torch(case):
            return
        if case.is_null or case.payload == "inplace" or case.get(BIDIRECTIONAL):
            raise InapplicableError(
                "--buffers copies payloads between two processes, in one direction at a time.",
                "Leave out --transport null, --payload inplace and --bidirectional.",
            )
        ends = f"{case[BUFFERS]} and {case[PEER_BUFFERS]}"
        if not (routes := self.routes(case)):
            raise InapplicableError(
                f"{case.transport} has no one-sided route between {ends}.",
                "Use --peer-buffers host, or --transport shm, ucx or nixl.",
            )
        if case[ROUTE] not in routes:
            raise InapplicableError(
                f"between {ends}, {case.transport} has no route {case[ROUTE]} for this workload.",
                f"Use --route {' or '.join(routes)}.",
            )


def places_of(case: Case, overlaps: bool) -> int:
    """How many messages a pool must hold: those in the lane, and one in each end's hands."""
    return max(case.slots or 0, case.depth) + 2 if overlaps else 1


def with_buffers(case: Case, spec: Spec) -> Spec:
    if not uses_torch(case):
        return spec
    ends, route = (case[BUFFERS], case[PEER_BUFFERS]), case.get(ROUTE)
    # Each end has its payloads, their copy on the host, and a pool or a staging area.
    own_bytes = (3 + places_of(case, spec.overlaps)) * max(case.size_bytes, spec.reply_bytes or 0)
    hidden = {"device": "the engine makes the copies itself"} if route == DIRECT else {}
    pools = 1 if spec.all_take_part else case.clients
    return replace(
        spec,
        message_bytes=max(spec.message_bytes, _LEAST_MESSAGE_BYTES),
        client_bytes=2 * spec.client_bytes + own_bytes,
        server_bytes=2 * spec.server_bytes + pools * own_bytes,
        # torch stays out of the processes of other cases, and each process has one current GPU.
        process_key=("torch", *(end if end.startswith("cuda") else None for end in ends)),
        manners=(),
        on_device=any(map(is_device, ends)),
        path=(route,) if route else (),
        hidden_stages={**spec.hidden_stages, **hidden},
    )
