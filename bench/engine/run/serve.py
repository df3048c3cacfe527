"""The far end of a run: it starts fresh workers for one client at a time, and relays their calls.

All that a client sends is checked here. It can name cases and the steps of a trial, and no more.
"""

import contextlib
import socket
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from lanebench.bench.engine.case import MAX_LINKS, Case
from lanebench.bench.engine.plan import catalogue, needs
from lanebench.bench.engine.plan.cast import SERVER, Seat
from lanebench.bench.engine.run.control import Control
from lanebench.bench.engine.run.peer import PROTOCOL
from lanebench.bench.engine.run.protocol import AnyCall, Open
from lanebench.bench.engine.run.workers import Process, Resident
from lanebench.bench.engine.workload import load, spec_of
from lanebench.bench.host import facts
from lanebench.bench.host.cards import node_of_card
from lanebench.bench.host.cpus import pick_cpus, require_allowed
from lanebench.bench.host.python import OURS, Interpreter
from lanebench.bench.host.topology import Topology
from lanebench.errors import (
    ConfigurationError,
    LanebenchError,
    OutOfMemoryError,
    PeerLostError,
    UnreachableError,
    UsageError,
    explain,
)
from lanebench.settings import Role
from lanebench.transports.library import registry
from lanebench.transports.meeting.addresses import (
    Address,
    is_loopback,
    join_host_port,
    local_host,
    remote_host,
)
from lanebench.transports.meeting.doorway import Doorway
from lanebench.transports.meeting.wire import Frame, Wire, wait_for
from lanebench.units import format_size

#: The longest that a silent client can keep others out, whatever timeout it asks for.
_MOST_SILENCE_S = 600


@dataclass(frozen=True)
class Policy:
    token: str | None
    max_memory_bytes: int
    #: For the lanes' own connections; 0 lets the kernel choose.
    data_port: int = 0
    #: What its errors start with.
    name: str = field(default_factory=lambda: f"on {socket.gethostname()}")
    #: A cluster's rank also runs clients, and lanes that stay on its host.
    is_rank: bool = False
    #: What the workers of each variant run in, by its name. Only this host's own user says so.
    interpreters: Mapping[str, Interpreter] = field(default_factory=dict)


def open_doorway(bind: str, port: int, token: str | None) -> Doorway:
    try:
        doorway = Doorway(Address(join_host_port(bind, port), (bind, port)), PROTOCOL, token)
    except ConfigurationError as error:
        raise UsageError(str(error)) from None
    if not token and not is_loopback(bind):
        doorway.close()
        raise UsageError(
            f"serving on {bind} would let anyone who can reach it load this host.",
            "Set LANEBENCH_TOKEN, or give --token-file, with the same secret at both ends.",
        )
    return doorway


def serve_one(
    doorway: Doorway, policy: Policy, log: Callable[[str], None], patience_s: float
) -> Frame | None:
    """Wait for a client, and serve it until it goes. Returns its last word, if it had one."""
    session = _Session(*doorway.admit(patience_s), policy, log)
    log(f"{session.client.wire.peer} connected")
    try:
        while session.step():
            if admitted := doorway.try_admit():
                cause = f"the server is busy with {session.client.wire.peer}."
                admitted[0].send_error(UnreachableError(cause, "Try again when that run ends."))
                admitted[0].close()
            controls = session.controls()
            wake = min(each.patient_until() for each in controls)
            wait_for([*doorway.sources(), *(each.wire for each in controls)], wake, longest_s=60)
    finally:
        session.close()
    log(f"{session.client.wire.peer} left")
    return session.last_word


