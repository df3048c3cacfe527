"""From the calls in a capture's log to the messages of each connection, each counted once."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.inputs.traffic.requests import MESSAGE, Endpoint, Requests, Vantage, join
from lanebench.native.bindings import lib
from lanebench.tools.capture.ends import PAIR, End, ends_in
from lanebench.tools.capture.log import Contents, Kind

#: A reader takes one message in several calls. If it waited longer between them, there were two.
_READ_GAP_NS = 2_000_000
#: Below this size, equal reads are of equal messages, unless they have the round size of a buffer.
_SMALL_BYTES = 8192


@dataclass(frozen=True)
class _Tally:
    sent_bytes: int
    received_bytes: int


def requests_in(log: Contents, turns: str | None = None) -> Requests | None:
    """None if the program had no traffic."""
    ends, index_of = ends_in(log)
    calls = log.events[log.events["kind"] <= Kind.RECEIVED]
    flows, inverse = np.unique(calls["flow"], return_inverse=True)
    end_of = np.array([index_of.get(flow, -1) for flow in flows.tolist()], np.intp)[inverse]
    order = np.lexsort((calls["time_ns"], end_of))
    order = order[end_of[order] >= 0]
    calls, end_of = calls[order], end_of[order]
    if not (views := _views(ends, _tallies(ends, calls, end_of))):
        return None

    connection_of, twin_of = np.full((2, len(ends)), -1)
    endpoints: dict[Endpoint, int] = {}
    endpoint_of = []
    for number, view in enumerate(views):
        connection_of[view], end = number, ends[view[0]]
        seen_at = Vantage.CLIENT if end.asks else Vantage.SERVER
        if len(view) == 2:
            twin_of[view], seen_at = view[::-1], Vantage.BOTH
        endpoint_of.append(endpoints.setdefault(Endpoint(end.service, seen_at), len(endpoints)))
    messages = _messages(ends, calls, end_of, connection_of, twin_of)
    return join(messages, list(endpoints), np.array(endpoint_of, np.intp), turns)


def _tallies(
    ends: list[End], calls: NDArray[np.void], end_of: NDArray[np.intp]
) -> dict[int, _Tally]:
    """Of the ends that had traffic. This also decides who asks, where the opening has not."""
    used, firsts, counts = np.unique(end_of, return_index=True, return_counts=True)
    sent = calls["kind"] != Kind.RECEIVED
    outs, ins = (np.bincount(end_of, calls["amount"] * marks)[used] for marks in (sent, ~sent))
    tallies = {}
    for index, first, count, out, received in zip(used, firsts, counts, outs, ins, strict=True):
        if ends[index].asks is None:
            ends[index] = replace(ends[index], asks=bool(sent[first]))
        # An event loop wakes itself with single bytes, which are nobody's messages.
        if not (sorted((out, received)) == [0, count] and ends[index].service == PAIR):
            tallies[int(index)] = _Tally(int(out), int(received))
    return tallies


def _views(ends: list[End], tallies: dict[int, _Tally]) -> list[list[int]]:
    """For each connection, the one or two ends whose calls describe it.

    Where the program holds both ends and they can be matched, both are used. Otherwise the end that
    replies knows most, as it has the server's time. Failing that, the sender knows where each
    message ends.
    """
    groups: dict[tuple[str, str, bool], list[int]] = defaultdict(list)
    for index in tallies:
        groups[ends[index].local, ends[index].peer, ends[index].is_stream].append(index)

    def worth(group: list[int]) -> tuple[bool, bool]:
        sends = [ends[index].asks for index in group if tallies[index].sent_bytes]
        return False in sends, True in sends

    views = []
    for key, ours in groups.items():
        theirs = groups.get(other := (key[1], key[0], key[2]), [])
        if key[2] and len(ours) == len(theirs) == 1 and ends[ours[0]].asks != ends[theirs[0]].asks:
            one, two = tallies[ours[0]], tallies[theirs[0]]
            if one.sent_bytes >= two.received_bytes and two.sent_bytes >= one.received_bytes:
                views += [ours + theirs] * (key > other)
                continue
        if not theirs or (worth(ours), key) >= (worth(theirs), other):
            views += [[index] for index in ours]
    return views


def _messages(
    ends: list[End],
    calls: NDArray[np.void],
    end_of: NDArray[np.intp],
    connection_of: NDArray[np.intp],
    twin_of: NDArray[np.intp],
) -> NDArray[np.void]:
    """With both ends in view, a message is a send, and it lasts until the other end has read it."""
    sent, times_ns, amounts = calls["kind"] != Kind.RECEIVED, calls["time_ns"], calls["amount"]
    ends_ns = times_ns + calls["took_us"].astype(np.int64) * 1000
    twins = twin_of[end_of]
    matched = np.flatnonzero(sent & (twins >= 0))
    outs, ins = (np.append(0, np.cumsum(amounts * marks)) for marks in (sent, ~sent))
    starts = end_of.searchsorted(np.arange(len(ends) + 1))
    wanted = outs[matched + 1] - outs[starts[end_of[matched]]] + ins[starts[twins[matched]]]
    reads = ins.searchsorted(wanted) - 1
    was_read = reads < starts[twins[matched] + 1]
    read_ns = ends_ns.copy()
    read_ns[matched[was_read]] = times_ns[reads[was_read]]

    kept = np.flatnonzero((connection_of[end_of] >= 0) & (sent | (twins < 0)))
    kept = kept[np.lexsort((times_ns[kept], connection_of[end_of[kept]]))]
    own, sent = end_of[kept], sent[kept]
    is_stream = np.array([end.is_stream for end in ends])[own]
    gaps_ns = times_ns[kept[1:]] - ends_ns[kept[:-1]]
    sizes = amounts[kept]
    repeats = (np.diff(sizes) == 0) & ((sizes < _SMALL_BYTES) & (sizes & (sizes - 1) != 0))[1:]
    read_on = (gaps_ns < _READ_GAP_NS) & ~repeats
    goes_on = np.where(sent[1:], calls["kind"][kept[:-1]] == Kind.SENT_PART, read_on)
    goes_on &= (own[1:] == own[:-1]) & (sent[1:] == sent[:-1]) & (is_stream | sent)[1:]
    goes_on &= np.diff(np.cumsum(sizes) // lib.MESSAGE_MOST_BYTES) == 0
    firsts = np.flatnonzero(np.append(True, ~goes_on))

    messages = np.zeros(len(firsts), MESSAGE)
    messages["time_ns"] = times_ns[kept[firsts]]
    messages["end_ns"] = np.maximum.reduceat(np.maximum(read_ns, times_ns)[kept], firsts)
    messages["size"] = np.add.reduceat(sizes, firsts)
    messages["connection"] = connection_of[own[firsts]]
    from_server = sent != np.array([bool(end.asks) for end in ends])[own]
    flags = from_server * lib.MESSAGE_FROM_SERVER | ~is_stream * lib.MESSAGE_DATAGRAM
    messages["flags"] = (flags | calls["crossed"][kept] * lib.MESSAGE_CROSSED)[firsts]
    return messages[np.argsort(messages["time_ns"], kind="stable")]
