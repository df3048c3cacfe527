"""The cases that a worker holds open, and the calls that the engine makes on each, in order."""

import mmap
import os
import re
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.plan.cast import CLIENT, SERVER, Pairing
from lanebench.bench.engine.run.protocol import (
    FELLOW,
    AnyCall,
    Connect,
    Describe,
    EndReport,
    Open,
    Play,
    Turn,
)
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.lead_in import LeadIn
from lanebench.bench.engine.worker.runners import Buffer, Connection, Post
from lanebench.bench.engine.workload import Seating, crowded, load, spec_of
from lanebench.bench.host import clock, numa
from lanebench.bench.host.limits import Disturbance, read_text
from lanebench.bench.host.load import process_waited_ns
from lanebench.errors import ConfigurationError, CorruptError
from lanebench.native.bindings import ffi, lib
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel, Listener
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry
from lanebench.units import MIB

_FLOOR_LIMIT_NS = 200_000_000
_LONGEST_PRIVATE_COPY = 64 * MIB


class OpenCases:
    """All that one worker holds. `descriptors` fills with those that come with its calls."""

    def __init__(self, cpus: tuple[int, ...], descriptors: list[int]) -> None:
        self._cpus, self._descriptors, self._cases = cpus, descriptors, dict[int, OpenCase]()

    def obey(self, call: AnyCall) -> object:
        match call:
            case Open():
                if finished := self._cases.pop(call.key, None):
                    finished.close()
                self._cases[call.key] = OpenCase(call, self._cpus, self._descriptors)
                return self._cases[call.key].addresses
            case Connect():
                return self._cases[call.key].connect(call)
            case Play():
                return self._cases[call.key].play(call)
            case Describe():
                return self._cases[call.key].describe()


