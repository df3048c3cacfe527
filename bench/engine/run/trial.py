"""One trial: fresh pinned processes hold many cases open, which take turns in shuffled blocks."""

import contextlib
import itertools
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from lanebench.bench import workloads
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.plan.batches import process_of
from lanebench.bench.engine.plan.cast import CLIENT, Cast, Pairing, Seat
from lanebench.bench.engine.plan.product import Plan
from lanebench.bench.engine.run import blocks
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.launcher import Launcher
from lanebench.bench.engine.run.protocol import (
    FELLOW,
    Call,
    Connect,
    Describe,
    EndReport,
    Open,
    Play,
    Turn,
)
from lanebench.bench.engine.run.workers import Handle, gather
from lanebench.bench.engine.workload import Knob
from lanebench.errors import CorruptError, LanebenchError, explain
from lanebench.native.bindings import lib, memory_file
from lanebench.transports.meeting.addresses import join_host_port, split_host_port

_T = TypeVar("_T")


class CaseError(Exception):
    """A case has failed, and its workers with it."""

    def __init__(self, case: Case, error: LanebenchError, opening: bool) -> None:
        self.case, self.error, self.opening = case, error, opening


@dataclass(frozen=True)
class Searched:
    """How one trial's search ended."""

    knob: Knob
    #: The highest load that held; or if none did, the lightest.
    per_s: float
    held: bool
    #: The blocks at that load on which the verdict rests, and all that were played at each load.
    kept: list[Block]
    tried: Mapping[float, list[Block]]
    #: Whether the limit was met only without one block.
    stalled: bool

    @property
    def load(self) -> float:
        return self.per_s / self.knob.per_s


@dataclass
class Played:
    """All that the workers said about one case in one trial, before any arithmetic."""

    key: int
    case: Case
    cast: Cast
    blocks: list[Block] = field(default_factory=list)
    #: In the order of the cast's seats.
    reports: list[EndReport] = field(default_factory=list)
    searched: Searched | None = None

    @property
    def measured(self) -> Case:
        """The case, at the load that its search ended on."""
        found = self.searched
        return self.case.replace(**{found.knob.key: found.load}) if found else self.case

    def take(self, searched: Searched) -> None:
        """The blocks that bore out its search stand for the case."""
        self.searched = searched
        self.blocks += [replace(block, round=n) for n, block in enumerate(searched.kept)]


#: Gives a case's passes for each round. The blocks of one are in `Played` before the next is asked.
Schedule = Callable[[Played], Iterator[list[Pass]]]


