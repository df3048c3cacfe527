"""The record of a run, as types. docs/record.md describes its JSON, which `to_json` gives."""

from typing import Any, Literal

import msgspec
from msgspec import field

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record.figures import (
    Figure,
    Figures,
    Interval,
    Latency,
    Number,
    Stages,
    headline,
)
from lanebench.bench.engine.record.own import spread

SCHEMA = 1
#: A lane keeps up with --rate if it does this share of it.
_RATE_REACHED = 0.95
Status = Literal[
    "ok", "skipped", "startup", "reachability", "configuration", "timeout", "oom", "peer_lost",
    "corrupt",
]  # fmt: skip
#: Why a case got no more trials.
Stop = Literal["precision", "max-time", "repeat", "gate"]
#: What a host, a transport or a store says about itself. Its keys are its own.
Facts = dict[str, Any]


class Notice(msgspec.Struct, frozen=True):
    code: str
    message: str


class Trial(Figures, kw_only=True):
    """The blocks of one trial that fell in one band."""

    #: Trials of one record that have the same number took turns, block by block.
    number: int | None = None
    #: Its place in the result's `bands`. None if the floor moved in every block.
    band: int | None = None
    ops: int = 0
    window_s: Number = 0
    #: The headline figure of each round's block; None for one that fell in another band.
    blocks: list[Number | None] = []
    #: The lowest and the highest probe.
    floors_ns: list[Number | None] = []
    floor_moved: bool = False
    #: The codes of the warnings that its workers gave.
    warnings: list[str] = []


class Band(msgspec.Struct, kw_only=True):
    floor_ns: Number | None
    #: Of the case's blocks.
    share: Number
    latency_ns: Latency
    ops_per_s: Number | None
    ci95: dict[str, Interval | None]


class Saving(msgspec.Struct):
    """What a change would save, measured in blocks paired with the case's own."""

    #: The flags that make it, such as "--payload inplace".
    change: str
    #: Of the time of one operation, from 0 to 1. A change that saves nothing, or loses, has 0.
    share: float
    ci95: Interval | None


class LoadPoint(msgspec.Struct):
    offered_per_s: Number
    #: Of all the requests that were sent at this load.
    latency_ns: Latency
    blocks: int


class Stalls(msgspec.Struct):
    """The times that an end stopped for longer than a limit, at loads that the lane sustains."""

    #: They were at least this frequent.
    per_s: Number
    typical_ns: Number
    longest_ns: Number


class Capacity(msgspec.Struct, kw_only=True):
    """A search of --rate max. Its answer is the result's `capacity_per_s`."""

    #: By figure.
    limits_ns: dict[str, Number]
    #: The setting that was turned, and the operations a second that are offered when that is 1.
    knob: str | None = None
    unit_per_s: Number | None = None
    #: The load of the result's figures: the highest that held, or else a light one.
    #: The capacity is lower, if a burst of stalls would break a limit at this load.
    offered_per_s: Number | None = None
    #: The CPUs that this load kept busy, at all ends.
    cpus: Number | None = None
    stalls: Stalls | None = None
    #: If no rate holds: for each figure whose limit is too tight, one that could be met.
    attainable_ns: dict[str, Number] = {}
    #: The share of the trials that left a stalled block out. Only old records have any.
    stalled_share: Number = 0
    curve: list[LoadPoint] = []


class ClusterLink(msgspec.Struct):
    worker: int
    server: int
    lane: str
    connections: int
    same_host: bool


class ClusterRank(msgspec.Struct):
    rank: int
    role: str
    index: int
    host: str
    cpus: list[int]
    bytes_per_s: Number
    latency_ns: Latency | None
    #: Its own time, in a stamped pass.
    stages_ns: Stages
    busy_share: float
    rss_bytes: int
    lanes: dict[str, Facts]


class ClusterFacts(msgspec.Struct, kw_only=True):
    workers: int
    servers: int
    colocate: bool
    connections: int
    #: As it was asked for, such as "auto".
    transport: str
    ipc: bool
    #: Whether workers or dedicated servers share a host, and so its link.
    shares_hosts: bool = False
    links: list[ClusterLink]
    ranks: list[ClusterRank] = []
    goodput_bytes_per_s: Number | None = None
    step_s: Number | None = None
    slowest_rank: int | None = None
    link_bytes_per_s: Number | None = None
    #: "given" or "measured".
    link_source: str | None = None
    predicted_step_s: Number | None = None
    predicted_bytes_per_s: Number | None = None
    measured_over_predicted: Number | None = None
    prediction_note: str | None = None
    #: Each rank's host.
    nodes: list[str] = []
    #: The workload's own entries, by key.
    own: dict[str, Any] = {}


