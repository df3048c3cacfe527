"""The far end of a two-node run: one client at a time, and a fresh worker for each trial.

All that a client sends is checked here. It can name a case and the steps of a trial, and no more.
"""

import contextlib
import ipaddress
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from lanebench.bench import host, lanes, workloads
from lanebench.bench.case import LIMITS, STORAGE, Case
from lanebench.bench.control import Control
from lanebench.bench.peer import PROTOCOL
from lanebench.bench.placement import pick_cpus, require_allowed, shares_cpus
from lanebench.bench.topology import Topology
from lanebench.bench.workers import Worker
from lanebench.errors import (
    ConfigurationError,
    LanebenchError,
    OutOfMemoryError,
    PeerLostError,
    UnreachableError,
    UsageError,
    explain,
)
from lanebench.transports import registry
from lanebench.transports.addresses import Address, join_host_port
from lanebench.transports.doorway import Doorway
from lanebench.transports.wire import Frame, Wire, wait_for
from lanebench.units import format_size

#: The longest that a silent client can keep others out, whatever timeout it asks for.
_MOST_SILENCE_S = 600
_RELAYED = {
    "connect": {"address"},
    "run": {"name", "duration_s", "count"},
    "report": set[str](),
    "close": set[str](),
}


@dataclass(frozen=True)
class Policy:
    bind: str
    port: int
    #: For the lanes' own connections; 0 lets the kernel choose.
    data_port: int
    token: str | None
    max_memory_bytes: int
    once: bool


def serve(policy: Policy, log: Callable[[str], None]) -> None:
    with contextlib.closing(_open_doorway(policy)) as doorway:
        assert doorway.bound
        log(f"listening on {join_host_port(*doorway.bound)}")
        session: _Session | None = None
        try:
            while True:
                if session and not session.step(log):
                    session.close()
                    log(f"{session.client.wire.peer} left")
                    session = None
                    if policy.once:
                        return
                if (admitted := doorway.try_admit()) and session:
                    _turn_away(admitted[0], session)
                elif admitted:
                    log(f"{admitted[0].peer} connected")
                    session = _Session(*admitted, policy)
                controls = session.controls() if session else []
                wake = min((each.next_duty() for each in controls), default=time.monotonic() + 60)
                wires = [*doorway.sources(), *(control.wire for control in controls)]
                wait_for(wires, wake, longest_s=60)
        finally:
            if session:
                session.close()


def _open_doorway(policy: Policy) -> Doorway:
    address = Address(join_host_port(policy.bind, policy.port), (policy.bind, policy.port))
    try:
        found = socket.getaddrinfo(policy.bind, policy.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"--bind {policy.bind}: {error}.", "Give an address of this host."
        ) from None
    if not policy.token and not all(ipaddress.ip_address(each[4][0]).is_loopback for each in found):
        raise UsageError(
            f"serving on {policy.bind} would let anyone who can reach it load this host.",
            "Set LANEBENCH_TOKEN, or give --token-file, with the same secret at both ends.",
        )
    try:
        return Doorway(address, PROTOCOL, policy.token)
    except ConfigurationError as error:
        raise UsageError(str(error)) from None


def _turn_away(wire: Wire, session: "_Session") -> None:
    cause = f"the server is busy with {session.client.wire.peer}."
    wire.send_error(UnreachableError(cause, "Try again when that run ends."))
    wire.close()


class _Session:
    def __init__(self, wire: Wire, hello: Frame, policy: Policy) -> None:
        timeout_s = hello.get("timeout_s")
        sane = isinstance(timeout_s, int | float) and timeout_s >= LIMITS["timeout_s"][0]
        self.client = Control(wire, min(hello["timeout_s"], _MOST_SILENCE_S) if sane else 10)
        self._policy, self._topology = policy, Topology.read()
        self._worker: Worker | None = None
        self._awaiting = self._connected = False
        with contextlib.suppress(LanebenchError):
            self.client.send({"result": host.describe(self._topology)})

    def controls(self) -> list[Control]:
        return [self.client, self._worker] if self._worker else [self.client]

    def step(self, log: Callable[[str], None]) -> bool:
        """Pass on what is waiting, either way. False when the client has gone."""
        try:
            self.client.beat()
            frame = self.client.poll()
            try:
                if frame:
                    self._obey(frame)
                if self._worker:
                    self._worker.beat()
                    if answer := self._worker.poll():
                        self._awaiting = False
                        self.client.send(answer)
            except Exception as error:
                failure = explain(error)
                log(f"{failure.status}: {failure}")
                self.client.send_error(type(failure)(f"on {socket.gethostname()}: {failure}"))
                self._stop_worker()
        except LanebenchError as error:
            if not isinstance(error, PeerLostError):
                log(str(error))
                self.client.send_error(error)
            return False
        return True

    def close(self) -> None:
        self._stop_worker()
        self.client.wire.close()

    def _obey(self, frame: Frame) -> None:
        call = frame.get("call")
        if call == "stop":
            self._stop_worker()
            self.client.send({"stopped": True})
        elif call == "start" and isinstance(frame.get("case"), dict):
            self._stop_worker()
            self._start(self._vet(Case.from_json(frame["case"])))
        elif isinstance(call, str) and _RELAYED.get(call) == frame.keys() - {"call"}:
            if self._worker:  # or else it has failed, and the client has been told
                self._relay(self._worker, call, frame)
        else:
            raise self.client.wire.garbage("a call that does not exist")

    def _relay(self, worker: Worker, call: str, frame: Frame) -> None:
        """Calls must not pile up in the worker, nor lanes beyond those that were allowed for."""
        if self._awaiting or (call == "connect") == self._connected:
            raise self.client.wire.garbage(f"the call {call} out of turn")
        self._awaiting = self._connected = True
        worker.send(frame)

    def _vet(self, case: Case) -> Case:
        case = replace(case, keys=None, trace=None)
        workload = workloads.load(case.workload)
        if case.layer not in workload.layers:
            raise ConfigurationError(f"{case.workload} has no layer {case.layer!r:.40}.")
        if case.layer != STORAGE and not registry.load(case.transport).capabilities.crosses_hosts:
            raise ConfigurationError(
                f"{case.transport} cannot reach another host.", "Use tcp or rdma."
            )
        require_allowed(case.server_cpus, self._topology)
        if not case.server_cpus:
            best = self._topology.default_pair()[1]
            case = replace(
                case, server_cpus=pick_cpus(self._topology, best, case.server_threads, ())
            )
        if case.wait == "spin" and shares_cpus(case):
            raise ConfigurationError(
                f"{case.server_threads} threads cannot spin on {len(case.server_cpus)} CPU(s).",
                "Use --wait block, or fewer --server-threads.",
            )
        allowed_bytes = min(self._policy.max_memory_bytes, host.free_memory_bytes())
        if (needed_bytes := lanes.server_bytes(case)) > allowed_bytes:
            raise OutOfMemoryError(
                f"the case needs {format_size(needed_bytes)}, and the server allows "
                f"{format_size(allowed_bytes)}.",
                "Lower --rows, --size or --slots, or raise its --max-memory.",
            )
        return case

    def _start(self, case: Case) -> None:
        self._worker = Worker("server", case.server_cpus, self.client.silence_s)
        self._awaiting, self._connected = True, False
        place = {"host": self.client.wire.socket.getsockname()[0], "port": self._policy.data_port}
        roles = {"role": "server", "index": 0, "secret": self._policy.token}
        self._worker.send({"call": "prepare", "case": case.to_json(), **roles, **place})

    def _stop_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.stop()
