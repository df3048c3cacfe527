"""Reads a trace from a table that has a row for each message."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from lanebench.bench.inputs.cells import Cells
from lanebench.bench.inputs.files import SHORTEN, problem
from lanebench.bench.inputs.formats import open_table
from lanebench.bench.inputs.quantities import Clock, amounts, decimal_mark, durations_ns
from lanebench.bench.inputs.table import Hints, Table, plural
from lanebench.bench.inputs.trace import MAX_MESSAGES, Trace
from lanebench.bench.inputs.trace_columns import Column, Reading, find_columns, take_units_row
from lanebench.bench.inputs.trace_ids import Blocks, Connections
from lanebench.bench.inputs.trace_names import (
    BLOCKS,
    CONNECTION,
    COUNT,
    GAP,
    REPLY,
    SERVER,
    SIZE,
    TIME,
    is_header,
)
from lanebench.bench.inputs.traffic.columns import DETAILS, Details, capture_columns
from lanebench.bench.inputs.traffic.traces import most_at_once
from lanebench.units import format_size, format_time


def recognises(head: bytes) -> bool:
    return True


def read(path: Path, stream: io.BufferedReader, asked: Reading) -> Trace:
    hints = Hints(partial(is_header, chosen=asked.columns.values()), asked.header)
    with open_table(path, stream, hints) as table:
        units = take_units_row(table)
        roles = find_columns(table, units, asked)
        roles |= capture_columns(table, roles, asked)
        return _read(table, roles, _batches(table, roles, bool(units)), asked.block_tokens)


def _batches(table: Table, roles: dict[str, Column], has_units: bool) -> Iterator[dict[str, Cells]]:
    for batch in table.read([column.index for column in roles.values()]):
        if has_units:
            table.without(batch[0][:1], np.array([True]), "unit")
            batch, has_units = [cells[1:] for cells in batch], False
        by_role = dict(zip(roles, batch, strict=True))
        for role in roles.keys() - {BLOCKS}:
            if (cells := by_role[role]).are_lists:
                cause = f"the column {table.name(roles[role].index)} holds lists."
                raise problem(table.path, None, cause, f"Give each {role} a row of its own.")
            by_role[role] = cells.written(pc.ascii_trim_whitespace(cells.text))
        if len(batch[0]):
            yield by_role


def _read(
    table: Table,
    roles: dict[str, Column],
    batches: Iterator[dict[str, Cells]],
    block_tokens: int | None,
) -> Trace:
    named = (BLOCKS, CONNECTION, *DETAILS)
    numeric = (each.index for role, each in roles.items() if role not in named)
    first_cells = (cell for index in numeric for cell in table.sample[index])
    mark = decimal_mark(first_cells) if table.is_delimited else "."
    kind = "count" if block_tokens else "size"
    readers: dict[str, Callable[[Cells], NDArray[np.int64]]] = {
        SIZE: lambda cells: amounts(cells, kind, roles[SIZE].scale, mark),
        REPLY: lambda cells: amounts(cells.filled("0"), kind, roles[REPLY].scale, mark),
        SERVER: lambda cells: durations_ns(cells.filled("0"), roles[SERVER].scale, mark),
    }
    if timed := next((role for role in (TIME, GAP) if role in roles), ""):
        column = roles[timed]
        clock = Clock(table.sample[column.index], timed == GAP, column.scale, mark, column.is_whole)
    connections, details, blocks = Connections(), Details(mark), Blocks(block_tokens or 1)
    # Pages that are never written cost nothing, and joining pieces would need all of it twice.
    found = {role: np.zeros(MAX_MESSAGES, np.uint64) for role in (*readers, timed) if role in roles}
    total = 0
    for cells in batches:
        repeats, remedy = np.ones_like(cells[SIZE].places), SHORTEN
        if COUNT in roles:
            repeats = amounts(cells[COUNT], "count", 1, mark)
            remedy = "Lower the counts, or send each row once with --count-column none."
        ends = total + np.cumsum(repeats)
        cause = f"there are over {MAX_MESSAGES:,} messages."
        cells[SIZE].refuse(ends > MAX_MESSAGES, cause, remedy)
        span = slice(total, total := int(ends[-1]))
        rows = {role: read(cells[role]) for role, read in readers.items() if role in roles}
        if timed:
            rows[timed] = clock.read_ns(cells[timed], repeats)
        for role, values in rows.items():
            found[role][span] = values.repeat(repeats) if COUNT in roles else values
        if CONNECTION in roles:
            connections.add(cells[CONNECTION], repeats)
            details.add(cells, rows, repeats)
        if BLOCKS in roles:
            blocks.add(cells[BLOCKS], rows[SIZE], repeats)
    if not total:
        raise problem(table.path, None, "every count is 0.", "Give some row a count.")
    found = {role: values[:total] for role, values in found.items()}
    times_ns = clock.from_start(found[timed]) if timed else None
    used = [column.index for column in roles.values()]
    said = ", ".join(_described(table, *each) for each in roles.items() if each[0] not in DETAILS)
    ids = connections.ids()
    return Trace(
        sizes=found[SIZE],
        times_ns=times_ns,
        replies_bytes=found.get(REPLY),
        server_times_ns=found.get(SERVER),
        unseen_tokens=blocks.unseen_tokens() if BLOCKS in roles else None,
        connections=most_at_once(ids, times_ns, found.get(SERVER)) if len(ids) else None,
        summary=table.summary(used, f"{plural(total, 'message')}, with {said}"),
        ignored_columns=table.ignored(used),
        traffic=details.requests(times_ns, found, ids)
        if times_ns is not None and len(ids)
        else None,
    )


def _described(table: Table, role: str, column: Column) -> str:
    show = format_size if role in (SIZE, REPLY) else format_time
    unit = f" (in units of {show(column.scale)})" if column.scale else ""
    return f"{role} from column {table.name(column.index)}{unit}"
