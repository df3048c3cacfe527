"""The keys that a client will ask for, all made before anything is timed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.engine.case import Case
from lanebench.bench.workloads.embeddings.file_bags import FileBags, Words
from lanebench.bench.workloads.embeddings.settings import BATCH, DIST, ROWS, VALUE_SIZE
from lanebench.bench.workloads.embeddings.shape import Shape, has_samples, shape_of
from lanebench.native.bindings import ffi, lib
from lanebench.units import GIB

Rows = NDArray[np.uint64]

_MAX_POOL_KEYS = 1 << 23
_ZIPF_CHUNK = _CELLS_AT_ONCE = 1 << 18
_pools: dict[object, "Pool"] = {}


class Batch(NamedTuple):
    keys: Rows
    #: Each bag takes this many of the keys.
    lengths: Words

    def by_group(self, shape: Shape) -> Iterator["Batch"]:
        if not shape.groups[1:]:
            yield self
            return
        end = 0
        for bags in shape.spans():
            lengths = self.lengths[bags]
            yield Batch(self.keys[end : (end := end + int(lengths.sum()))], lengths)


@dataclass
class Pool:
    """The cases of one process take turns at it, so that none reads rows that another warmed."""

    keys: Rows
    #: Where each batch's keys start, and where the last end.
    starts: Rows
    #: Of each batch's bags; one row serves for all if they are alike.
    lengths: Words
    used: int = 0

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def batches(self) -> Rows:
        """If all have as many keys."""
        return self.keys.reshape(len(self), -1)

    def batch(self, number: int) -> Rows:
        number %= len(self)
        return self.keys[self.starts[number] : self.starts[number + 1]]

    def batch_at(self, number: int) -> Batch:
        return Batch(self.batch(number), self.lengths[number % len(self.lengths)])


def pool_for(case: Case, index: int, file: memoryview, sparse: bool, shared: bool = True) -> Pool:
    """If tables have `shared` stores, each one's keys follow those of the table before it."""
    shape = shape_of(case)
    key = (index, sparse, shared, case.clients, case[DIST], len(file))
    if (which := (*key, shape.groups, shape.samples, shape.pooling)) not in _pools:
        firsts = np.array([table.first_row * shared for table in shape.tables], np.uint64)
        if len(file) and has_samples(case):
            pool = _file_pool(shape, FileBags.unpack(file), firsts)
            pool.used = index * len(pool) // case.clients
        else:
            keys = row_pool(case, index, file)
            keys.reshape(-1, len(firsts), shape.samples * shape.pooling)[:] += firsts[:, None]
            starts = np.arange(0, len(keys) + 1, case[BATCH], dtype=np.uint64)
            pool = Pool(keys, starts, np.full((1, shape.bags), shape.pooling, np.uint32))
        if sparse:
            lib.scatter_keys(ffi.from_buffer("uint64_t[]", pool.keys), len(pool.keys))
        _pools[which] = pool
    return _pools[which]


def pool_size(case: Case) -> int:
    """Whole batches, with keys for a GiB of rows: a repeat of the pool finds the cache cold."""
    keys = min(GIB // case[VALUE_SIZE], _MAX_POOL_KEYS)
    return max(-(-keys // case[BATCH]), 2) * case[BATCH]


def row_pool(case: Case, index: int, file_ids: memoryview) -> Rows:
    """Row numbers for the client with this index, in whole batches."""
    rows, batch = case[ROWS], case[BATCH]
    if len(file_ids):
        ids = np.frombuffer(file_ids, np.uint32)
        ids = np.roll(ids, -index * len(ids) // case.clients)
        return scramble(np.resize(ids, -(-len(ids) // batch) * batch).astype(np.uint64), rows)
    # The storage layer reads the same table from another process, and must not lead the way.
    generator = np.random.default_rng([case.seed, index, case.layer.has_lane])
    tables, count = shape_of(case).tables, pool_size(case)
    if not tables[1:]:
        return _drawn(generator, case[DIST], rows, count)
    keys = np.empty((count // batch, len(tables), batch // len(tables)), np.uint64)
    for own, table in zip(keys.swapaxes(0, 1), tables, strict=True):
        own[:] = _drawn(generator, case[DIST], table.rows, own.size).reshape(own.shape)
    return keys.reshape(-1)


def _drawn(generator: np.random.Generator, dist: str, rows: int, count: int) -> Rows:
    if not (exponent := dist.partition(":")[2]):
        return generator.integers(rows, size=count, dtype=np.uint64)
    return scramble(zipf_ranks(generator, rows, float(exponent), count), rows)


def _file_pool(shape: Shape, file: FileBags, firsts: Rows) -> Pool:
    """Turns each batch's cells from the file's order into the request's, table after table."""
    batch_rows, columns = shape.samples * shape.pooling, len(shape.tables)
    rows, places = np.array([(table.rows, table.place) for table in shape.tables]).T
    steps = np.array([_step(count) for count in rows.tolist()], np.uint64)
    ends = file.lengths.cumsum(dtype=np.uint32)
    batches, at_once = file.batches(batch_rows), _CELLS_AT_ONCE // (batch_rows * columns) + 1
    keys, lengths = [], []
    for first in range(0, batches, at_once):
        lines = np.arange(first * batch_rows, min(first + at_once, batches) * batch_rows)
        cells = lines.reshape(-1, 1, batch_rows) % len(file.lengths) * columns + places[:, None]
        counts = file.lengths.reshape(-1)[cells].astype(np.int64)
        shifts = (ends[cells].reshape(-1) - counts.cumsum()).repeat(counts.reshape(-1))
        table = np.resize(np.arange(columns), len(cells) * columns).repeat(
            counts.sum(2).reshape(-1)
        )
        ids = file.ids[shifts + np.arange(len(shifts))]
        keys.append(ids * steps[table] % rows.astype(np.uint64)[table] + firsts[table])
        lengths.append(counts.reshape(len(cells), -1, shape.pooling).sum(2, np.uint32))
    starts = np.zeros(batches + 1, np.uint64)
    (every := np.concatenate(lengths)).sum(1, np.uint64).cumsum(out=starts[1:])
    return Pool(np.concatenate(keys), starts, every)


def zipf_ranks(generator: np.random.Generator, rows: int, exponent: float, count: int) -> Rows:
    """Ranks from 0, with the chance of rank r exactly in proportion to (r + 1) ** -exponent.

    Draws x from the continuous law and rounds it to k. The curve is convex, so the area over
    k ± 1/2 is at least its height at k, and keeping that share of the draws leaves the exact law.
    """
    power = 1 - exponent

    def area(x: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.log(x) if power == 0 else np.expm1(power * np.log(x)) / power

    low, high = area(np.array([0.5, rows + 0.5]))
    ranks, filled = np.empty(count, np.uint64), 0
    while filled < count:
        drawn = generator.uniform(low, high, min(2 * count, _ZIPF_CHUNK))
        x = np.exp(drawn if power == 0 else np.log1p(power * drawn) / power)
        k = np.clip(np.rint(x), 1, rows)
        kept = k[drawn >= area(k + 0.5) - k**-exponent][: count - filled]
        ranks[filled : filled + len(kept)] = kept - 1
        filled += len(kept)
    return ranks


def scramble(ranks: Rows, rows: int) -> Rows:
    """Spread ranks over the table, one to one, so that popular rows are not neighbours."""
    ranks *= np.uint64(_step(rows))
    ranks %= np.uint64(rows)
    return ranks


def _step(rows: int) -> int:
    step = round(rows * 0.6180339887)
    while math.gcd(step, rows) != 1:
        step += 1
    return step