class Result(Figures, kw_only=True):
    """Its own figures are those of its headline band. Unless its status is ok, it has none."""

    #: In JSON its settings stand beside the other fields.
    case: Case
    status: Status = "ok"
    message: str | None = None
    warnings: list[Notice] = []
    #: The first client's and the first server's, as read back from the kernel.
    cpus: tuple[int | None, int | None] = (None, None)
    placement: str | None = None
    placement_detail: str | None = None
    emulated: bool = False
    #: None while it is unfinished.
    stopped_by: Stop | None = None
    #: By `Figure.interval_key`, and by a stage's name with `_ns`.
    ci95: dict[str, Interval | None] = {}
    #: Pairs of a percent and a time.
    percentiles_ns: list[tuple[Number, Number]] = []
    #: The operations that stand behind the percentiles.
    samples: int | None = None
    #: How the stages were found: by leaving things out, or by reading the clock at each boundary.
    stages_by: Literal["removal", "stamps"] = "removal"
    stage_notes: dict[str, str] = {}
    savings: list[Saving] = []
    #: The headline band first, and then the others that it met, commonest first.
    bands: list[Band] = []
    #: The share of its blocks during which the floor moved, and that belong to no band.
    unbanded_share: Number = 0
    #: One for each trial: its part in the headline band, or else its largest part.
    trials: list[Trial] = []
    #: The trials' parts in other bands.
    set_aside_trials: list[Trial] = []
    retention_of: str | None = None
    retention_note: str | None = None
    #: What carried the bytes, such as "cma", with a + between several. If it is None, the reason.
    path: str | None = None
    path_reason: str | None = None
    #: By end: "client" and "server".
    lane: dict[str, Facts] = {}
    peak_rss_bytes: dict[str, int | None] = {}
    store_facts: Facts | None = None
    memory_node: int | None = None
    memory_pages: dict[str, dict[str, float] | None] = {}
    capacity: Capacity | None = None
    cluster: ClusterFacts | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def kept_up(self) -> bool:
        """Whether it carried the load that it was offered, if it was paced."""
        return (self.ops_per_s or 0) >= _RATE_REACHED * (self.case.rate or 0)

    @property
    def headline(self) -> Figure:
        return headline(self.case)

    def interval(self, figure: Figure) -> Interval | None:
        return self.ci95.get(figure.interval_key)

    def to_json(self) -> dict[str, Any]:
        """A setting that does not apply is null."""
        fields = msgspec.structs.asdict(self)
        settings = {key: each.absent for key, each in catalogue.of_cases().items()}
        settings |= fields.pop("case").values
        return spread(msgspec.json.decode(msgspec.json.encode(settings | fields)))


class Breach(msgspec.Struct):
    #: Its place in the record's `results`.
    result: int
    value: float


class RequirementVerdict(msgspec.Struct):
    require: str
    figure: str
    limit: float
    met: bool
    checked: int
    broken: list[Breach]


class VariantComparison(msgspec.Struct, kw_only=True):
    """One figure of one case, in a later variant and in the first."""

    variant: str
    #: The name of the case, and the places of its two results in the record's `results`.
    case: str
    result: int
    baseline: int
    figure: str
    #: The baseline's figure, and the variant's.
    values: tuple[Number | None, Number | None]
    #: The variant's time over the baseline's, so that above 1 is worse for a rate too.
    ratio: Number | None
    ci95: Interval | None
    #: "better", "worse" or "cannot tell", by any amount.
    verdict: str
    #: With --fail-over: "over the limit", "within the limit", "cannot tell" or "not judged".
    gate: str | None = None
    note: str | None = None


class Git(msgspec.Struct):
    branch: str | None = None
    commit: str | None = None
    dirty: bool | None = None


class Record(msgspec.Struct, kw_only=True):
    schema: int = SCHEMA
    lanebench: str = ""
    goal: str | None = None
    command: str = ""
    #: The keys of the settings that the user set.
    given: list[str] = []
    started: str | None = None
    complete: bool = False
    planned_cases: int = 0
    out: str | None = None
    git: Git = field(default_factory=Git)
    hosts: list[Facts] = []
    #: A line for each of the user's files, on what was read from it.
    inputs: list[str] = []
    warnings: list[Notice] = []
    requirements: list[RequirementVerdict] = []
    #: The words of each --variant, by name. The first is the baseline.
    variants: dict[str, str] = {}
    fail_over: Number | None = None
    comparisons: list[VariantComparison] = []
    #: A sweep's flags, for --resume.
    sweep: dict[str, str] | None = None
    #: A cluster's MPI library.
    mpi: str | None = None
    results: list[Result] = []

    def to_json(self) -> dict[str, Any]:
        plain = msgspec.json.encode(msgspec.structs.replace(self, results=[]))
        return dict(msgspec.json.decode(plain), results=[each.to_json() for each in self.results])
