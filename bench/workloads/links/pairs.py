"""What a result of `links` holds: each ordered pair of ranks, and those that stand out."""

from typing import Annotated, Literal

import msgspec
from msgspec import field

from lanebench.bench.engine.entries import Entry, Holder
from lanebench.bench.engine.record.figures import Latency, Number
from lanebench.bench.engine.record.types import ClusterFacts, Status

Rank = Annotated[int, msgspec.Meta(ge=0)]


class ClusterPair(msgspec.Struct):
    """The link from one rank to another. Unless its status is ok it is dead, and has no figures."""

    ranks: tuple[Rank, Rank]
    lane: str
    same_host: bool
    status: Status = "ok"
    #: Why it is dead, or why it failed once.
    message: str | None = None
    #: Of a small round trip.
    latency_ns: Latency = field(default_factory=Latency)
    round_trips: int = 0
    #: Of a stream.
    bytes_per_s: Number | None = None
    ops_per_s: Number | None = None
    #: Once in each trial, and again if it stood out.
    measured: int = 1

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def kind(self) -> tuple[str, bool]:
        """Links are held against those of their own kind."""
        return self.lane, self.same_host


class Suspect(msgspec.Struct):
    kind: Literal["link", "host"]
    #: A link's sender and receiver, or all of a host's.
    ranks: list[Rank]
    #: The name of the figure in which it stands out. None if it is dead.
    figure: str | None = None
    #: A host's is the median of its links that stand out.
    value: Number | None = None
    usual: Number | None = None
    #: For a host: "sending", "receiving", or "sending and receiving".
    way: str | None = None
    message: str | None = None


PAIRS = Entry("pairs", list[ClusterPair], Holder.CLUSTER, absent=[])
SUSPECTS = Entry("suspects", list[Suspect], Holder.CLUSTER, absent=[])


def pairs_of(cluster: ClusterFacts | None) -> list[ClusterPair]:
    return PAIRS.get(cluster) or []


def suspects_of(cluster: ClusterFacts | None) -> list[Suspect]:
    return SUSPECTS.get(cluster) or []
