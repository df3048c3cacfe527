"""What the embedding workloads add to a result."""

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.entries import Entry, Holder
from lanebench.bench.engine.record import recording
from lanebench.bench.engine.record.figures import Number
from lanebench.bench.engine.record.types import Result, Trial
from lanebench.bench.engine.run.protocol import Measurement
from lanebench.bench.engine.workload import Input, Warnings
from lanebench.bench.workloads.embeddings.keys_file import KEYS_FILE
from lanebench.bench.workloads.embeddings.stock import StockList
from lanebench.bench.workloads.shared.prediction import add_prediction
from lanebench.units import format_size

#: The phases of a training step, in their order. A step has only some of them.
PHASES = ("prepare", "prefetch", "lookup", "transfer", "pooling", "dense", "backward", "update")


class Model(msgspec.Struct):
    phases_ms: dict[str, Number]
    step_ms: Number
    rows_per_step: int
    read_rows_per_s: Number
    write_rows_per_s: Number
    device: str
    batch_size: int
    sparse_features: int
    loss: float | None


MODEL = Entry("model", Model, Holder.RESULT | Holder.TRIAL)
ENTRIES = (KEYS_FILE, MODEL)


class Recording(recording.Recording):
    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        groups = StockList.of(case).groups
        rows = sum(group.rows for group in groups)
        touched_bytes = sum(group.rows * group.value_bytes for group in groups)
        if file := KEYS_FILE.get(given):
            rows = file.distinct
            touched_bytes = min(touched_bytes, rows * max(it.value_bytes for it in groups))
        if not l3_bytes or touched_bytes > l3_bytes:
            return []
        text = (
            f"the {rows:,} rows in use take {format_size(touched_bytes)}, which fits in the "
            f"{format_size(l3_bytes)} cache. A larger set of keys will be slower."
        )
        return [("fits_in_cache", text)]

    def add_to_trial(self, trial: Trial, asked: Measurement, clients: int) -> None:
        if not asked.facts:
            return
        phases_ms = {
            it: asked.phases_ns[it] / asked.ops / 1e6 for it in PHASES if it in asked.phases_ns
        }
        rows = round(asked.keys / asked.ops)
        model = Model(
            phases_ms=phases_ms,
            step_ms=sum(phases_ms.values()),
            rows_per_step=rows,
            read_rows_per_s=rows * clients / phases_ms["lookup"] * 1e3,
            write_rows_per_s=rows * clients / phases_ms["update"] * 1e3,
            **asked.facts,
        )
        MODEL.put(trial, model)

    def conclude(self, result: Result) -> None:
        add_prediction(result, result.case.size_bytes, ways=1)