class Trial:
    def __init__(self, plan: Plan, cases: Sequence[Case], launcher: Launcher, number: int) -> None:
        self.played = [Played(key, case, plan.site.cast(case)) for key, case in enumerate(cases)]
        self._inputs, self._launcher = plan.inputs, launcher
        self._random = random.Random(f"{cases[0].seed} {number}")
        self._handles: dict[object, Handle] = {}
        self._input_files: dict[str, int] = {}
        self._serials = itertools.count()

    def run(self, search: Schedule = lambda played: iter(())) -> None:
        """However this ends, `played` has the blocks so far, and no worker is left."""
        with contextlib.ExitStack() as self._held:
            self._held.callback(self._launcher.stop_workers)
            for each in self.played:
                with self._blaming(each):
                    self._start(each)
            for each in self.played:
                with self._blaming(each, opening=True):
                    self._open(each)
            # All warm up first, as only a warm-up leaves the rows of a shared table whole.
            for each in self.played:
                self._play(each, Pass(Manner.WARMUP, each.case.warmup_s, untimed=True), 0)
            self._take_turns([each for each in self.played if each.case.search], search)
            self._play_rounds()
            for each in self.played:
                with self._blaming(each):
                    each.reports = self._call_all(each, Describe(each.key), EndReport)

    def _play_rounds(self) -> None:
        self._take_turns(self.played, self._rounds)

    def _rounds(self, each: Played) -> Iterator[list[Pass]]:
        given, found = self._inputs[each.case.workload], each.searched
        for passes in blocks.rounds(each.measured, given, each.cast.local, each.blocks):
            if found:
                lacking = (plan for plan in passes if plan.manner is not found.knob.manner)
                yield [msgspec.structs.replace(plan, load=found.load) for plan in lacking]
            else:
                yield passes

    def _take_turns(self, played: Sequence[Played], schedule: Schedule) -> None:
        for number, passes in enumerate(
            itertools.zip_longest(*map(schedule, played), fillvalue=[])
        ):
            turns = [(it, plan) for it, own in zip(played, passes, strict=True) for plan in own]
            self._random.shuffle(turns)
            luck = self._random.getrandbits(48)
            for each, plan in turns:
                self._play(each, msgspec.structs.replace(plan, luck=luck), number)

    @contextlib.contextmanager
    def _blaming(self, each: Played, opening: bool = False) -> Iterator[None]:
        try:
            yield
        except (LanebenchError, OSError, MemoryError) as error:
            raise CaseError(each.case, self._launcher.diagnose(explain(error)), opening) from None

    def _start(self, each: Played) -> None:
        for seat in each.cast.seats:
            if (process := process_of(each.case, seat)) not in self._handles:
                self._handles[process] = self._launcher.start(seat)

    def _open(self, each: Played) -> None:
        case, cast = each.case, each.cast
        if case.search:
            knob = workloads.load(case.workload).knob(case, self._inputs[case.workload])
            case = case.replace(**{knob.key: knob.opening})
        secret = self._launcher.token if case.peer else None
        with contextlib.ExitStack() as held:
            floor = _file(held, bytes(lib.FLOOR_BYTES)) if cast.probed else -1
            calls, descriptors = {}, {}
            for seat in cast.seats:
                files = {"floor": floor} if seat in cast.probed else {}
                if seat in cast.clients and self._inputs[case.workload].data:
                    files["input"] = self._input_file(case.workload)
                links = cast.links_of(seat)
                calls[seat] = Open(each.key, case.values, seat, links, list(files), secret)
                descriptors[seat] = list(files.values())
            addresses = self._call(each, calls, dict[str, str], descriptors)

        def address(link: Pairing) -> str:
            listening, host = addresses[link.server][link.lane], cast.seats[link.server].host
            if host is None or not needs.capabilities(link.lane).crosses_hosts:
                return listening
            # Its own name for itself may not reach it.
            return join_host_port(self._launcher.peer(host).host, split_host_port(listening)[1])

        fellows = [own[FELLOW] for own in addresses if FELLOW in own]
        dialled = {seat: cast.links_of(seat) * (seat.role == CLIENT) for seat in cast.seats}
        connects = {
            seat: Connect(each.key, list(map(address, links)), fellows)
            for seat, links in dialled.items()
        }
        each.reports = self._call(each, connects, EndReport)

    def _input_file(self, workload: str) -> int:
        if workload not in self._input_files:
            self._input_files[workload] = _file(self._held, self._inputs[workload].data)
        return self._input_files[workload]

    def _play(self, each: Played, plan: Pass, number: int) -> None:
        call = Play(each.key, plan, blocks.lead_in_s(plan), next(self._serials))
        with self._blaming(each):
            turns = self._call_all(each, call, Turn)
            clients = [it for turn in turns for it in turn.asked if it.requests]
            servers = [it for turn in turns for it in turn.answered]
            sent, served = (sum(it.requests for it in side) for side in (clients, servers))
            if servers and sent != served:
                raise CorruptError(
                    f"the clients sent {sent} requests, and the server saw {served}.",
                    "The transport lost or repeated messages; do not trust this lane.",
                )
        # Clocks of two hosts are never subtracted. There the clients start together, by a meeting.
        one_clock = len({seat.host for seat in each.cast.clients}) == 1
        first_ns = min(it.start_ns for it in clients)
        window_ns = max((it.start_ns - first_ns) * one_clock + it.window_ns for it in clients)
        floors_ns = [floor_ns for turn in turns for floor_ns in turn.floors_ns]
        window_s = max(window_ns, 1) / 1e9
        each.blocks.append(Block(plan.manner, number, clients, servers, window_s, floors_ns))

    def _call_all(self, each: Played, call: Call, kind: type[_T]) -> list[_T]:
        return self._call(each, dict.fromkeys(each.cast.seats, call), kind)

    def _call(
        self,
        each: Played,
        calls: Mapping[Seat, Call],
        kind: type[_T],
        descriptors: Mapping[Seat, list[int]] = {},
    ) -> list[_T]:
        handles = [self._handles[process_of(each.case, seat)] for seat in calls]
        for handle, (seat, call) in zip(handles, calls.items(), strict=True):
            handle.call(call, descriptors.get(seat, ()))
        answers: list[Any] = gather(handles, self._launcher.lines())
        try:
            return [msgspec.convert(answer, kind, str_keys=True) for answer in answers]
        except msgspec.ValidationError as error:
            remedy = "Use the same lanebench at both ends."
            raise CorruptError(f"a worker's answer is wrong: {error}.", remedy) from None


def _file(held: contextlib.ExitStack, data: bytes) -> int:
    descriptor = memory_file()
    held.callback(os.close, descriptor)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
    return descriptor
