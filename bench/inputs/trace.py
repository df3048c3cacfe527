"""A trace to replay: each message's size and, optionally, its time, reply and server time."""

import hashlib
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.inputs.files import unpacked
from lanebench.bench.inputs.isolation import read_isolated
from lanebench.bench.inputs.trace_columns import Reading

if TYPE_CHECKING:
    from lanebench.bench.inputs.traffic.requests import Requests

MAX_MESSAGES = 10_000_000
#: The modules that read traces, in the order that they are asked. Each has `recognises(head)`,
#: which gets the file's first bytes, and `read(path, stream, asked)`. The last takes any file.
FORMATS = ("traffic.pcap_file", "trace_table")

_UNSAID = Reading()

Numbers = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class Trace:
    #: These are in bytes, or in tokens where those were asked for.
    sizes: Numbers
    #: These count from 0, and never decrease.
    times_ns: Numbers | None
    replies_bytes: Numbers | None
    server_times_ns: Numbers | None
    #: For each request, the tokens in those blocks that no earlier request has named.
    unseen_tokens: Numbers | None
    #: The most connections that are in use at once.
    connections: int | None
    summary: str
    ignored_columns: list[str]
    #: The same rows with all that is known of them, if they have times and connections.
    traffic: "Requests | None" = None

    def digest(self) -> str:
        """Returns a SHA-256 of the numbers, which does not depend on how the file was saved."""
        whole = hashlib.sha256()
        fields = [*vars(self).items(), *(vars(self.traffic).items() if self.traffic else ())]
        for name, value in fields:
            if isinstance(value, np.ndarray | int):
                whole.update(f"{name} {np.shape(value)}".encode())
                whole.update(np.ascontiguousarray(value).view(np.uint8).data)
        return whole.hexdigest()


def read_trace(path: Path, asked: Reading = _UNSAID) -> Trace:
    return read_isolated(trace_in, Path(path), asked)


def trace_in(path: Path, file: BinaryIO, asked: Reading = _UNSAID) -> Trace:
    from lanebench.bench.inputs.traffic.traces import as_asked

    stream = unpacked(path, file)
    readers = (import_module(f"{__package__}.{name}") for name in FORMATS)
    reader = next(each for each in readers if each.recognises(stream.peek()))
    return as_asked(path, cast(Trace, reader.read(path, stream, asked)), asked)
