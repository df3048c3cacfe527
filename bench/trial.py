"""One trial: fresh pinned processes, taken together through the floor probes and the passes."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

from lanebench.bench import lanes, workloads
from lanebench.bench.case import STORAGE, Case
from lanebench.bench.control import Control
from lanebench.bench.peer import Peer
from lanebench.bench.placement import share_of
from lanebench.bench.workers import Worker, gather
from lanebench.bench.workloads.base import Input
from lanebench.native.core import lib
from lanebench.transports.addresses import join_host_port, split_host_port
from lanebench.transports.wire import Frame


@dataclass(frozen=True)
class Measured:
    """What the workers said, before any arithmetic."""

    #: By pass, a measurement from each client and from each server thread.
    clients: dict[str, list[Frame]]
    servers: dict[str, list[Frame]]
    floors_ns: list[float | None]
    client_reports: list[Frame]
    server_report: Frame


def run_trial(case: Case, given: Input, peer: Peer | None, token: str | None) -> Measured:
    """`peer` hosts the server if the case has one, and is only kept alive if not."""
    with ExitStack() as stack:
        return _Trial(case, given, peer, token, stack).run()


def _memory_file(stack: ExitStack, size_bytes: int) -> int:
    descriptor = os.memfd_create("lanebench")
    stack.callback(os.close, descriptor)
    os.ftruncate(descriptor, size_bytes)
    return descriptor


class _Trial:
    def __init__(
        self, case: Case, given: Input, peer: Peer | None, token: str | None, stack: ExitStack
    ) -> None:
        self._case, self._given, self._peer, self._stack = case, given, peer, stack
        self._token = token if case.peer else None
        self._data: list[int] = []
        if given.data:
            self._data = [_memory_file(stack, 0)]
            with open(self._data[0], "wb", closefd=False) as file:
                file.write(given.data)
        self._servers: list[Control] = []
        self._clients: list[Control] = []
        if case.layer == STORAGE:
            self._clients = [self._start_server(self._data)]
            return
        if lanes.has_server(case):
            self._servers = [self._start_server([])]
        for index in range(case.clients):
            cpus = share_of(case.client_cpus, index, case.clients)
            self._clients.append(self._start("client", index, cpus, self._data))

    def run(self) -> Measured:
        everyone = [*self._servers, *self._clients]
        address = self._gather(everyone)[0]
        if self._case.peer and self._peer and address:  # its own name for itself may not reach it
            address = join_host_port(self._peer.host, split_host_port(address)[1])
        self._call(everyone, "connect", address=address)
        floors_ns = [self._floor()]
        clients, servers = {}, {}
        for plan in workloads.load(self._case.workload).passes(self._case, self._given):
            answers = self._call(everyone, "run", **asdict(plan))
            clients[plan.name] = [
                each for answer in answers[len(self._servers) :] for each in answer
            ]
            inline = [
                each["inline_server"] for each in clients[plan.name] if "inline_server" in each
            ]
            servers[plan.name] = answers[0] if self._servers else inline
        floors_ns.append(self._floor())
        reports = self._call(everyone, "report")
        self._call(everyone, "close")
        return Measured(clients, servers, floors_ns, reports[len(self._servers) :], reports[0])

    def _start_server(self, data: list[int]) -> Control:
        if not (self._case.peer and self._peer):
            return self._start("server", 0, self._case.server_cpus, data)
        self._stack.callback(self._peer.stop)
        self._peer.start(self._case)
        return self._peer

    def _start(self, role: str, index: int, cpus: Sequence[int], data: list[int]) -> Worker:
        worker = Worker(role, cpus, self._case.timeout_s)
        self._stack.callback(worker.stop)
        who = {"role": role, "index": index, "secret": self._token}
        place = {"host": "127.0.0.1", "port": 0}
        worker.send({"call": "prepare", "case": self._case.to_json(), **who, **place}, data)
        return worker

    def _call(
        self, workers: list[Control], call: str, descriptors: Sequence[int] = (), **arguments: Any
    ) -> list[Any]:
        for worker in workers:
            worker.send({"call": call, **arguments}, descriptors)
        return self._gather(workers)

    def _gather(self, workers: list[Control]) -> list[Any]:
        return gather(workers, [*self._servers, *self._clients, *filter(None, [self._peer])])

    def _floor(self) -> float | None:
        case = self._case
        first_client = share_of(case.client_cpus, 0, case.clients) if case.client_cpus else ()
        if case.peer or not self._servers or set(first_client) & set(case.server_cpus):
            return None
        lines = _memory_file(self._stack, lib.FLOOR_BYTES)
        floor_ns: float | None = self._call([self._servers[0], self._clients[0]], "floor", [lines])[
            1
        ]
        return floor_ns
