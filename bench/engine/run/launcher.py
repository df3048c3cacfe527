"""A launcher supplies workers, and nothing else: processes here, and through peers elsewhere."""

from collections.abc import Sequence
from typing import Any

from lanebench.bench.engine.plan.cast import Seat
from lanebench.bench.engine.run.peer import Peer
from lanebench.bench.engine.run.workers import Handle, Line, Process
from lanebench.bench.host import facts
from lanebench.bench.host.topology import Topology
from lanebench.errors import LanebenchError


class Launcher:
    """For this host, and for `lanebench serve` at `peer`."""

    #: What has ended the run, if it cannot go on.
    fatal: LanebenchError | None = None

    def __init__(self, timeout_s: float, peer: str | None = None, token: str | None = None) -> None:
        self.token = token
        self._timeout_s, self._name = timeout_s, peer
        self._processes: list[Process] = []
        self._peers: dict[int, Peer] = {}
        self._unreachable: LanebenchError | None = None
        self._local: dict[str, Any] = {}
        self._lent: dict[int, Handle] = {}

    def hosts(self, topology: Topology) -> list[dict[str, Any]]:
        """For the record."""
        self._local = self._local or {"role": "local", **facts.describe(topology)}
        return [self._local, *({"role": "peer", **peer.facts} for peer in self._peers.values())]

    def peer(self, host: int = 0) -> Peer:
        """One that was lost is dialled again. One that did not answer is not."""
        if self._unreachable:
            raise self._unreachable
        if (peer := self._peers.get(host)) and not peer.error:
            return peer
        if peer:
            peer.close()
        try:
            self._peers[host] = Peer(str(self._name), self.token, self._timeout_s)
        except LanebenchError as error:
            self._unreachable = error
            raise
        return self._peers[host]

    def start(self, seat: Seat) -> Handle:
        if seat.host is not None:
            return self.peer(seat.host).start()
        self._processes.append(Process(seat.role, seat.cpus, self._timeout_s))
        return self._processes[-1].handle

    def lines(self) -> list[Line]:
        return [*self._processes, *self._peers.values()]

    def diagnose(self, error: LanebenchError) -> LanebenchError:
        """The cause of a case's failure, where the launcher knows better."""
        return error

    def lend(self, hosts: Sequence[int]) -> "Loan":
        return Loan(self, hosts, self._lent)

    def stop_workers(self) -> None:
        self._lent.clear()
        while self._processes:
            self._processes.pop().close()
        for peer in self._peers.values():
            peer.stop_workers()

    def close(self) -> None:
        for peer in self._peers.values():
            peer.leave()


class Loan(Launcher):
    """One worker on each of some hosts, lent to a match. They stay for the matches that follow."""

    def __init__(self, lender: Launcher, hosts: Sequence[int], workers: dict[int, Handle]) -> None:
        super().__init__(0, token=lender.token)
        self._lender, self._workers = lender, workers
        self._own = {host: lender.peer(host) for host in hosts}

    def peer(self, host: int = 0) -> Peer:
        return self._own[host]

    def start(self, seat: Seat) -> Handle:
        assert seat.host is not None
        if seat.host not in self._workers:
            self._workers[seat.host] = self._lender.start(seat)
        return self._workers[seat.host]

    def lines(self) -> list[Line]:
        return list(self._own.values())

    def discard_workers(self) -> None:
        """After a failure, the next match on these hosts gets fresh ones."""
        for host, peer in self._own.items():
            self._workers.pop(host, None)
            peer.stop_workers()
