"""What the driver knows of the program behind a trace, and which parts of the trace are played."""

import functools
import ipaddress
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.inputs.traffic.requests import Requests, Vantage
from lanebench.bench.workloads.replay import cues

#: A pause with nothing in flight is cut to this, which still lets both ends fall asleep.
PAUSE_NS = 1_000_000
_MOST_EXCERPTS = 8
#: An excerpt has this many rows if they take no more than so many times the duration.
_ENOUGH_ROWS, _PATIENCE = 100, 5
#: An excerpt has this many rows for each connection, so that its start and end count for little.
_ROWS_A_CONNECTION = 20
#: The rehearsal is a short excerpt from the middle, which warms the lanes up.
_REHEARSAL_S, _REHEARSAL_ROWS = 0.04, (30, 500)
#: Excerpts that take longer than this are not played only to measure the transport's costs.
_LONGEST_PROBE_S = 0.2
#: Server times that add up to this much more than the time that they cover ran side by side.
_OVERLAP = 1.25


@dataclass(frozen=True)
class Excerpts:
    """The parts of a trace that every lane plays."""

    #: The cues of the rehearsal, and then of each excerpt.
    data: bytes
    #: The excerpt to play in each round, counted from 1.
    rounds: list[int]
    #: Those with which to measure the transport's costs, where 0 is the rehearsal, and what their
    #: delays are then multiplied by.
    probes: list[int]
    probe_pace: float
    rows: int
    lanes: int
    #: Whether some connections had to share a lane.
    crowded: bool
    largest_bytes: int


class Program:
    def __init__(self, requests: Requests, connections: int) -> None:
        self.requests, self._connections = requests, connections
        self.endpoints = list(requests.by_endpoint())
        #: The endpoint with the most rows. It is empty if the trace does not say.
        self.url = self.endpoints[0]
        self._excerpts: dict[tuple[float, int | None], Excerpts] = {}

    @property
    def own_transport(self) -> str | None:
        """There is no lane for UDP, so TCP stands in for it."""
        return ("uds" if self.url.startswith("unix:") else "tcp") if self.url else None

    @property
    def may_be_remote(self) -> bool:
        """Whether its endpoint has an address that another host could have reached."""
        scheme, _, address = self.url.partition("://")
        try:
            host = ipaddress.ip_address(address.rpartition(":")[0].strip("[]"))
        except ValueError:
            return False
        return scheme != "unix" and not host.is_loopback

    @functools.cached_property
    def _answered(self) -> NDArray[np.bool_]:
        return np.asarray((self.requests.size_bytes > 0) & (self.requests.reply_bytes > 0))

    @property
    def has_replies(self) -> bool:
        return bool(self._answered.any())

    @functools.cached_property
    def in_service(self) -> float:
        """How many requests were in service at once, on average, while any was."""
        starts_ns = self.requests.time_ns.view(np.int64)
        lengths_ns = np.maximum(self.requests.server_ns, 0)
        covered_ns = np.maximum.accumulate(starts_ns + lengths_ns)
        idle_ns = np.maximum(starts_ns[1:] - covered_ns[:-1], 0).sum()
        return float(lengths_ns.sum() / max(covered_ns[-1] - starts_ns[0] - idle_ns, 1))

    @property
    def overlaps(self) -> bool:
        """In a trace that names no endpoint, each connection waited for its replies."""
        return self.in_service > _OVERLAP and bool(self.url or self._connections > 1)

    def typical_ns(self, forth_ns: float, back_ns: float) -> float:
        """The median latency as its client saw it, given the journeys that a capture may lack."""
        seen_ns, place = self._typical
        return seen_ns + {Vantage.WIRE: back_ns, Vantage.SERVER: forth_ns + back_ns}.get(place, 0)

    @functools.cached_property
    def _typical(self) -> tuple[float, Vantage]:
        requests = self.requests
        marks = {place: self._answered & requests.seen_at(place) for place in Vantage}
        place = max(marks, key=lambda each: np.count_nonzero(marks[each]))
        return float(np.median(requests.latency_ns[marks[place]])), place

    def length_s(self, count: int | None = None) -> float:
        """How long the first rows take to play."""
        last = min(count or len(self.requests), len(self.requests)) - 1
        return float(self._times_ns[last] + max(self.requests.latency_ns[last], 0) + 1) / 1e9

    @functools.cached_property
    def _times_ns(self) -> NDArray[np.int64]:
        """The time of each row, with the pauses cut."""
        starts_ns = self.requests.time_ns.view(np.int64)
        idle_ns = np.maximum.accumulate(starts_ns + np.maximum(self.requests.latency_ns, 0))
        idle_ns[1:], idle_ns[0] = np.maximum(starts_ns[1:] - idle_ns[:-1] - PAUSE_NS, 0), 0
        return np.asarray(starts_ns - np.cumsum(idle_ns, out=idle_ns))

    def excerpts(self, duration_s: float, count: int | None) -> Excerpts:
        """With a count, that many rows from the start. Otherwise parts spread over the whole."""
        if (key := (duration_s, count)) not in self._excerpts:
            self._excerpts[key] = self._choose(duration_s, count)
        return self._excerpts[key]

    def _choose(self, duration_s: float, count: int | None) -> Excerpts:
        total, repeats = len(self.requests), 1
        rows_per_s = total / self.length_s()
        if count:
            spans = [range(min(count, total))]
        else:
            affordable = duration_s * rows_per_s
            least = max(_ENOUGH_ROWS, _ROWS_A_CONNECTION * self._connections)
            rows = min(math.ceil(max(affordable, min(least, _PATIENCE * affordable))), total)
            pieces = min(max(rows // least, 1), _MOST_EXCERPTS)
            repeats = min(max(int(affordable / total), 1), _MOST_EXCERPTS // pieces)
            edges = [total * number // pieces for number in range(pieces + 1)]
            spans = [
                self._around(start, end, end - start if rows == total else rows // pieces)
                for start, end in itertools.pairwise(edges)
            ]
        rows = int(np.clip(_REHEARSAL_S * rows_per_s, *_REHEARSAL_ROWS))
        rehearsal = self._around(0, total, min(rows, total))
        made = [self._cues(span) for span in (rehearsal, *spans)]
        probes = [
            number
            for number, script in enumerate(made)
            if number and script.length_s <= _LONGEST_PROBE_S and script.cues["ends_reply"].any()
        ]
        return Excerpts(
            data=cues.packed([each.cues for each in made]),
            rounds=list(range(1, len(made))) * repeats,
            probes=probes or [0],
            probe_pace=1 if probes else min(_LONGEST_PROBE_S / made[0].length_s, 1),
            rows=sum(map(len, spans)),
            lanes=max(each.lanes for each in made),
            crowded=any(each.crowded for each in made),
            largest_bytes=max(int(each.cues["size"].max()) for each in made),
        )

    def _around(self, start: int, end: int, rows: int) -> range:
        """So many rows around the middle one that has a reply, of those from `start` to `end`."""
        answered = np.flatnonzero(self._answered[start:end])
        middle = start + int(answered[len(answered) // 2] if len(answered) else 0)
        first = min(max(middle - rows // 2, start), end - rows)
        return range(first, first + rows)

    def _cues(self, span: range) -> cues.Script:
        rows = np.arange(span.start, span.stop)
        times_ns = self._times_ns[rows] - self._times_ns[span.start]
        return cues.script_of(self.requests.take(rows), times_ns.view(np.uint64))
