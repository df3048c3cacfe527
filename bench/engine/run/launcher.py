"""A launcher supplies workers, and nothing else: processes here, and through peers elsewhere."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from lanebench.bench.engine.plan.cast import Seat
from lanebench.bench.engine.run.peer import Peer
from lanebench.bench.engine.run.workers import Handle, Line, Process
from lanebench.bench.host import facts
from lanebench.bench.host.python import OURS, Interpreter
from lanebench.bench.host.topology import Topology
from lanebench.errors import LanebenchError, UsageError


class Launcher:
    """For this host, and for `lanebench serve` at `peer`."""

    #: What has ended the run, if it cannot go on.
    fatal: LanebenchError | None = None

    def __init__(
        self,
        timeout_s: float,
        peer: str | None = None,
        token: str | None = None,
        interpreters: Mapping[str, Interpreter] = {},
    ) -> None:
        """`interpreters` says, by the name of a variant, what its workers on this host run in."""
        self.token, self._interpreters = token, interpreters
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

    def require_variants_at_peer(self) -> None:
        """A peer never runs a program, or sets a variable, on a client's word. So it must have been
        told of each variant that needs either, or both would measure the same server."""
        needed = [name for name, each in self._interpreters.items() if each != OURS]
        if not (self._name and needed):
            return
        try:
            offered = self.peer().facts.get("variants", ())
        except LanebenchError:
            return  # every case will report it
        if missing := [name for name in needed if name not in offered]:
            self.close()
            flags = " ".join(f"--variant {shlex.quote(name)}:WORDS" for name in missing)
            raise UsageError(
                f"the peer has not been told what its end of {' and '.join(missing)} is to run.",
                f"Start it as `lanebench serve {flags}`, with that host's Python and variables as "
                "the WORDS, or with none to leave its end as it is.",
            )

    def start(self, seat: Seat, variant: str | None) -> Handle:
        if seat.host is not None:
            return self.peer(seat.host).start()
        interpreter = self._interpreters.get(variant or "", OURS)
        self._processes.append(Process(seat.role, seat.cpus, self._timeout_s, interpreter))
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

    def start(self, seat: Seat, variant: str | None) -> Handle:
        assert seat.host is not None
        if seat.host not in self._workers:
            self._workers[seat.host] = self._lender.start(seat, variant)
        return self._workers[seat.host]

    def lines(self) -> list[Line]:
        return list(self._own.values())

    def discard_workers(self) -> None:
        """After a failure, the next match on these hosts gets fresh ones."""
        for host, peer in self._own.items():
            self._workers.pop(host, None)
            peer.stop_workers()
