"""What `pushpull` and `allreduce` add to a result."""

import functools

from lanebench.bench.engine.entries import Entry, Holder
from lanebench.bench.engine.record import recording
from lanebench.bench.engine.record.figures import BANDWIDTH, TIME, Figure, Number, Totals
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.workload import Input
from lanebench.bench.workloads.shared.prediction import add_prediction
from lanebench.bench.workloads.training.overlap import training_step_s
from lanebench.bench.workloads.training.settings import (
    MODEL_SIZE,
    PARTITION_SIZE,
    SCHEDULE,
    compute_s,
    layers_of,
)


def _algbw(totals: Totals) -> float | None:
    if not totals.case.get(MODEL_SIZE) or layers_of(totals.case):
        return None
    return totals.bytes / totals.window_s / totals.case.clients


def _busbw(totals: Totals) -> float | None:
    return (_algbw(totals) or 0) * 2 * (1 - 1 / totals.case.clients) or None


def _step_ns(totals: Totals) -> float | None:
    if not layers_of(totals.case):
        return None
    return totals.window_s * 1e9 * totals.case.clients / totals.ops


def _unhidden_ns(totals: Totals) -> float | None:
    return (step_ns := _step_ns(totals)) and max(step_ns - 1e9 * (compute_s(totals.case) or 0), 0)


#: These two are as nccl-tests defines them.
ALGBW = Figure("algbw", "algbw_bytes_per_s", BANDWIDTH, _algbw, lower_is_better=False)
BUSBW = Figure("busbw", "busbw_bytes_per_s", BANDWIDTH, _busbw, lower_is_better=False)
#: A training step has these instead: its time, and the part of it that its compute did not hide.
STEP = Figure("step", "step_ns", TIME, _step_ns, essential=True)
UNHIDDEN = Figure("unhidden", "unhidden_ns", TIME, _unhidden_ns, essential=True)
FIGURES = (ALGBW, BUSBW, STEP, UNHIDDEN)

#: A result's `cluster` repeats these, so that it can be read alone.
ENTRIES = (
    *(Entry(each.key, int, Holder.CLUSTER) for each in (MODEL_SIZE, PARTITION_SIZE)),
    *(
        Entry(key, Number, Holder.CLUSTER)
        for key in (ALGBW.path, BUSBW.path, "compute_s", "unhidden_s")
    ),
)


class Recording(recording.Recording):
    def begin(self, result: Result, given: Input) -> None:
        if cluster := result.cluster:
            sizes = {each.key: result.case.get(each) for each in (MODEL_SIZE, PARTITION_SIZE)}
            cluster.own |= sizes | {"compute_s": compute_s(result.case)}

    def conclude(self, result: Result) -> None:
        if not (cluster := result.cluster):
            return
        case, step_s = result.case, None
        cluster.own |= {each.path: each.of(result) for each in (ALGBW, BUSBW)}
        if step_ns := STEP.of(result):
            cluster.step_s = step_ns / 1e9
            cluster.own["unhidden_s"] = (UNHIDDEN.of(result) or 0) / 1e9
            priority = case[SCHEDULE] == "priority"
            step_s = functools.partial(training_step_s, layers_of(case), priority=priority)
        add_prediction(result, case[MODEL_SIZE], 2, step_s)
