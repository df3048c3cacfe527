"""Every figure, declared once: where it stands, its unit, how it is made, which way is better.

`--require`, `compare --on`, intervals and summary.csv follow from `all_figures`. A workload can
declare figures of its own, as `FIGURES` in its result.py.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import field

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.run.histogram import Histogram
from lanebench.bench.engine.workload import by_latency, gathered
from lanebench.errors import UsageError
from lanebench.units import (
    format_bandwidth,
    format_count,
    format_rounded,
    format_time,
    parse_bytes_per_s,
    parse_rate,
    parse_time,
)

#: Bounded, so that sums and products of a stored record's figures stay finite.
Number = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
#: The factor from one load that --rate max can try to the next.
LOAD_STEP = 2 ** (1 / 24)
#: The two ends of a 95% interval.
Interval = tuple[float, float]


class Latency(msgspec.Struct):
    mean: Number | None = None
    p50: Number | None = None
    p99: Number | None = None
    p999: Number | None = None
    max: Number | None = None


class Stages(msgspec.Struct):
    """What each would save of one operation. One that cannot be observed is None."""

    queue: Number | None = None
    slot: Number | None = None
    sync: Number | None = None
    copy: Number | None = None
    wire: Number | None = None
    serve: Number | None = None
    codec: Number | None = None
    device: Number | None = None

    def known(self) -> dict[str, float]:
        return {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}


STAGES: tuple[str, ...] = Stages.__struct_fields__
#: The part of an operation's time that is no stage, because others took it.
OTHERS = "others"


class Figures(msgspec.Struct, kw_only=True):
    """What a trial and a result both have."""

    latency_ns: Latency = field(default_factory=Latency)
    ops_per_s: Number | None = None
    #: What --rate max found.
    capacity_per_s: Number | None = None
    bytes_per_s: Number | None = None
    #: The two parts of that, in a stream that runs both ways.
    to_server_bytes_per_s: Number | None = None
    to_client_bytes_per_s: Number | None = None
    keys_per_s: Number | None = None
    cpu_ns_per_op: Number | None = None
    send_lag_ns: Number | None = None
    floor_ns: Number | None = None
    copy_floor_ns: Number | None = None
    retention: Number | None = None
    stages_ns: Stages = field(default_factory=Stages)
    #: What other processes or a CPU quota took from one operation. It is in no stage.
    others_ns: Number | None = None
    #: The stages whose interval holds zero.
    below_resolution: list[str] = []
    #: The server's own time in a pass that is stamped at every boundary, and that pass's cost.
    server_stages_ns: Stages = field(default_factory=Stages)
    stamped_mean_ns: Number | None = None
    stamp_cost_ns: Number | None = None
    stamp_gap_ns: float | None = None
    #: The workload's own entries and figures, by key.
    own: dict[str, Any] = {}


@dataclass(frozen=True)
class Totals:
    """Some blocks of one case, added up."""

    case: Case
    ops: int
    keys: int
    bytes: int
    window_s: float
    cpu_ns: float
    latency: Histogram
    #: How late a request was written, on average. None in a closed loop.
    lag_ns: float | None = None
    floor_ns: float | None = None
    copy_floor_ns: float | None = None
    capacity_per_s: float | None = None
    #: The operations that the server sent, in a stream that runs both ways.
    returned_ops: int = 0
    #: The sums that the workload keeps for its own figures.
    phases_ns: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def bytes_to(self, client: bool) -> int | None:
        ops = self.returned_ops if client else self.ops - self.returned_ops
        return self.bytes * ops // self.ops if self.returned_ops else None


@dataclass(frozen=True)
class Unit:
    format: Callable[[float], str]
    #: Reads a limit.
    parse: Callable[[str], float]


def _time_ns(text: str) -> float:
    if re.search(r"\d$", text):  # it would be read as seconds, and so always be met
        raise UsageError(f"the time {text!r} has no unit.", f"Write {text}us or {text}ns.")
    return round(parse_time(text) * 1e9, 3)


TIME = Unit(format_time, _time_ns)
RATE = Unit(format_count, parse_rate)
BANDWIDTH = Unit(format_bandwidth, parse_bytes_per_s)
RATIO = Unit("{:.3g}".format, parse_rate)


@dataclass(frozen=True, eq=False)
class Figure:
    #: For --require and --on.
    name: str
    #: Its key in a result, with a dot for one within another.
    path: str
    unit: Unit
    #: None if the figure does not come from the blocks.
    measure: Callable[[Totals], float | None] | None
    lower_is_better: bool = True
    #: Whether it is made of all trials' operations together, so that one stall is never voted
    #: away. Otherwise it is the median of the trials.
    pooled: bool = False
    #: The operations that it needs, if it is a percentile.
    least_ops: int = 0
    aliases: tuple[str, ...] = ()
    #: The share by which one value that it can have differs from the next.
    grain: float = 0
    #: Whether a table keeps its column however narrow the terminal is.
    essential: bool = False

    def of(self, holder: object) -> float | None:
        """Its value in a trial, a band or a result."""
        if self.is_own:
            return getattr(holder, "own", {}).get(self.path)
        value: Any = functools.reduce(lambda it, name: getattr(it, name, None), self._steps, holder)
        return None if value is None else float(value)

    def put(self, holder: Figures, value: float | None) -> None:
        if self.is_own:
            holder.own[self.path] = value
        else:
            setattr(functools.reduce(getattr, self._steps[:-1], holder), self._steps[-1], value)

    @functools.cached_property
    def is_own(self) -> bool:
        """Whether it belongs to a workload, and so is no field of `Figures`."""
        return self._steps[0] not in Figures.__struct_fields__

    @property
    def interval_key(self) -> str:
        """In `ci95`."""
        return f"{self._steps[1]}_ns" if self._steps[1:] else self.path

    @functools.cached_property
    def _steps(self) -> list[str]:
        return self.path.split(".")


def _percentile(name: str, percent: float, least_ops: int, *aliases: str) -> Figure:
    def measure(totals: Totals) -> float | None:
        return totals.latency.percentile(percent)

    path = f"latency_ns.{name}"
    return Figure(name, path, TIME, measure, True, percent > 50, least_ops, aliases)


def _rate(name: str, unit: Unit, count: Callable[[Totals], int | None]) -> Figure:
    def measure(totals: Totals) -> float | None:
        return None if (done := count(totals)) is None else done / totals.window_s

    path = f"{name}_per_s"
    return Figure(path, path, unit, measure, lower_is_better=False, aliases=(name, f"{name}/s"))


MEAN = Figure("mean", "latency_ns.mean", TIME, lambda totals: totals.latency.mean_ns)
P50 = _percentile("p50", 50, 5, "median")
P99 = _percentile("p99", 99, 100)
P999 = _percentile("p999", 99.9, 1000, "p99.9")
MAX = _percentile("max", 100, 0)
CPU = Figure("cpu", "cpu_ns_per_op", TIME, lambda t: t.cpu_ns / t.ops, aliases=("cpu_ns_per_op",))
OPS = _rate("ops", RATE, lambda totals: totals.ops)
KEYS = _rate("keys", RATE, lambda totals: totals.keys or None)
BYTES = _rate("bytes", BANDWIDTH, lambda totals: totals.bytes)
LATENCIES = (MEAN, P50, P99, P999, MAX)
CAPACITY = Figure(
    "capacity",
    "capacity_per_s",
    Unit(lambda per_s: f"{format_rounded(per_s)}/s", parse_rate),
    lambda totals: totals.capacity_per_s,
    lower_is_better=False,
    aliases=("capacity_per_s",),
    grain=LOAD_STEP - 1,
)
RETENTION = Figure("retention", "retention", RATIO, None, lower_is_better=False)
FLOOR = Figure("floor", "floor_ns", TIME, lambda totals: totals.floor_ns)
COPY_FLOOR = Figure("copy_floor", "copy_floor_ns", TIME, lambda totals: totals.copy_floor_ns)
_COMMON = (
    *(*LATENCIES, CPU, OPS, CAPACITY, KEYS, BYTES),
    _rate("to_server_bytes", BANDWIDTH, lambda totals: totals.bytes_to(client=False)),
    _rate("to_client_bytes", BANDWIDTH, lambda totals: totals.bytes_to(client=True)),
    RETENTION,
    Figure("send_lag", "send_lag_ns", TIME, lambda totals: totals.lag_ns),
    *(FLOOR, COPY_FLOOR),
)


@functools.cache
def all_figures() -> Mapping[str, Figure]:
    """The engine's figures and every workload's, by name."""
    return {each.name: each for each in (*_COMMON, *gathered("result", "FIGURES"))}


def headline(case: Case) -> Figure:
    """The figure by which its lanes are ranked."""
    return CAPACITY if case.search else P50 if by_latency(case) else OPS
