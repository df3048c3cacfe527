"""From captured requests to the cues that both ends play (native/workloads/player.h).

A captured gap holds the program's own time, and some of its transport's. Which part depends on
where the capture stood. Each cue says which, so that it is taken out before a lane adds its own.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.engine.case import MAX_LINKS
from lanebench.bench.inputs.traffic.requests import Records, Requests, Vantage
from lanebench.native.bindings import lib

# fmt: off
CUE = np.dtype([
    ("delay_ns", "u8"), ("size", "u4"), ("after", "u4"), ("next", "u4"), ("bytes", "u4"),
    ("forths", "u1"), ("backs", "u1"), ("sends", "u1"), ("from_server", "?"),
    ("lane", "u4"), ("first", "u4"), ("ends_reply", "u4")])
# fmt: on

_Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Script:
    cues: Records
    length_s: float
    lanes: int
    #: Whether there were more connections at once than there can be lanes.
    crowded: bool


def script_of(requests: Requests, times_ns: NDArray[np.uint64]) -> Script:
    """`times_ns` are the times at which the rows are to be played."""
    messages = replace(requests, time_ns=times_ns).messages()
    rows, connections, sizes = messages["row"], messages["connection"], messages["size"]
    from_server, starts_ns = messages["flags"].astype(bool), messages["time_ns"]
    # A message follows the one before it in its row, or else the one before it on its connection.
    in_row, before = _previous(rows), _previous(connections)
    # A sender cannot have waited for a message that had not reached it.
    crossed = (before >= 0) & (messages["end_ns"][before] > starts_ns)
    before = np.where(crossed, _previous(2 * connections.astype(np.int64) + from_server), before)
    after = np.where(in_row >= 0, in_row, before)
    follows = after >= 0
    answers = follows & (from_server[after] != from_server)

    cues = np.zeros(len(messages), CUE)
    delays_ns = np.maximum(starts_ns - messages["end_ns"][after] * follows, 0)
    served = answers & (in_row >= 0) & (requests.server_ns[rows] >= 0)
    cues["delay_ns"] = np.where(served, requests.server_ns[rows], delays_ns)
    # An end that is watched sees both journeys in the other's gap. The wire sees one in each gap.
    on_wire = requests.seen_at(Vantage.WIRE)[rows]
    at_other_end = np.where(
        from_server, requests.seen_at(Vantage.CLIENT)[rows], requests.seen_at(Vantage.SERVER)[rows]
    )
    cues["forths"] = answers & (at_other_end | (on_wire & from_server))
    cues["backs"] = answers & (at_other_end | (on_wire & ~from_server))
    cues["sends"] = sends = follows & ~answers
    waited_for = answers & from_server & at_other_end
    cues["bytes"] = sizes[after] * (sends | waited_for) + sizes * waited_for

    lanes, crowded = _lanes(connections, starts_ns, messages["end_ns"])
    cues["size"], cues["from_server"], cues["lane"] = sizes, from_server, lanes
    cues["after"], cues["next"] = np.where(follows, after, lib.NO_CUE), lib.NO_CUE
    earlier = _previous(2 * lanes + from_server)
    cues["next"][earlier[earlier >= 0]] = np.flatnonzero(earlier >= 0)
    _, firsts, places = np.unique(rows, return_index=True, return_inverse=True)
    cues["first"], cues["ends_reply"] = firsts[places], from_server & ~from_server[firsts[places]]
    cues["ends_reply"][in_row[in_row >= 0]] = False
    return Script(cues, (int(messages["end_ns"].max()) + 1) / 1e9, int(lanes.max()) + 1, crowded)


def packed(scripts: Sequence[Records]) -> bytes:
    """Their number, the number of cues in each, and then all the cues."""
    head = np.array([len(scripts), *map(len, scripts)], np.uint64)
    return b"".join(each.tobytes() for each in (head, *scripts))


def _previous(groups: NDArray[np.integer]) -> _Indices:
    """For each place, the one before it in its group, or -1."""
    order, found = np.argsort(groups, kind="stable"), np.full(len(groups), -1)
    same = groups[order[1:]] == groups[order[:-1]]
    found[order[1:][same]] = order[:-1][same]
    return found


def _lanes(
    connections: NDArray[np.integer], starts_ns: NDArray[np.int64], ends_ns: NDArray[np.int64]
) -> tuple[_Indices, bool]:
    """The lane of each message. A connection takes over the lane of one that has ended."""
    _, firsts, places = np.unique(connections, return_index=True, return_inverse=True)
    lasts_ns, lanes = np.zeros(len(firsts), np.int64), np.zeros(len(firsts), np.intp)
    np.maximum.at(lasts_ns, places, ends_ns)
    taken, crowded = list[tuple[int, int]](), False
    for place in np.argsort(firsts).tolist():
        is_free = bool(taken) and taken[0][0] < starts_ns[firsts[place]]
        crowded |= not is_free and len(taken) == MAX_LINKS
        lanes[place] = heapq.heappop(taken)[1] if is_free or len(taken) == MAX_LINKS else len(taken)
        heapq.heappush(taken, (int(lasts_ns[place]), int(lanes[place])))
    return lanes[places], crowded
