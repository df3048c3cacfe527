"""Reads the columns that `capture` writes beside those of any trace. csv_text.py writes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from lanebench.bench.inputs.cells import Cells
from lanebench.bench.inputs.table import Table, columns
from lanebench.bench.inputs.trace import Numbers
from lanebench.bench.inputs.trace_columns import Column, Reading
from lanebench.bench.inputs.trace_names import CONNECTION, COUNT, REPLY, SERVER, SIZE, TIME
from lanebench.bench.inputs.traffic.csv_text import COLUMNS, UNSURE
from lanebench.bench.inputs.traffic.requests import PART, UNSEEN, Endpoint, Requests, Vantage

DETAILS = _LATENCY, _ENDPOINT, _SEEN_AT, _TURN, _PIECES, _CHUNKS = COLUMNS[5:]
_PART = r"\d{1,9}@\d{1,8}(\.\d+)?"
_AGAIN = "Leave the column as capture wrote it."


def capture_columns(table: Table, roles: Mapping[str, Column], asked: Reading) -> dict[str, Column]:
    """Another program's table may well have an `endpoint`, so one or two of them mean nothing."""
    found = {name: table.find(name, "--trace") for name in DETAILS}
    absent = [name for name, index in found.items() if index is None]
    if len(absent) > 2 or not {TIME, CONNECTION} <= roles.keys() or COUNT in roles:
        return {}
    if absent:
        cause = f"it is a captured trace, but lacks the {columns(absent)}."
        raise table.error(cause, "Keep all the columns that capture wrote, or only the first five.")
    if asked.time_unit_ns or asked.bytes_per_unit:
        cause = "it is a captured trace, which is always in seconds and bytes."
        raise table.error(cause, "Leave out --time-unit and --bytes-per-unit.")
    return {name: Column(index or 0) for name, index in found.items()}


class Details:
    """Gathers, batch by batch, what a table with connections says beyond sizes and times."""

    def __init__(self, mark: str | None) -> None:
        self._mark, self._rows = mark, 0
        self._endpoints: dict[Endpoint, int] = {}
        self._found: dict[str, list[NDArray[Any]]] = {_PIECES: [np.zeros(0, PART)]}

    def add(
        self,
        cells: Mapping[str, Cells],
        numbers: Mapping[str, NDArray[np.int64]],
        repeats: NDArray[np.int64],
    ) -> None:
        """`numbers` has what was read from the cells of the usual roles."""
        served = _is_filled(cells[SERVER]) if SERVER in cells else np.zeros(len(repeats), bool)
        own: dict[str, NDArray[Any]] = {SERVER: served.repeat(repeats)}
        if _SEEN_AT in cells:
            own[_LATENCY], own[_ENDPOINT] = self._latencies(cells[_LATENCY]), self._numbered(cells)
            own[_TURN] = cells[_TURN].match(f"(?i){UNSURE}")
            sides = [self._parts(cells[_PIECES], numbers[SIZE], False)]
            sides += [self._parts(cells[_CHUNKS], numbers[REPLY], True)] if REPLY in cells else []
            own[_PIECES] = np.concatenate(sides)
        for name, values in own.items():
            self._found.setdefault(name, []).append(values)
        self._rows += len(repeats)

    def requests(
        self, times_ns: Numbers, numbers: Mapping[str, Numbers], ids: NDArray[np.uint32]
    ) -> Requests:
        found = {name: np.concatenate(self._found.pop(name)) for name in list(self._found)}
        count, endpoint_of = len(ids), np.zeros(int(ids.max()) + 1, np.intp)
        server_ns = np.full(count, UNSEEN)
        if SERVER in numbers:
            np.copyto(server_ns, numbers[SERVER].view(np.int64), where=found[SERVER])
        # Without the columns of a capture, a server time shows that the server was watched.
        endpoints = [*self._endpoints] or [Endpoint("", Vantage.SERVER)]
        endpoint_of[ids] = found.get(_ENDPOINT, 0)
        return Requests(
            time_ns=times_ns,
            size_bytes=numbers[SIZE],
            reply_bytes=numbers.get(REPLY, np.zeros(count, np.uint64)),
            server_ns=server_ns,
            latency_ns=found.get(_LATENCY, server_ns),
            connection=ids,
            unsure=found.get(_TURN, np.zeros(count, bool)),
            parts=found[_PIECES],
            endpoints=endpoints,
            endpoint_of=endpoint_of,
        )

    def _latencies(self, cells: Cells) -> NDArray[np.int64]:
        """A streamed reply may last far longer than a server time can."""
        text, seen = cells.filled("0").text, _is_filled(cells)
        cells = cells.written(pc.replace_substring(text, ",", ".") if self._mark == "," else text)
        is_time = cells.match(r"\d{1,8}(\.\d*)?([eE]-\d\d?)?")
        cells.refuse(~is_time, "cannot read the latency {} as seconds.", _AGAIN)
        values_ns = np.rint(np.asarray(cells.text.cast("float64")) * 1e9).astype(np.int64)
        return np.where(seen, values_ns, UNSEEN)

    def _numbered(self, cells: Mapping[str, Cells]) -> NDArray[np.int32]:
        places = cells[_SEEN_AT].written(pc.ascii_lower(cells[_SEEN_AT].text))
        known = [each.value for each in Vantage]
        cause = f"seen_at is {{}}, and not one of {', '.join(known)}."
        places.refuse(~places.match("|".join(known)), cause, _AGAIN)
        pairs = pc.binary_join_element_wise(
            places.text, cells[_ENDPOINT].text, " "
        ).dictionary_encode()
        numbers = [
            self._endpoints.setdefault(Endpoint(url, Vantage(place)), len(self._endpoints))
            for place, _, url in (each.partition(" ") for each in pairs.dictionary.to_pylist())
        ]
        return np.array(numbers, np.int32).take(np.asarray(pairs.indices))

    def _parts(
        self, cells: Cells, totals: NDArray[np.int64], from_server: bool
    ) -> NDArray[np.void]:
        rows = np.flatnonzero(filled := _is_filled(cells))
        cells = cells[filled]
        cause = "cannot read {} as messages like 100@0.25, each with its bytes and its seconds."
        cells.refuse(~cells.match(f"{_PART}( +{_PART})*"), cause, _AGAIN)
        lists = pc.split_pattern_regex(cells.text, "[ @]+")
        sizes, seconds = np.asarray(lists.values.cast("float64")).reshape(-1, 2).T
        places = np.asarray(pc.list_parent_indices(lists))[::2]
        wrong = np.bincount(places, sizes, len(rows)) != totals[rows]
        remedy = "If you have changed the row's size, empty this cell."
        cells.refuse(wrong, "the messages {} do not add up to the size in their row.", remedy)
        parts = np.zeros(len(sizes), PART)
        parts["offset_ns"], parts["size"] = np.rint(seconds * 1e9), sizes
        parts["row"], parts["from_server"] = self._rows + rows[places], from_server
        return parts


def _is_filled(cells: Cells) -> NDArray[np.bool_]:
    return np.asarray(pc.not_equal(cells.text, ""))
