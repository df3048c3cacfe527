"""A trace as the driver hands it to clients, and how much of it each pass plays.

That follows from the trace and the settings alone: a faster lane must not get another part of it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.workload import Warnings
from lanebench.bench.workloads.shared.service import REPLY_SIZE, ServerTime
from lanebench.bench.workloads.shared.traces.settings import SPEED, WHOLE_TRACE
from lanebench.units import format_time

Numbers = NDArray[np.uint64]

#: About how long a repeat at full speed, and the pass that keeps to the times, are to take.
_REPEAT_S, _TIMED_PASS_S = 0.25, 2.0
#: What a middling lane takes, for that estimate.
_MESSAGE_NS, _BYTES_PER_NS = 1000, 4
#: Long enough for both ends to fall asleep, if they ever do.
_SHORT_PAUSE_NS = 1_000_000
#: A search plays them some twenty times, at the worst each after such a pause.
_MOST_SEARCHED = 4000
#: A search takes about as long as this many passes at full speed, and this many at the trace's own.
_SEARCH_PASSES = (40, 3)


def timed_pass_s(case: Case) -> float:
    return max(case.duration_s or 0, _TIMED_PASS_S)


@dataclass(frozen=True, eq=False)
class Schedule:
    sizes_bytes: Numbers
    #: Each is empty if the trace has none.
    times_ns: Numbers
    replies_bytes: Numbers
    server_times_ns: Numbers
    #: Whether it was recorded from connections, each of which waited for its replies.
    closed: bool
    #: No pass has fewer messages, unless --count says so.
    least: int

    @classmethod
    def pack(cls, *columns: Numbers | None, closed: bool = False, least: int = 1) -> bytes:
        """The columns are the first fields, in their order."""
        lengths = [0 if each is None else len(each) for each in columns] + [0] * (4 - len(columns))
        head = np.array([*lengths, closed, least], np.uint64)
        return b"".join(each.data for each in (head, *columns) if each is not None)

    @classmethod
    def unpack(cls, data: bytes | memoryview) -> "Schedule":
        words = np.frombuffer(data, np.uint64)
        *lengths, closed, least = words[:6].tolist()
        sizes, times, replies, server_times, _ = np.split(words[6:], np.cumsum(lengths))
        return cls(sizes, times, replies, server_times, bool(closed), least)

    def __len__(self) -> int:
        return len(self.sizes_bytes)

    def repeat(self, case: Case) -> int:
        """The messages that are sent at full speed, over and over."""
        if case.search and not (case.count or case.get(WHOLE_TRACE)):
            time_s = case[Case.duration_s]
            return min(self._affordable(case, time_s), int(_MOST_SEARCHED * max(10 * time_s, 1)))
        return self._affordable(case, max(case.duration_s or 0, _REPEAT_S))

    def searched(self, case: Case, speed: float) -> "Timing":
        """A step of a search. Every speed gets the same messages."""
        times_ns = self.times_ns[: self.repeat(case)] / speed
        return Timing(times_ns.astype(np.uint64), _SHORT_PAUSE_NS, closed=False)

    def timed(self, case: Case) -> "Timing":
        """Pauses in which nothing is in flight change no queue, so a long trace loses those."""
        whole_ns = 1e9 * timed_pass_s(case)
        times_ns = self.times_ns[: self._affordable(case, whole_ns / 1e9)] / (case.get(SPEED) or 1)
        timing = Timing(times_ns.astype(np.uint64), 0, self.closed and not case.get(SPEED))
        if times_ns[-1] <= whole_ns:
            return timing
        gaps_ns = np.diff(times_ns, prepend=0)
        count = int(np.minimum(gaps_ns, _SHORT_PAUSE_NS).cumsum().searchsorted(whole_ns, "right"))
        count = len(gaps_ns) if case.get(WHOLE_TRACE) else count
        longest_ns = _SHORT_PAUSE_NS * bool(gaps_ns[:count].max() > _SHORT_PAUSE_NS)
        return replace(timing, times_ns=timing.times_ns[:count], longest_pause_ns=longest_ns)

    def whole_s(self, case: Case) -> float | None:
        """About how long a trial takes to play all that the user asked for, or None if it would
        play all of that anyway."""
        wanted, has_times = min(case.count or len(self), len(self)), bool(len(self.times_ns))
        timed = len(self.timed(case).times_ns) if has_times and not case.search else wanted
        if min(self.repeat(case), timed) == wanted:
            return None
        costs_ns = self._costs_ns(wanted)
        paced_ns = costs_ns.sum() * has_times
        if has_times:
            gaps_ns = np.diff(self.times_ns[:wanted] / (case.get(SPEED) or 1), prepend=0)
            paced_ns = np.maximum(np.minimum(gaps_ns, _SHORT_PAUSE_NS), costs_ns).sum()
        # Most steps of a search come near full speed, and a few are far slower.
        flat_out, paced = _SEARCH_PASSES if case.search else (1, 1)
        return float(flat_out * costs_ns.sum() + paced * paced_ns) / 1e9

    def warnings(self, case: Case, noun: str) -> Warnings:
        def first(count: int) -> str:
            return f"the first {count:,} of the trace's {len(self):,} {noun}"

        repeat, said = self.repeat(case), []
        timing = self.timed(case) if len(self.times_ns) and not case.search else None
        timed = len(timing.times_ns) if timing else repeat
        wanted = min(case.count or len(self), len(self))
        if timed < wanted:
            said.append(
                f"{'every figure' if timed == repeat else 'latency'} comes from {first(timed)}"
            )
        if timed != repeat < wanted:
            said.append(f"rates come from {first(repeat)}")
        if timing and timing.longest_pause_ns:
            pause = format_time(timing.longest_pause_ns)
            said.append(f"pauses with nothing in flight are cut to {pause}, which changes no queue")
        return (
            [("trace_cut", f"{'; '.join(said)}. Raise --duration to play more as it is.")]
            if said
            else []
        )

    def _affordable(self, case: Case, time_s: float) -> int:
        if case.count or case.get(WHOLE_TRACE):
            return min(case.count or len(self), len(self))
        costs_ns = self._costs_ns(int(time_s * 1e9 / _MESSAGE_NS) + 1)
        count = int(costs_ns.cumsum().searchsorted(time_s * 1e9, "right"))
        return min(max(count, self.least), len(self))

    def _costs_ns(self, count: int) -> NDArray[np.float64]:
        """What each of the first messages takes on a middling lane."""
        costs_ns = self.sizes_bytes[:count] / _BYTES_PER_NS + _MESSAGE_NS
        for column, per_ns in ((self.replies_bytes, _BYTES_PER_NS), (self.server_times_ns, 1)):
            costs_ns += column[:count] / per_ns if len(column) else 0
        return costs_ns


@dataclass(frozen=True, eq=False)
class Timing:
    """The pass that keeps to the trace's times."""

    #: Of the messages that it plays, at the case's speed.
    times_ns: Numbers
    #: 0 for no limit.
    longest_pause_ns: int
    #: Whether a message counts from when it is sent, and not from when it was due.
    closed: bool

    def apply(self, client: Any) -> None:
        client.longest_pause_ns, client.closed = self.longest_pause_ns, self.closed


def schedule_of(case: Case, data: bytes | memoryview) -> Schedule:
    """--reply-size and --server-time stand in for the columns that the trace lacks."""
    found, time = Schedule.unpack(data), ServerTime.of(case)
    if case.get(REPLY_SIZE) is not None and not len(found.replies_bytes):
        found = replace(found, replies_bytes=np.full(len(found), case[REPLY_SIZE], np.uint64))
    if time.mean_ns:
        draw = (
            np.random.default_rng(case.seed).standard_exponential if time.exponential else np.ones
        )
        found = replace(found, server_times_ns=(draw(len(found)) * time.mean_ns).astype(np.uint64))
    return found