class OpenCase:
    def __init__(self, call: Open, cpus: tuple[int, ...], descriptors: list[int]) -> None:
        self._case = case = Case(call.case)
        self._call, self._cpus = call, cpus
        self._spec = spec_of(case)
        files = {name: _mapped(descriptors.pop(0)) for name in call.files}
        self._floor = ffi.from_buffer(files["floor"]) if "floor" in files else None
        self._lead_in, self._clock_step_ns = LeadIn(case), clock.own_step_ns() or 0
        self._connections: list[Connection] = []
        self._binding: numa.Binding | None = None
        self._listeners: dict[str, Listener] = {}
        self._post = post = Post(case, call.seat.index, cpus, files.get("input", memoryview(b"")))
        post.host = call.host
        self._asker = self._answerer = None
        served = (workload := load(case.workload)).seating is Seating.SERVED
        if served and (call.seat.role == SERVER or not needs.has_server(case)):
            workload.check_server(case)
            self._binding = numa.Binding(case.memory, cpus[0], case.client_cpus)
            with self._binding.allocating():
                self._answerer = post.answerer = runners.make(SERVER, post)
            if store := self._answerer.store:
                self._binding.hold("table", store.rows)
            self._listeners = {lane: self._listen(lane) for lane in {k.lane for k in call.links}}
        if call.seat.role == CLIENT or not case.has_lane:
            self._asker = runners.make(CLIENT, post)
        self.addresses = {lane: listener.address for lane, listener in self._listeners.items()}
        if self._asker and self._asker.address:
            self.addresses[FELLOW] = self._asker.address

    def connect(self, call: Connect) -> EndReport:
        """Every client takes the servers in one order, and every server the lanes, so none waits
        for another that waits for it."""
        dialled = [
            self._keep(link, registry.load(link.lane).connect(address, self._options(link.lane)))
            for link, address in zip(self._call.links, call.addresses, strict=False)
            for _ in range(link.connections)
        ]
        if self._answerer and self._listeners:
            self._answerer.attach(self._accept())
        if self._asker:
            self._asker.attach(dialled)
            self._asker.join(call.fellows)
        self._before = Disturbance.read(self._cpus)
        return self._report([])

    def play(self, call: Play) -> Turn:
        try:
            return self._play(call)
        except CorruptError as error:  # a native loop knows only that the store refused
            store = self._answerer.store if self._answerer else None
            raise (store and store.failure) or error from None

    def _play(self, call: Play) -> Turn:
        plan = call.plan
        runner = self._asker or self._answerer
        assert runner
        floors_ns = [self._probe_floor(2 * call.serial)]
        least_s = self._lead_in.least_s(plan.manner, floors_ns[0])
        lead_in = Pass(plan.manner, max(call.lead_in_s, least_s), untimed=True)
        if plan.manner.alone and self._post.index and crowded(self._case):
            plan = lead_in = Pass(plan.manner, None, 0)
        if not plan.untimed:
            runner.run(lead_in)
        before_ns = process_waited_ns()
        turn = runner.run(plan)
        for first in [*turn.asked, *turn.answered][:1]:
            first.waited_ns += max(process_waited_ns() - before_ns, 0)
        for each in turn.asked:
            each.latency = msgspec.structs.replace(each.latency, step_ns=self._clock_step_ns)
        floors_ns.append(self._probe_floor(2 * call.serial + 1))
        if plan.manner in (Manner.WARMUP, Manner.HEADLINE) and self._spec.audits:
            runner.audit()
        turn.floors_ns = floors_ns if self._floor is not None and self._asker else []
        return turn

    def describe(self) -> EndReport:
        report = self._report(Disturbance.read(self._cpus).warnings_since(self._before))
        if self._binding:
            report.memory_node, report.memory_pages = self._binding.node, self._binding.pages()
            report.warnings += self._binding.doubts(report.memory_pages)
        if self._asker and not self._post.index:
            reply_bytes = self._spec.reply_bytes or 0
            report.copy_floor_ns = _copy_floor_ns(max(self._case.size_bytes, reply_bytes))
        return report

    def close(self) -> None:
        for each in self._connections:
            each.channel.close()

    def _report(self, warnings: list[tuple[str, str]]) -> EndReport:
        # One channel of each lane speaks for it.
        channels = {each.lane: each.channel for each in reversed(self._connections)}
        reports = {lane: instruments.report_of(channel) for lane, channel in channels.items()}
        peak = re.search(r"VmHWM:\s*(\d+)", read_text(Path("/proc/self/status")))
        rates = [each.link_bytes_per_s for each in reports.values() if each.link_bytes_per_s]
        store = self._answerer.store if self._answerer else None
        return EndReport(
            cpus=list(self._cpus),
            lanes={lane: dict(each.facts) for lane, each in reports.items()},
            warnings=[*warnings, *(it for each in reports.values() for it in each.warnings)],
            emulated=any(each.emulated for each in reports.values()),
            link_bytes_per_s=min(rates, default=None),
            path=[name for each in reports.values() for name in each.path],
            path_reason=next(filter(None, (it.no_path_reason for it in reports.values())), None),
            clock_cost_ns=lib.clock_cost_ns(),
            peak_rss_bytes=int(peak[1]) * 1024 if peak else None,
            store_facts=store.facts() if store else None,
        )

    def _options(self, lane: str) -> Options:
        runner, call = self._answerer or self._asker, self._call
        assert runner
        options = needs.options_for(self._case, lane, call.secret, call.seat.role == SERVER)
        return runner.options(options)

    def _listen(self, lane: str) -> Listener:
        transport, call = registry.load(lane), self._call
        transport.check(self._options(lane))
        return transport.listen(transport.fresh_address(call.host, call.port), self._options(lane))

    def _accept(self) -> list[Connection]:
        """The listeners close, so that the next case can have their ports."""
        assert self._binding
        links = sorted(self._call.links, key=lambda link: link.lane)
        with ExitStack() as held, self._binding.allocating():
            for listener in self._listeners.values():
                held.enter_context(listener)
            accepted = [
                self._keep(link, self._listeners[link.lane].accept())
                for link in links
                for _ in range(link.connections)
            ]
        for each in accepted:
            self._binding.hold("ring", instruments.memory_of(each.channel))
        return accepted

    def _keep(self, link: Pairing, channel: Channel) -> Connection:
        if self._case.loop == "native" and not instruments.lane_of(channel):
            raise ConfigurationError(
                f"{link.lane} has no native loop, though its capabilities claim one.",
                'Use --loop python, or declare Capabilities(loops=("python",)) in the plug-in.',
            )
        self._connections.append(Connection(channel, link.lane, link.server, link.connections))
        return self._connections[-1]

    def _probe_floor(self, serial: int) -> float | None:
        if self._floor is None:
            return None
        until_ns = time.monotonic_ns() + _FLOOR_LIMIT_NS
        return lib.floor_probe(self._floor, bool(self._asker), serial, until_ns) or None


def _mapped(descriptor: int) -> memoryview:
    try:
        return memoryview(mmap.mmap(descriptor, 0))
    finally:
        os.close(descriptor)


def _copy_floor_ns(size_bytes: int) -> float:
    """Past any cache a copy's time is in proportion to its size, so a long one is cut short."""
    timed_bytes = min(size_bytes, _LONGEST_PRIVATE_COPY)
    target, source = Buffer(timed_bytes, 0), Buffer(timed_bytes, 1)
    time_ns = float(lib.copy_floor_ns(target.pointer, source.pointer, timed_bytes))
    return time_ns * max(size_bytes / _LONGEST_PRIVATE_COPY, 1)