class _Session:
    def __init__(
        self, wire: Wire, hello: Frame, policy: Policy, log: Callable[[str], None]
    ) -> None:
        asked = hello.get("timeout_s")
        timeout_s = min(asked, _MOST_SILENCE_S) if isinstance(asked, int | float) else 10
        self.client = Control(wire, timeout_s)
        self.last_word: Frame | None = None
        self._policy, self._log, self._topology = policy, log, Topology.read()
        self._workers: dict[int, Process | Resident] = {}
        #: The workers that owe an answer.
        self._busy: set[int] = set()
        self._held_bytes = Counter[object]()
        self._allowed_bytes = min(policy.max_memory_bytes, facts.free_memory_bytes())
        variants = {"variants": list(policy.interpreters)} if policy.interpreters else {}
        with contextlib.suppress(LanebenchError):
            self.client.send({"result": facts.describe(self._topology) | variants})

    def controls(self) -> list[Control]:
        return [self.client, *(each for each in self._workers.values() if not each.error)]

    def step(self) -> bool:
        """Pass on what is waiting, either way. False when the client has gone."""
        try:
            match self.client.poll():
                case {"leave": dict(word)}:
                    self.last_word = word
                    return False
                case {"stop": True}:
                    self._stop_workers()
                    self.client.send({"result": None})
                case {"worker": int(number), "call": call} if number not in self._busy:
                    self._relay(number, call)
                case dict():
                    raise self.client.wire.garbage("a call that does not exist, or out of turn")
            for number, worker in self._workers.items():
                worker.pump()
                if number in self._busy and (worker.handle.error or worker.handle.answer):
                    self._answer(number, worker)
        except LanebenchError as error:
            if not isinstance(error, PeerLostError):
                self._log(str(error))
                self.client.send_error(error)
            return False
        return True

    def close(self) -> None:
        self._stop_workers()
        self.client.close()

    def _relay(self, number: int, frame: object) -> None:
        try:
            call = msgspec.convert(frame, AnyCall)
            if isinstance(call, Open):
                call = self._vet(number, call)
                if number not in self._workers:
                    self._workers[number] = self._start(call.seat, Case(call.case).variant)
            self._workers[number].handle.call(call)
            self._busy.add(number)
        except (msgspec.ValidationError, KeyError):
            raise self.client.wire.garbage("a call that does not exist, or out of turn") from None
        except Exception as error:
            self._report(number, explain(error), died=False)

    def _start(self, seat: Seat, variant: str | None) -> Process | Resident:
        python = self._policy.interpreters.get(variant or "", OURS)
        if not seat.resident:
            return Process(seat.role, seat.cpus, self.client.silence_s, python)
        if python != OURS:
            raise ConfigurationError(
                "this case runs inside the ranks, so it cannot have another Python or variables.",
                "Use --collective gloo, or measure each in a job of its own and compare the runs.",
            )
        return Resident(seat.role, seat.cpus, self.client.silence_s)

    def _answer(self, number: int, worker: Process | Resident) -> None:
        self._busy.remove(number)
        if worker.handle.error:
            self._report(number, worker.handle.error, worker.handle.died)
        else:
            self.client.send({"worker": number, **(worker.handle.answer or {})})

    def _report(self, number: int, error: LanebenchError, died: bool) -> None:
        self._log(f"{error.status}: {error}")
        message = f"{self._policy.name}: {error}"
        self.client.send(
            {"worker": number, "failed": error.status, "message": message, "died": died}
        )

    def _vet(self, number: int, call: Open) -> Open:
        case, seat = catalogue.read_case(call.case), call.seat
        case = case.replace(**{each.key: None for each in catalogue.with_role(Role.FILE)})
        if case.layer not in load(case.workload).layers:
            raise ConfigurationError(f"{case.workload} has no layer {case.layer}.")
        for link in call.links:
            if link.lane not in case.lanes or not 1 <= link.connections <= MAX_LINKS:
                raise ConfigurationError("the case has no such link.")
            can = registry.load(link.lane).capabilities
            if not (self._policy.is_rank or (can.crosses_hosts and seat.role == SERVER)):
                remedy = "Use tcp or rdma."
                raise ConfigurationError(f"{link.lane} cannot reach another host.", remedy)
        if not self._policy.is_rank and (seat.resident or seat.role != SERVER):
            raise ConfigurationError("only a cluster's rank takes that seat.")
        seat = msgspec.structs.replace(seat, cpus=self._cpus(case, seat))
        self._hold(number, case, call)
        host, policy = local_host(self.client.wire.socket), self._policy
        return Open(
            call.key, case.values, seat, call.links, [], policy.token, host, policy.data_port
        )

    def _cpus(self, case: Case, seat: Seat) -> tuple[int, ...]:
        topology = self._topology
        require_allowed(seat.cpus, topology)
        cpus = seat.cpus
        if not cpus:
            client = remote_host(self.client.wire.socket)
            node = node_of_card(topology, seat.card, client) if seat.card else None
            cpus = pick_cpus(topology, topology.default_pair(node)[1], case.server_threads, ())
        if case.wait == "spin" and len(cpus) < case.server_threads:
            raise ConfigurationError(
                f"{case.server_threads} threads cannot spin on {len(cpus)} CPU(s).",
                "Use --wait block, or fewer --server-threads.",
            )
        return cpus

    def _hold(self, number: int, case: Case, call: Open) -> None:
        """Count the case's memory with that of all that are open."""
        spec, held = spec_of(case), self._held_bytes.copy()
        table_bytes = spec.server_bytes
        held[number, "interpreter"] = needs.INTERPRETER_BYTES
        held[number, spec.server_memory_key or case] = table_bytes
        held[number] += needs.server_bytes(case, call.links) - table_bytes
        if not self._policy.is_rank and held.total() > self._allowed_bytes:
            raise OutOfMemoryError(
                f"the case needs {format_size(held.total())}, and the server allows "
                f"{format_size(self._allowed_bytes)}.",
                f"Lower {spec.memory_flags}, or raise its --max-memory.",
            )
        self._held_bytes = held

    def _stop_workers(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        self._busy.clear()
        self._held_bytes.clear()
        self._allowed_bytes = min(self._policy.max_memory_bytes, facts.free_memory_bytes())
