"""The shape of an embedding request: its tables, and the bags of keys that it has for each.

A request has `samples` bags for each table, table after table, in the order of the groups.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lanebench.bench.engine.case import MAX_SIZE_BYTES, Case
from lanebench.bench.engine.workload import Input
from lanebench.bench.workloads.embeddings import tables
from lanebench.bench.workloads.embeddings.keys_file import KEYS_FILE
from lanebench.bench.workloads.embeddings.settings import (
    BATCH,
    DIST,
    KEY_SEPARATOR,
    KEYS,
    POOL_AT,
    POOLING,
    ROWS,
    SAMPLES,
    TABLES,
    VALUE_SIZE,
)
from lanebench.bench.workloads.embeddings.tables import Group, Size, Table
from lanebench.errors import UsageError
from lanebench.native.bindings import lib
from lanebench.units import format_size

if TYPE_CHECKING:
    from lanebench.bench.workloads.embeddings.file_bags import FileBags

DEFAULT_ROWS = 1_000_000
OP_BYTES = KEY_BYTES = 8
LENGTH_BYTES = 4


@dataclass(frozen=True)
class Shape:
    groups: tuple[Group, ...]
    samples: int
    #: The keys in a bag; or the rows of a key file whose cells make one.
    pooling: int
    #: Without it a request is a plain batch of keys (native/workloads/embedding.h, not bags.h).
    pool_at: str | None

    @functools.cached_property
    def tables(self) -> list[Table]:
        return [table for group in self.groups for table in group.tables]

    @property
    def bags(self) -> int:
        return len(self.tables) * self.samples

    @property
    def sums_bytes(self) -> int:
        """Of all a request's bags, once they are pooled."""
        return self.samples * sum(len(group.tables) * group.value_bytes for group in self.groups)

    @property
    def head_bytes(self) -> int:
        """What a request has before its keys."""
        return OP_BYTES + LENGTH_BYTES * (self.bags + self.bags % 2) * bool(self.pool_at)

    def spans(self) -> Iterator[slice]:
        """Each group's bags, among those of a request."""
        end = 0
        for group in self.groups:
            yield slice(end, end := end + len(group.tables) * self.samples)


def shape_of(case: Case) -> Shape:
    """Of a settled case."""
    groups = _groups(case.get(TABLES) or "1", case[ROWS], case[VALUE_SIZE])
    samples = case.get(SAMPLES) or case[BATCH]
    return Shape(groups, samples, case.get(POOLING) or 1, case.get(POOL_AT))


def has_samples(case: Case) -> bool:
    """Whether its requests are samples, and not keys for one table in any order."""
    return any(it.key in case.values for it in (TABLES, SAMPLES, POOLING, POOL_AT, KEY_SEPARATOR))


def requests_differ(case: Case) -> bool:
    """Those of a file's cells do, and `size_bytes` is then of the rows of the largest."""
    return case.get(DIST) == "file" and bool(case.get(POOL_AT))  # a peer is told no path


def most_keys(case: Case) -> int:
    """In any request."""
    shape = shape_of(case)
    if requests_differ(case):
        return case.size_bytes // min(group.value_bytes for group in shape.groups)
    return shape.bags * shape.pooling


def value_bytes(case: Case) -> int:
    """The most that the rows or sums of one request come to."""
    shape = shape_of(case)
    if shape.pool_at == "server":
        return shape.sums_bytes
    return case.size_bytes if requests_differ(case) else shape.sums_bytes * shape.pooling


def settle(case: Case, given: Input) -> Case:
    """Fill in the rows, the batch and its size."""
    case = _settle_samples(case, given) if has_samples(case) else _settle_keys(case, given)
    if (size_bytes := value_bytes(case) + KEY_BYTES * most_keys(case)) > MAX_SIZE_BYTES:
        raise UsageError(
            f"{case[BATCH]} keys of {case[VALUE_SIZE]} B make {format_size(size_bytes)} a message.",
            f"Lower --batch or --value-size to stay within {format_size(MAX_SIZE_BYTES)}.",
        )
    return case


@functools.cache
def _groups(text: str, rows: int, value_bytes: int) -> tuple[Group, ...]:
    return tables.grouped(tables.sizes_in(text, rows, value_bytes))


def _settle_keys(case: Case, given: Input) -> Case:
    distinct = file.distinct if (file := KEYS_FILE.get(given)) else 0
    rows = case.get(ROWS) or max(DEFAULT_ROWS, distinct)
    if rows < distinct:
        raise UsageError(
            f"{case[KEYS]} has {distinct:,} distinct keys, and --rows is {rows:,}.",
            "Raise --rows, or leave it out.",
        )
    return case.replace(rows=rows, size_bytes=case[BATCH] * case[VALUE_SIZE])


def _settle_samples(case: Case, given: Input) -> Case:
    file, pooling = _file_bags(given), case.get(POOLING) or 1
    text = case.get(TABLES) or (tables.COLUMNS if file else "1")
    if tables.COLUMNS in text and not file:
        raise UsageError("--tables columns needs a file.", "Give one with --keys.")
    columns = file.distinct.tolist() if file else []
    sizes = tables.sizes_in(text, case.get(ROWS), case[VALUE_SIZE], columns)
    if file:
        _check_columns(case[KEYS], columns, sizes)
    widths = [size.value_bytes for size in sizes]
    mixed = len(set(widths)) > 1
    pool_at = case.get(POOL_AT) or ("server" if file or mixed or case.get(POOLING) else None)
    if len(set(widths)) > lib.MOST_GROUPS:
        raise UsageError(f"the tables have over {lib.MOST_GROUPS} widths.", "Use fewer.")
    if pool_at and (odd := [width for width in widths if width % 8]):
        raise UsageError(
            f"rows of {odd[0]} B are no whole pairs of float32 values, and cannot be pooled.",
            "Use an even width, or a --value-size that is a multiple of 8.",
        )
    sample_keys = pooling * (len(file.ids) / len(file.lengths) if file else len(sizes))
    samples = case.get(SAMPLES) or max(round(case[BATCH] / sample_keys), 1)
    rows_read = samples * pooling
    if (batch := max(round(samples * sample_keys), 1)) > (BATCH.limits or (0, 0))[1]:
        raise UsageError(f"a request would have {batch:,} keys.", "Lower --samples or --pooling.")
    return case.replace(
        tables=tables.written(sizes) if mixed or tables.COLUMNS in text else case.get(TABLES),
        rows=max(size.rows for size in sizes),
        value_size_bytes=round(sum(widths) / len(widths)),
        batch_size=samples,
        batch=batch,
        pool_at=pool_at,
        size_bytes=file.largest_bytes(rows_read, widths) if file else rows_read * sum(widths),
    )


def _file_bags(given: Input) -> "FileBags | None":
    if not KEYS_FILE.get(given):
        return None
    from lanebench.bench.workloads.embeddings.file_bags import (
        FileBags,  # a server does without numpy
    )

    return FileBags.unpack(memoryview(given.data))


def _check_columns(path: str, columns: Sequence[int], sizes: Sequence[Size]) -> None:
    if len(columns) != len(sizes):
        raise UsageError(
            f"{path} has {len(columns)} column(s) of keys, and --tables has {len(sizes)}.",
            "Give a table for each column, or use --tables columns.",
        )
    for number, (distinct, size) in enumerate(zip(columns, sizes, strict=True), 1):
        if distinct > size.rows:
            raise UsageError(
                f"key column {number} of {path} has {distinct:,} distinct keys, and its table "
                f"{size.rows:,} rows.",
                "Give it more in --tables or --rows, or use --tables columns.",
            )
