"""Pooled lookups in tables of Criteo's shape, beside FBGEMM's fused tables on one thread."""

import functools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.harness import Bench, Rival, Target
from lanebench.bench.workloads.embeddings.tables import CRITEO
from lanebench.errors import require_extra
from lanebench.units import format_count

#: The values in a row, and the most rows in a table: DLRM's Kaggle model, and MLPerf's width.
_SHAPES = ((16, max(CRITEO)), (128, 500_000))
_POOLINGS = (1, 20)
#: Enough for the cost of a call from Python to count for little.
_SAMPLES = 1024
_KEYS, _DURATION = 8_000_000, "200ms"


def run(bench: Bench) -> None:
    require_extra("fbgemm_gpu", "fbgemm", "this comparison")
    for width, most_rows in _SHAPES:
        _compare(bench, width, most_rows)


def _compare(bench: Bench, width: int, most_rows: int) -> None:
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fused

    rows = [min(count, most_rows) for count in CRITEO]
    place = fused.EmbeddingLocation.HOST, fused.ComputeDevice.CPU
    tables = fused.SplitTableBatchedEmbeddingBagsCodegen([(n, width, *place) for n in rows])

    def ours(pooling: int) -> float:
        shape = {"tables": f"criteo:{width}", "rows": most_rows, "samples": _SAMPLES}
        result = bench.result(layer="storage", pooling=pooling, duration=_DURATION, **shape)
        return float(result["keys_per_s"])

    def look_up(pooling: int) -> float:
        """The operator alone, on ids that are ready: none of TorchRec's preparation."""
        os.sched_setaffinity(0, [bench.cpus[1]])
        torch.set_num_threads(1)
        size = (_KEYS // (len(rows) * _SAMPLES * pooling), _SAMPLES * pooling)
        ids = torch.cat([torch.randint(count, size, dtype=torch.int32) for count in rows], 1)
        offsets = torch.arange(0, ids.shape[1] + 1, pooling, dtype=torch.int32)
        first, *batches = ids
        with torch.no_grad():
            tables(first, offsets)
            start = time.perf_counter()
            for batch in batches:
                tables(batch, offsets)
            return float(ids[1:].numel() / (time.perf_counter() - start))

    def theirs(pooling: int) -> Any:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(look_up, pooling).result()

    for pooling in _POOLINGS:
        bench.compare(
            f"Criteo's tables, width {width}, bags of {pooling}, storage-only",
            lambda rate: f"{format_count(rate)} keys/s",
            functools.partial(ours, pooling),
            [Rival("FBGEMM", functools.partial(theirs, pooling), Target(least=1))],
            steady_floor=False,
        )
