"""MPI ranks as a launcher. Each serves as `lanebench serve` does; MPI only introduces them.

The engine runs in the witness, a child of rank 0. When a rank dies the launcher kills the rest
without warning, and rank 0 may be the victim, so no rank can be trusted to keep the record. The
witness is in a session of its own, and outlives them.
"""

import contextlib
import os
import secrets
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import msgspec

from lanebench import __version__
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.plan.cast import Seat
from lanebench.bench.engine.plan.cluster import headcount_of
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.layout import Layout, Offer, lay_out
from lanebench.bench.engine.plan.variants import interpreters_of, variants_of
from lanebench.bench.engine.run import serve
from lanebench.bench.engine.run.launcher import Launcher
from lanebench.bench.engine.run.mpi import World, load_mpi
from lanebench.bench.engine.run.peer import Peer
from lanebench.bench.engine.run.starters import launched_rank, starter
from lanebench.bench.engine.run.workers import Handle
from lanebench.bench.host import load
from lanebench.bench.host.topology import Topology
from lanebench.errors import LanebenchError, PeerLostError, UsageError, explain
from lanebench.transports.interface.transport import Options
from lanebench.transports.meeting.addresses import join_host_port
from lanebench.transports.meeting.wire import Wire
from lanebench.units import GIB

#: For MPI to start, and the witness to find the ranks.
LAUNCH_S = 60.0
_BAD_USAGE = 2
#: From SIGTERM to a rank's end, if the witness has not dismissed it by then.
_TERM_S = 10
#: Rank 0 tells the witness with this that it has had SIGTERM.
_TERMINATING = signal.SIGUSR1


class _Brief(msgspec.Struct):
    offers: list[Offer]
    ports: list[int]
    secret: str
    library: str


class Ranks(Launcher):
    def __init__(self, given: Given, brief: _Brief) -> None:
        super().__init__(given.many(Case.timeout_s)[0], token=brief.secret)
        self.given, self.library, self._ports = given, brief.library, brief.ports
        self.layout: Layout = lay_out(headcount_of(given), brief.offers)
        # The kernel lists these in the order that they happened, however late we look.
        self._hangups = select.epoll()
        self._residents: list[Handle] = []
        #: Whether a rank may be left inside a call of MPI, from which nothing can bring it back.
        self._stuck = False

    def reach(self) -> None:
        for rank, port in enumerate(self._ports):
            name, label = (
                join_host_port(self.layout.addresses[rank], port),
                self.layout.describe(rank),
            )
            self._peers[rank] = Peer(name, self.token, self._timeout_s, label, LAUNCH_S / 2)
            self._hangups.register(self._peers[rank].wire, select.EPOLLRDHUP)

    def hosts(self, topology: Topology) -> list[dict[str, Any]]:
        hosts: dict[str, dict[str, Any]] = {}
        for rank, offer in enumerate(self.layout.offers):
            own = {"role": "cluster", "address": self.layout.addresses[rank], "ranks": []}
            host = hosts.setdefault(offer.host, self._peers[rank].facts | own)
            host["ranks"].append({"rank": rank, "pid": offer.pid})
        return list(hosts.values())

    def peer(self, host: int = 0) -> Peer:
        if error := self._peers[host].error:
            raise error
        return self._peers[host]

    def start(self, seat: Seat, variant: str | None) -> Handle:
        handle = super().start(seat, variant)
        self._residents += [handle] * seat.resident
        return handle

    def diagnose(self, error: LanebenchError) -> LanebenchError:
        """A complaint may be about a rank that has died or stalled, which ends the job."""
        peers = {peer.wire.fileno(): peer for peer in self._peers.values()}
        for descriptor, _ in self._hangups.poll(0)[:1]:
            self.fatal = PeerLostError(
                f"{peers[descriptor].wire.peer} died.",
                "Look at that host's log (dmesg) for the out-of-memory killer or a crash.",
            )
        self.fatal = self.fatal or next((it.error for it in peers.values() if it.error), None)
        self.fatal = self.fatal or (error if self._in_mpi() else None)
        return self.fatal or error

    def interrupt_if_whole(self) -> None:
        """A launcher sends SIGTERM at Ctrl-C, but also when a rank has died, which is the news."""
        if not self.fatal and not self._hangups.poll(0):
            signal.raise_signal(signal.SIGINT)

    def stop_workers(self) -> None:
        self._stuck |= self._in_mpi()
        self._residents.clear()
        if not self.fatal:
            super().stop_workers()

    def close(self) -> None:
        """The ranks stay until `dismiss`, since the launcher ends the job when they go."""

    def dismiss(self, status: int) -> None:
        whole = len(self._peers) == len(self._ports) and not (self.fatal or self._stuck)
        for peer in self._peers.values():
            peer.leave({"exit": status, "orderly": whole})

    def _in_mpi(self) -> bool:
        return any(not (each.opening or each.answer) for each in self._residents)


