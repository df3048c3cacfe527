"""The keys that a client will ask for, all made before anything is timed."""

import math

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.case import Case
from lanebench.units import GIB

Rows = NDArray[np.uint64]

_MAX_POOL_KEYS = 1 << 23
_ZIPF_CHUNK = 1 << 18


def pool_size(case: Case) -> int:
    """Whole batches, with keys for a GiB of rows: a repeat of the pool finds the cache cold."""
    keys = min(GIB // case.need("value_size_bytes"), _MAX_POOL_KEYS)
    return int(max(-(-keys // case.need("batch")), 2) * case.need("batch"))


def row_pool(case: Case, index: int, file_ids: memoryview) -> Rows:
    """Row numbers for the client with this index, in whole batches."""
    rows, batch = case.need("rows"), case.need("batch")
    if len(file_ids):
        ids = np.frombuffer(file_ids, np.uint32)
        ids = np.roll(ids, -index * len(ids) // case.clients)
        return scramble(np.resize(ids, -(-len(ids) // batch) * batch).astype(np.uint64), rows)
    generator = np.random.default_rng([case.seed, index])
    _, _, exponent = case.need("dist").partition(":")
    if not exponent:
        return generator.integers(rows, size=pool_size(case), dtype=np.uint64)
    return scramble(zipf_ranks(generator, rows, float(exponent), pool_size(case)), rows)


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
        drawn = generator.uniform(low, high, _ZIPF_CHUNK)
        x = np.exp(drawn if power == 0 else np.log1p(power * drawn) / power)
        k = np.clip(np.rint(x), 1, rows)
        kept = k[drawn >= area(k + 0.5) - k**-exponent][: count - filled]
        ranks[filled : filled + len(kept)] = kept - 1
        filled += len(kept)
    return ranks


def scramble(ranks: Rows, rows: int) -> Rows:
    """Spread ranks over the table, one to one, so that popular rows are not neighbours."""
    step = round(rows * 0.6180339887)
    while math.gcd(step, rows) != 1:
        step += 1
    ranks *= np.uint64(step)
    ranks %= np.uint64(rows)
    return ranks
