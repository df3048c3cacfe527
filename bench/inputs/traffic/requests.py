"""The requests of a captured program, and the messages that they are made of."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanebench.errors import UsageError
from lanebench.native.bindings import ffi, lib
from lanebench.transports.meeting.addresses import join_host_port

#: The time in a column that the capture could not see.
UNSEEN = -1
TURNS = {"alternate": lib.TURNS_ALTERNATE, "pipelined": lib.TURNS_PIPELINED}
# fmt: off
#: As in native/traffic/turns.h.
MESSAGE = np.dtype([
    ("time_ns", "i8"), ("end_ns", "i8"),
    ("size", "u4"), ("connection", "u4"), ("flags", "u4"), ("row", "u4")])
#: One message of a request or a reply that had several. Its time counts from the row's.
PART = np.dtype([("offset_ns", "i8"), ("size", "u4"), ("row", "u4"), ("from_server", "?")])
# fmt: on
_MOST_NAMED = 5
#: Fewer doubtful requests than this share, such as those of a handshake, cannot move a median.
_DOUBTFUL_SHARE = 0.05

Records = NDArray[np.void]


class Vantage(enum.Enum):
    """Where a connection was watched from, which decides what its times include."""

    CLIENT = "client"
    SERVER = "server"
    BOTH = "both"
    WIRE = "wire"


class Endpoint(NamedTuple):
    """Where requests went. A trace that does not say has an empty `url`."""

    url: str
    seen_at: Vantage

    @classmethod
    def on_network(cls, datagrams: bool, host: str, port: int, seen_at: Vantage) -> "Endpoint":
        return cls(f"{'udp' if datagrams else 'tcp'}://{join_host_port(host, port)}", seen_at)

    def is_named(self, name: str) -> bool:
        """The name is its URL, its address or path alone, or its port."""
        scheme, _, address = self.url.partition("://")
        port = address.rpartition(":")[2] if scheme != "unix" else None
        is_loopback = address.startswith(("127.0.0.1:", "[::1]:"))
        return name in (self.url, address, port) or (is_loopback and name == f"localhost:{port}")


@dataclass(frozen=True, eq=False)
class Requests:
    """Rows in order of time. One with a size of 0 is a push: the server sent it unasked."""

    time_ns: NDArray[np.uint64]
    size_bytes: NDArray[np.uint64]
    reply_bytes: NDArray[np.uint64]
    #: From the end of the request to the start of the reply.
    server_ns: NDArray[np.int64]
    #: From the start of the request to the end of the reply.
    latency_ns: NDArray[np.int64]
    connection: NDArray[np.uint32]
    #: Whether the request could also be several pipelined ones.
    unsure: NDArray[np.bool_]
    #: Those of one request, or of one reply, are in order of time.
    parts: Records
    endpoints: Sequence[Endpoint]
    #: For each connection, an index into `endpoints`.
    endpoint_of: NDArray[np.intp]
    #: Sentences about what the capture lost or left out.
    warnings: Sequence[str] = field(default=())

    def __len__(self) -> int:
        return len(self.time_ns)

    def seen_at(self, *vantages: Vantage) -> NDArray[np.bool_]:
        """For each row, whether it was watched from one of these."""
        marks = np.array([each.seen_at in vantages for each in self.endpoints])
        return np.asarray(marks[self.endpoint_of][self.connection])

    def by_endpoint(self) -> dict[str, int]:
        """The number of rows for each URL, the largest first."""
        rows = np.bincount(self.connection, minlength=len(self.endpoint_of))
        counts: dict[str, int] = {}
        for endpoint, count in zip(
            self.endpoints, np.bincount(self.endpoint_of, rows), strict=False
        ):
            counts[endpoint.url] = counts.get(endpoint.url, 0) + int(count)
        return {
            url: counts[url] for url in sorted(counts, key=lambda it: -counts[it]) if counts[url]
        }

    def take(self, rows: NDArray[np.intp]) -> "Requests":
        """Only these rows, whose numbers rise. Their times are left as they are."""
        parts = self.parts[np.isin(self.parts["row"], rows)]
        parts["row"] = rows.searchsorted(parts["row"])
        names = ("time_ns", "size_bytes", "reply_bytes", "server_ns", "latency_ns", "connection")
        columns = {name: getattr(self, name)[rows] for name in (*names, "unsure")}
        return replace(self, parts=parts, **columns)

    def to_endpoint(self, name: str) -> "Requests":
        wanted = np.array([each.is_named(name) for each in self.endpoints])[self.endpoint_of]
        if wanted.all():
            return self
        if not len(rows := np.flatnonzero(wanted[self.connection])):
            known = named_few(list(filter(None, self.by_endpoint())))
            remedy = f"Choose from {known}." if known else "It names none, so leave the flag out."
            raise UsageError(f"the trace has no request to the endpoint {name}.", remedy)
        kept = self.take(rows)
        return replace(kept, time_ns=kept.time_ns - kept.time_ns[0])

    def doubt(self) -> str | None:
        """Why the requests cannot be counted without --turns, if they cannot."""
        unsure, asked = np.count_nonzero(self.unsure), np.count_nonzero(self.size_bytes)
        if unsure <= _DOUBTFUL_SHARE * asked:
            return None
        return (
            f"in {unsure:,} of {asked:,} turns the client wrote several times before it was "
            "answered. That may be one request in pieces, or several pipelined requests."
        )

    def messages(self) -> Records:
        """The messages of all rows, in order of time."""
        start_ns, parts = self.time_ns.astype(np.int64), self.parts
        asked_ns, pieces = np.zeros(len(self), np.int64), parts[~parts["from_server"]]
        np.maximum.at(asked_ns, pieces["row"], pieces["offset_ns"])
        answered_ns = np.where(self.server_ns < 0, self.latency_ns, asked_ns + self.server_ns)
        sides = []
        for from_server, sizes in enumerate((self.size_bytes, self.reply_bytes)):
            own = parts[parts["from_server"] == from_server]
            whole = np.setdiff1d(np.flatnonzero(sizes), own["row"])
            side = np.zeros(len(whole) + len(own), MESSAGE)
            side["row"] = rows = np.append(whole, own["row"])
            side["size"], side["flags"] = np.append(sizes[whole], own["size"]), from_server
            offsets_ns = np.append(answered_ns[whole] * from_server, own["offset_ns"])
            offsets_ns = np.maximum(offsets_ns, asked_ns[rows] * from_server)
            side["time_ns"] = side["end_ns"] = start_ns[rows] + offsets_ns
            sides.append(side)
        replies = sides[1]
        lasts = len(replies) - 1 - np.unique(replies["row"][::-1], return_index=True)[1]
        ends_ns = (start_ns + self.latency_ns)[replies["row"][lasts]]
        replies["end_ns"][lasts] = np.maximum(ends_ns, replies["end_ns"][lasts])
        messages = np.concatenate(sides)
        messages["connection"] = self.connection[messages["row"]]
        return messages[np.lexsort((messages["flags"], messages["row"], messages["time_ns"]))]

    def rejoined(self, turns: str) -> "Requests":
        """The same traffic, with its turns taken as the user says."""
        if turns == "alternate" or not (~self.parts["from_server"]).any():
            return replace(self, unsure=np.zeros_like(self.unsure))
        found = join(self.messages(), self.endpoints, self.endpoint_of, turns)
        return replace(found, warnings=self.warnings)


def join(
    messages: Records,
    endpoints: Sequence[Endpoint],
    endpoint_of: NDArray[np.intp],
    turns: str | None,
) -> Requests:
    """Join messages, which are in order of time and are changed here, into requests."""
    pointer, how = _pointer("struct message", messages), TURNS.get(turns or "", lib.TURNS_UNSAID)
    if (count := lib.turns_find(pointer, len(messages), len(endpoint_of), how)) < 0:
        raise MemoryError
    kinds = dict.fromkeys(("time_ns", "size_bytes", "reply_bytes"), "uint64")
    kinds |= {"server_ns": "int64", "latency_ns": "int64", "connection": "uint32"}
    kinds |= {"pieces": "uint16", "chunks": "uint16", "unsure": "bool"}
    columns: dict[str, Any] = {name: np.zeros(count, kind) for name, kind in kinds.items()}
    fields = ffi.typeof("struct rows").fields
    lib.turns_add_up(
        pointer, len(messages), [_pointer(it.type.item.cname, columns[name]) for name, it in fields]
    )

    from_server = (messages["flags"] & lib.MESSAGE_FROM_SERVER).astype(bool)
    pieces, chunks = columns.pop("pieces") > 1, columns.pop("chunks") > 1
    divided = np.where(from_server, chunks[messages["row"]], pieces[messages["row"]])
    parts = np.zeros(np.count_nonzero(divided), PART)
    parts["row"], parts["size"] = messages["row"][divided], messages["size"][divided]
    parts["from_server"] = from_server[divided]
    parts["offset_ns"] = messages["time_ns"][divided]
    parts["offset_ns"] -= columns["time_ns"].view(np.int64)[parts["row"]]
    parts["offset_ns"] -= messages["time_ns"][0]
    found = Requests(**columns, parts=parts, endpoints=endpoints, endpoint_of=endpoint_of)
    found.server_ns[found.seen_at(Vantage.CLIENT)] = UNSEEN
    return found


def named_few(names: Sequence[str]) -> str:
    others = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {others:,} more" * (others > 0)


def _pointer(kind: str, array: NDArray[Any]) -> Any:
    return ffi.cast(f"{kind} *", array.ctypes.data)
