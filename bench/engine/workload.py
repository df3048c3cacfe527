"""What a workload tells the engine: its settings, and a description of each of its cases.

A workload is a folder that the table in `bench/workloads/__init__.py` names. The engine looks in
it for these files, and does without those that are marked as optional.

    workload.py   a `Workload` for each of its names
    ends.py       `client(post)` and `server(post)`, which make the `Runner` of each end
    procedure.py  optional: a `Procedure`, if its cases are not played in the usual rounds
    result.py     optional: its `ENTRIES` and `FIGURES`, and a `Recording` that fills them in
    findings.py   optional: a `Findings`, with what reports say about it

Only the first two are imported by a worker, and only `ends.py` may need torch.
"""

import enum
import functools
import importlib
import importlib.util
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from lanebench.bench import workloads
from lanebench.bench.engine.case import FASTEST_RATE, Case
from lanebench.bench.engine.layers import TRANSPORT, Layer
from lanebench.bench.engine.passes import Manner
from lanebench.settings import Setting

_T = TypeVar("_T")
#: Pairs of code and message.
Warnings = list[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Input:
    """A user's file, which the driver reads once."""

    #: What the clients are given.
    data: bytes = b""
    #: The line that tells the user what was read.
    summary: str = ""
    #: What each result is to hold about the file, by the key of its `Entry`.
    own: dict[str, Any] = field(default_factory=dict)
    #: Whether a limit is to be judged, so that no part of the file may be left out.
    whole: bool = False
    #: Whatever else the workload keeps of the file. It stays in the driver.
    source: Any = None


class Seating(enum.Enum):
    """How a cluster's ranks take part in a workload."""

    #: Every worker has a link to every server.
    SERVED = enum.auto()
    #: There are only workers, and they talk among themselves.
    AMONG_WORKERS = enum.auto()
    #: The procedure sets the ranks against each other, two at a time.
    IN_PAIRS = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Spec:
    """All that the engine needs to know about one settled case."""

    #: The size of the largest message, in either direction.
    message_bytes: int
    #: The size of the largest reply, if the server sends payloads of its own.
    reply_bytes: int | None = None
    #: A size that no request has. A message of this size opens and closes a pass.
    marker_bytes: int = 0
    #: What one operation puts on the wire in both directions together, if that is constant.
    wire_bytes: float | None = None
    #: Whether its operations act on the server's region, so that it needs no messages.
    one_sided: bool = False
    #: Whether its payloads start or end in a device, so that it has a `device` stage.
    on_device: bool = False
    #: The names that its ends add to the lane's path.
    path: tuple[str, ...] = ()

    #: The memory that one client and one server need, beside their lanes.
    client_bytes: int = 0
    server_bytes: int = 0
    #: Cases in one process share their `server_bytes` if this is equal, and is not None.
    server_memory_key: object = None
    #: The flags that lower the memory that the case needs.
    memory_flags: str = "--size or --slots"

    #: A process holds only cases for which this is equal.
    process_key: object = None
    #: Whether a cluster's worker must be a thread of its rank, because it calls MPI.
    resident: bool = False
    #: Whether a cluster's worker gets all its rank's CPUs, because it has helper threads that spin.
    unpinned: bool = False
    #: How the ends wait, unless they share a CPU or the user chooses.
    usual_wait: str = "spin"

    #: How many connections each client has to the server.
    connections: int = 1
    #: Whether one client has several operations under way at once.
    overlaps: bool = False
    #: Whether each end has nothing to do but wait for the other, so that both can copy a message.
    shares_copies: bool = False
    #: Whether every client must take part in every pass.
    all_take_part: bool = False
    #: Whether no client can finish an operation before all the others have played their part.
    in_lockstep: bool = False
    #: Whether what a pass wrote is read back after it.
    audits: bool = False
    #: Which of the optional manners, IN_PLACE and STORE, its ends can play.
    manners: tuple[Manner, ...] = ()
    #: The stages that cannot be observed, each with the reason.
    hidden_stages: Mapping[str, str] = field(default_factory=dict)
    #: Why an operation cannot be split into stages at all.
    unsplit: str | None = None
    #: About how long a trial takes to play all of the input, if it must.
    input_s: float = 0
    #: A case that shows, between one worker and one server, how fast a cluster's link is.
    link_probe: Case | None = None


class Knob(NamedTuple):
    """The setting that a search for capacity turns."""

    key: str = Case.rate.key
    #: The operations a second that are offered when the setting is 1.
    per_s: float = 1
    #: The manner of the passes whose latency the setting bears on.
    manner: Manner = Manner.HEADLINE
    #: Its value in the case that workers open. Each pass then brings its own.
    opening: float = FASTEST_RATE


class Pace(NamedTuple):
    """What sets the times at which requests are sent."""

    knob: Knob = Knob()
    #: The length of the pass that keeps to the input's own times, if the input has any.
    timed_s: float | None = None


class Workload:
    """It turns the user's settings into cases. Its methods are called in the order given here."""

    #: What an answer calls it, after "For". If this is empty, its name is used.
    title: ClassVar[str] = ""
    layers: ClassVar[tuple[Layer, ...]] = (TRANSPORT,)
    #: The settings that all its cases have, beside the engine's.
    settings: ClassVar[tuple[Setting[Any], ...]] = ()
    #: Where its defaults are not the settings' own. An empty one is left to `settle`.
    defaults: ClassVar[Mapping[Setting[Any], str]] = {}
    #: The settings that choose this workload when --workload is not given.
    implied_by: ClassVar[tuple[Setting[Any], ...]] = ()
    #: The flags that it adds to `lanebench cluster`, or None if that command does not offer it.
    cluster_settings: ClassVar[tuple[Setting[Any], ...] | None] = None
    seating: ClassVar[Seating] = Seating.SERVED

    def narrow(self, case: Case) -> Case:
        """Fix the settings that this case has no use for. InapplicableError drops the case."""
        return case

    def extra_settings(self, case: Case | None) -> Sequence[Setting[Any]]:
        """The settings that only some of its cases have: this case's, or with None all of them."""
        return ()

    def read_input(self, case: Case) -> Input:
        return Input()

    def settle(self, case: Case, given: Input) -> Case:
        """Fill in the settings that follow from the others and from the input."""
        return case

    def describe(self, case: Case) -> Spec:
        raise NotImplementedError

    def complete(self, case: Case, given: Input) -> Case:
        """A last change, for what depends on the engine's own defaults, such as the duration."""
        return case

    def companions(self, case: Case, may_wait_otherwise: bool) -> Sequence[tuple[str, str]]:
        """Other lanes that its answer needs beside this case, each as a transport and a wait.

        They are added where they can run. `may_wait_otherwise` is false if the user chose --wait.
        """
        return ()

    def is_about_latency(self, case: Case) -> bool:
        """Whether a case with no --rate is judged by its latency, and not by its rate.

        Reports ask this of stored cases, so it may use nothing but their settings.
        """
        return False

    def pace(self, case: Case, given: Input) -> Pace:
        """Raises UsageError if the case searches for its capacity, and has no knob to turn."""
        return Pace()

    def check(self, case: Case) -> None:
        """Raise if the client's host cannot run the case."""

    def check_server(self, case: Case) -> None:
        """Raise if the server's host cannot run the case."""


@functools.cache
def load(name: str) -> Workload:
    folder, _, kind = workloads.NAMES[name].partition(":")
    return cast(Workload, pkgutil.resolve_name(f"{workloads.__name__}.{folder}.workload:{kind}")())


def member(name: str, file: str, attribute: str, default: _T) -> _T:
    """Something from a file in a workload's folder, or `default` if it has no such thing."""
    module = f"{workloads.__name__}.{workloads.NAMES[name].partition(':')[0]}.{file}"
    if not importlib.util.find_spec(module):
        return default
    return cast(_T, getattr(importlib.import_module(module), attribute, default))


def gathered(file: str, attribute: str) -> list[Any]:
    """The items of a tuple that any workload's file may have, each once."""
    tuples = (member(name, file, attribute, tuple[Any, ...]()) for name in workloads.NAMES)
    return list(dict.fromkeys(item for each in tuples for item in each))


@functools.lru_cache(4096)
def spec_of(case: Case) -> Spec:
    return load(case.workload).describe(case)


def by_latency(case: Case) -> bool:
    """Whether the case is judged by its median latency, and not by its rate."""
    return bool(case.rate) or load(case.workload).is_about_latency(case)


def crowded(case: Case) -> bool:
    """Whether requests can wait behind others that a pass is able to leave out."""
    return (case.clients > 1 and not spec_of(case).all_take_part) or bool(
        case.rate and case.depth > 1
    )