def take_part(read: Callable[[], Given], conduct: Callable[[Ranks], int]) -> int:
    """Every rank calls this, and gets the exit status. Bad usage is raised on rank 0 alone."""
    try:
        mpi = load_mpi()
    except UsageError:
        if not launched_rank():
            raise
        return _let_rank_0_speak()
    pid, witness = _fork_witness(read, conduct)
    world = World(mpi)
    witness.send({}, LAUNCH_S)
    if world.rank:
        witness.close()
    _refer_signals(None if world.rank else pid)
    try:
        starter().require_joined(world.size, world.library)
        return _serve(world, read(), witness)
    except UsageError:
        if world.rank:
            return _BAD_USAGE
        if world.size == 1 and launched_rank():
            return _let_rank_0_speak()
        raise
    except (LanebenchError, OSError, MemoryError) as error:
        time.sleep(bool(world.rank))  # another rank speaks only if rank 0 has not ended the job
        print(f"error: rank {world.rank}: {explain(error)}", file=sys.stderr, flush=True)
        time.sleep(0.1)  # for the launcher to pass that on
        world.abort(1)
    finally:
        world.finish()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)  # every rank has had its last word
            os.waitpid(pid, 0)


def _let_rank_0_speak() -> int:
    time.sleep(1)  # some launchers end the job at the first exit
    return _BAD_USAGE


def _refer_signals(witness: int | None) -> None:
    """Ctrl-C reaches every rank, as SIGINT or SIGTERM. The witness ends the run, and tells them."""

    def refer(number: int, frame: object) -> None:
        if number == signal.SIGTERM:
            signal.alarm(_TERM_S)
        if witness:
            os.kill(witness, _TERMINATING if number == signal.SIGTERM else number)

    signal.signal(signal.SIGINT, refer)
    signal.signal(signal.SIGTERM, refer)


def _serve(world: World, given: Given, witness: Wire) -> int:
    headcount, own = headcount_of(given), catalogue.of_transport("rdma")
    rdma = Options(4096, 2, settings={each.key: given.one(each) for each in own})
    offer = msgspec.to_builtins(Offer.read(Topology.read(), rdma))
    mine = [offer, f"{__version__} {given.command_line('')}", secrets.token_hex(16)]
    shared = world.share([*mine, load.pid_space()], LAUNCH_S)
    plain, commands, proposed, spaces = zip(*shared, strict=True)
    if len(set(commands)) > 1:
        raise UsageError(
            "the ranks differ in their flags, or in their version of lanebench.",
            "Start the same command on every host.",
        )
    offers = msgspec.convert(plain, list[Offer])
    here = spaces[world.rank]
    load.name_ranks(it.pid for it, space in zip(offers, spaces, strict=True) if space == here)
    layout = lay_out(headcount, offers)
    try:
        interpreters = interpreters_of(variants_of(given))
        doorway = serve.open_doorway(layout.addresses[world.rank], 0, proposed[0])
    except UsageError as error:  # which the other ranks have not met
        raise LanebenchError(str(error)) from None
    with contextlib.closing(doorway):
        ports = world.share(doorway.bound and doorway.bound[1], LAUNCH_S)
        if not world.rank:
            brief = _Brief(offers, ports, proposed[0], world.library)
            witness.send(msgspec.to_builtins(brief), LAUNCH_S)
        policy = serve.Policy(
            proposed[0],
            0,
            name=layout.describe(world.rank),
            is_rank=True,
            interpreters=interpreters,
        )
        verdict = serve.serve_one(doorway, policy, lambda text: None, LAUNCH_S)
    if not verdict:
        raise PeerLostError("the process that keeps the record has gone.", "Look at rank 0's host.")
    if not verdict["orderly"]:
        world.abort(verdict["exit"])
    return int(verdict["exit"])


def _fork_witness(read: Callable[[], Given], conduct: Callable[[Ranks], int]) -> tuple[int, Wire]:
    """Its process id, and a wire to it. Every rank calls this before MPI starts, while forking is
    safe and the ranks are not yet known. The child is the deadline of that start; then, unless it
    is given a job, it ends when the wire is closed."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, Wire(ours, "the witness")
    try:
        os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, _TERMINATING):
            signal.signal(number, signal.SIG_IGN)
        # The launcher learns of a rank's death when the rank's descriptors close.
        ours.close()
        os.closerange(3, theirs.fileno())
        os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        if brief := _await_brief(Wire(theirs, "rank 0", GIB)):
            ranks, status = Ranks(read(), brief), 1
            signal.signal(_TERMINATING, lambda *_: ranks.interrupt_if_whole())
            try:
                status = conduct(ranks)
            finally:
                ranks.dismiss(status)
    except (LanebenchError, BrokenPipeError):
        pass  # The rank has no use for it, or the launcher has gone.
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _await_brief(parent: Wire) -> _Brief | None:
    try:
        parent.recv(LAUNCH_S + 2 * bool(launched_rank()))  # rank 0's speaks first
    except LanebenchError:
        if not launched_rank():
            cause = "failed to start" if parent.ended else f"did not start within {LAUNCH_S:g} s"
            remedy = f"Check that every host is up, and runs the same MPI. {starter().remedy}"
            print(f"error: MPI {cause}.\n  {remedy}", file=sys.stderr, flush=True)
        if not parent.ended:
            os.kill(os.getppid(), signal.SIGKILL)
        return None
    return msgspec.convert(parent.recv(4 * LAUNCH_S), _Brief)
