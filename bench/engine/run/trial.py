"""One trial: fresh pinned processes hold many cases open, which take turns in shuffled blocks.

The trial plays what it is told. Each case's procedure decides which blocks come next.
"""

import contextlib
import itertools
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.plan.batches import process_of
from lanebench.bench.engine.plan.cast import CLIENT, Cast, Pairing, Seat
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
from lanebench.bench.engine.workload import Input
from lanebench.errors import CorruptError, LanebenchError, explain
from lanebench.native.bindings import lib, memory_file
from lanebench.transports.meeting.addresses import join_host_port, split_host_port

_T = TypeVar("_T")


class CaseError(Exception):
    """A case has failed, and its workers with it."""

    def __init__(self, case: Case, error: LanebenchError, opening: bool) -> None:
        self.case, self.error, self.opening = case, error, opening


@dataclass
class Played:
    """All that the workers said about one case in one trial, before any arithmetic."""

    key: int
    case: Case
    cast: Cast
    blocks: list[Block] = field(default_factory=list)
    #: In the order of the cast's seats.
    reports: list[EndReport] = field(default_factory=list)
    #: The settings that its procedure chose in this trial, such as the rate, by key.
    chosen: dict[str, Any] = field(default_factory=dict)
    #: The highest load that met the limits, if its procedure looked for one and found it.
    capacity_per_s: float | None = None
    #: Whatever else its procedure wants to keep.
    outcome: Any = None
    #: Every case of its trial, and so itself too.
    rivals: Sequence["Played"] = field(default=(), repr=False, compare=False)

    @property
    def measured(self) -> Case:
        """The case, with the settings that were chosen."""
        return self.case.replace(**self.chosen) if self.chosen else self.case


@dataclass
class Match:
    """A trial of its own for some hosts, whose failure does not end the trial that it is in."""

    hosts: tuple[int, ...]
    programmes: Sequence["Programme"]
    played: list[Played] = field(default_factory=list)
    error: LanebenchError | None = None


#: A pass of the case itself, or matches of disjoint hosts, which are played side by side.
Step = Pass | Sequence[Match]
#: The steps of each round. Those of one round have been played before the next is asked for.
Rounds = Iterator[Sequence[Step]]


class Programme(Protocol):
    """What a trial is told about a case. The procedures are such."""

    case: Case
    cast: Cast
    given: Input

    def opening(self) -> Case:
        """The case as the workers are to open it."""

    def phases(self, played: Played) -> Sequence[Rounds]:
        """Every case of the trial ends one phase before any begins the next."""


class Trial:
    """`before_step` is called at times when nothing is being timed."""

    def __init__(
        self,
        programmes: Sequence[Programme],
        launcher: Launcher,
        number: int,
        before_step: Callable[[], None] = lambda: None,
    ) -> None:
        self.played = [Played(key, each.case, each.cast) for key, each in enumerate(programmes)]
        for each in self.played:
            each.rivals = self.played
        self._programmes, self._launcher, self._before_step = programmes, launcher, before_step
        self._random = random.Random(f"{programmes[0].case.seed} {number}")
        self._handles: dict[object, Handle] = {}
        self._input_files: dict[Input, int] = {}
        self._serials = itertools.count()

    def run(self) -> None:
        """However this ends, `played` has the blocks so far, and no worker is left."""
        with contextlib.ExitStack() as self._held:
            self._held.callback(self._launcher.stop_workers)
            for each in self.played:
                with self._blaming(each):
                    self._start(each)
            for each in self.played:
                with self._blaming(each, opening=True):
                    self._open(each)
            phases = (self._programmes[each.key].phases(each) for each in self.played)
            for phase in zip(*phases, strict=True):
                self._take_turns(phase)
            for each in self.played:
                with self._blaming(each):
                    each.reports = self._call_all(each, Describe(each.key), EndReport)

    def _take_turns(self, phase: Sequence[Rounds]) -> None:
        for number, steps in enumerate(itertools.zip_longest(*phase, fillvalue=())):
            turns = [(it, step) for it, own in zip(self.played, steps, strict=True) for step in own]
            self._random.shuffle(turns)
            luck = self._random.getrandbits(48)
            for each, step in turns:
                self._before_step()
                with self._blaming(each):
                    if isinstance(step, Pass):
                        own = {"luck": luck, "shares_copies": each.cast.shares_copies}
                        self._play(each, msgspec.structs.replace(step, **own), number)
                    else:
                        self._play_matches(step)

    def _play_matches(self, matches: Sequence[Match]) -> None:
        """Each has the connections to its hosts to itself, so each can have a thread."""
        with ThreadPoolExecutor(len(matches)) as pool:
            list(pool.map(self._play_match, matches))
        for error in filter(None, (each.error for each in matches)):
            self._launcher.diagnose(error)
        if self._launcher.fatal:
            raise self._launcher.fatal

    def _play_match(self, match: Match) -> None:
        trial = Trial(match.programmes, loan := self._launcher.lend(match.hosts), 0)
        try:
            trial.run()
            match.played = trial.played
        except CaseError as failure:
            loan.discard_workers()
            match.error = failure.error

    @contextlib.contextmanager
    def _blaming(self, each: Played, opening: bool = False) -> Iterator[None]:
        try:
            yield
        except (LanebenchError, OSError, MemoryError) as error:
            raise CaseError(each.case, self._launcher.diagnose(explain(error)), opening) from None

    def _start(self, each: Played) -> None:
        for seat in each.cast.seats:
            if (process := process_of(each.case, seat)) not in self._handles:
                self._handles[process] = self._launcher.start(seat, each.case.variant)

    def _open(self, each: Played) -> None:
        programme = self._programmes[each.key]
        case, cast, given = programme.opening(), each.cast, programme.given
        secret = self._launcher.token if case.peer else None
        with contextlib.ExitStack() as held:
            floor = _file(held, bytes(lib.FLOOR_BYTES)) if cast.probed else -1
            calls, descriptors = {}, {}
            for seat in cast.seats:
                files = {"floor": floor} if seat in cast.probed else {}
                if seat in cast.clients and given.data:
                    files["input"] = self._input_file(given)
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

    def _input_file(self, given: Input) -> int:
        if given not in self._input_files:
            self._input_files[given] = _file(self._held, given.data)
        return self._input_files[given]

    def _play(self, each: Played, plan: Pass, number: int) -> None:
        call = Play(each.key, plan, blocks.lead_in_s(plan), next(self._serials))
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
