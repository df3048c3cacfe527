"""From measurements to a trial's figures, and from trials to a result of the record."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.bench import stages, stats
from lanebench.bench.case import STORAGE, Case
from lanebench.bench.histogram import Histogram
from lanebench.bench.ranking import RATE_REACHED, floors_apart
from lanebench.bench.trial import Measured
from lanebench.bench.workloads.base import Warnings
from lanebench.errors import CorruptError, LanebenchError
from lanebench.transports.wire import Frame

Result = dict[str, Any]

CURVE_PERCENTS = (1, 10, 25, 50, 75, 90, 95, 99, 99.5, 99.9, 99.99, 99.999, 100)
_LATENCIES = ("mean", "p50", "p99", "p999", "max")
_MEDIANS = ("ops_per_s", "bytes_per_s", "keys_per_s", "cpu_ns_per_op", "floor_ns")
_STAGE_FIGURES = (
    "stages_ns",
    "server_stages_ns",
    "stamped_mean_ns",
    "stamp_cost_ns",
    "stamp_gap_ns",
)
_STORE_BOUND_SHARE = 0.7
_LEAST_FOR_P99 = 100


@dataclass(frozen=True)
class Trial:
    figures: Result
    histogram: Histogram
    #: What the workers said about themselves, which is the same for every trial.
    details: Result
    warnings: Warnings

    @property
    def floor_moved(self) -> bool:
        return bool(self.figures["floor_moved"])


def _total(measurements: Iterable[Frame], key: str) -> int:
    return sum(measurement[key] for measurement in measurements)


def _ops(case: Case, measurements: Sequence[Frame]) -> int:
    """Messages for a trace, steps for a model, and otherwise requests."""
    key = "items" if case.trace else "ops" if "ops" in measurements[0] else "requests"
    return _total(measurements, key)


def _window_s(measurements: Sequence[Frame]) -> float:
    start_ns = min(measurement["start_ns"] for measurement in measurements)
    return float(max(max(each["end_ns"] for each in measurements) - start_ns, 1) / 1e9)


def reduce(case: Case, measured: Measured) -> Trial:
    for name, clients in measured.clients.items():
        sent, served = _total(clients, "requests"), _total(measured.servers[name], "requests")
        if clients and case.layer != STORAGE and sent != served:
            raise CorruptError(
                f"the clients sent {sent} requests, and the server saw {served}.",
                "The transport lost or repeated messages; do not trust this lane.",
            )
    headline, stamped = measured.clients["headline"], measured.clients["stamped"]
    client, server = measured.client_reports[0], measured.server_report
    ops, window_s, stamped_ops = _ops(case, headline), _window_s(headline), _ops(case, stamped)
    if case.rate:  # the first request is due at once, but it too stands for a gap
        window_s = max(window_s, ops / case.rate)
    timed = measured.clients.get("timed", headline)
    histogram = Histogram.merge(Histogram.from_json(each["histogram"]) for each in timed)
    gap_s = _window_s(stamped) / stamped_ops - window_s / ops
    floors_ns = [floor_ns for floor_ns in measured.floors_ns if floor_ns]
    moved_bytes = (
        _total(headline, "bytes") if case.store or case.trace else ops * case.need("size_bytes")
    )
    links = [each["link_bytes_per_s"] for each in (client, server) if each["link_bytes_per_s"]]
    figures = {
        "ops": ops,
        "window_s": window_s,
        "latency_ns": histogram.summary() or dict.fromkeys(_LATENCIES),
        "ops_per_s": ops / window_s,
        "bytes_per_s": moved_bytes / window_s,
        "keys_per_s": _total(headline, "items") / window_s if case.store else None,
        "cpu_ns_per_op": _total([*headline, *measured.servers["headline"]], "cpu_ns") / ops,
        "floor_ns": statistics.mean(floors_ns) if floors_ns else None,
        "floors_ns": measured.floors_ns,
        "floor_moved": floors_apart(floors_ns),
        "stamp_gap_ns": None if case.rate else gap_s * 1e9 * len(headline),
        **stages.split(
            case,
            stamped,
            measured.servers["stamped"],
            stamped_ops,
            (client["clock_cost_ns"], server["clock_cost_ns"]),
            min(links, default=None),
        ),
    }
    if case.rate or timed is not headline:
        figures["send_lag_ns"] = _total(timed, "lag_ns") / _total(timed, "requests")
    if "model" in headline[0]:
        figures["model"] = _model_figures(case, headline, ops)
    details = {
        "cpus": [client["cpus"][0], server["cpus"][0]],
        "emulated": client["emulated"] or server["emulated"],
        "stage_notes": figures.pop("stage_notes"),
        "lane": {"client": client["lane"], "server": server["lane"]},
        "peak_rss_bytes": {"client": client["peak_rss_bytes"], "server": server["peak_rss_bytes"]},
        **client["facts"],
        **server["facts"],
    }
    reports = [*measured.client_reports, server]
    return Trial(figures, histogram, details, [(c, m) for r in reports for c, m in r["warnings"]])


def _model_figures(case: Case, clients: Sequence[Frame], steps: int) -> Result:
    models = [client["model"] for client in clients]
    phases_ms = {
        phase: sum(model["phases_ns"][phase] for model in models) / steps / 1e6
        for phase in models[0]["phases_ns"]
    }
    rows = case.need("batch") * len(clients)
    return {
        "phases_ms": phases_ms,
        "step_ms": sum(phases_ms.values()),
        "rows_per_step": case.batch,
        "read_rows_per_s": rows / phases_ms["lookup"] * 1e3,
        "write_rows_per_s": rows / phases_ms["update"] * 1e3,
        "device": "cpu",
        **{key: models[0][key] for key in ("batch_size", "sparse_features", "loss")},
    }


def blank(case: Case, placement: str, emulated: bool) -> Result:
    """The case's settings, with every figure null."""
    return {
        **case.to_json(),
        "cpus": [next(iter(cpus), None) for cpus in (case.client_cpus, case.server_cpus)],
        "placement": placement,
        "status": "ok",
        "message": None,
        "warnings": [],
        "emulated": emulated,
        "latency_ns": dict.fromkeys(_LATENCIES),
        **dict.fromkeys((*_MEDIANS, "retention", "stamped_mean_ns")),
        "stages_ns": dict.fromkeys(stages.STAGES),
        "server_stages_ns": dict.fromkeys(stages.STAGES),
        "trials": [],
    }


def failed(base: Result, error: LanebenchError) -> Result:
    return base | {"status": error.status, "message": str(error)}


def combine(
    base: Result, trials: Sequence[Trial], set_aside: Sequence[Trial], warnings: Warnings
) -> Result:
    """Medians over the trials, but for the tail, which is that of every operation together."""
    figures = [trial.figures for trial in trials]
    merged = Histogram.merge(trial.histogram for trial in trials)
    series = {key: [each[key] for each in figures if each[key] is not None] for key in _MEDIANS}
    result = base | trials[-1].details
    result["emulated"] |= base["emulated"]
    result |= {key: statistics.median(values) if values else None for key, values in series.items()}
    if latency := merged.summary():
        for key in ("mean", "p50"):
            series[f"{key}_ns"] = [each["latency_ns"][key] for each in figures]
            latency[key] = statistics.median(series[f"{key}_ns"])
        result["latency_ns"] = latency
        curve = zip(CURVE_PERCENTS, merged.percentiles(CURVE_PERCENTS), strict=True)
        result["percentiles_ns"] = [list(point) for point in curve]
    # Medians of the stages would not add up, so they all come from the middle trial.
    middle = _middle(figures, "stamped_mean_ns")
    result |= {key: middle[key] for key in (*_STAGE_FIGURES, "below_resolution")}
    result |= {
        key: value
        for key, value in _middle(figures, "ops_per_s").items()
        if key in ("model", "send_lag_ns")
    }
    intervals = {key: stats.median_interval(values) for key, values in series.items()}
    result["ci95"] = {key: each and [each.low, each.high] for key, each in intervals.items()}
    result["trials"] = figures
    result["set_aside_trials"] = [trial.figures for trial in set_aside]
    found = [*warnings, *(each for trial in trials for each in trial.warnings), *_doubts(result)]
    result["warnings"] = as_warnings(dict(found).items())
    return result


def as_warnings(warnings: Iterable[tuple[str, str]]) -> list[Mapping[str, str]]:
    return [{"code": code, "message": message} for code, message in warnings]


def _middle(figures: Sequence[Result], key: str) -> Result:
    return sorted(figures, key=lambda each: each[key])[(len(figures) - 1) // 2]


def _doubts(result: Result) -> Iterable[tuple[str, str]]:
    trials = result["trials"]
    if any(trial["floor_moved"] for trial in trials):
        yield "floor_moved", "the bare round trip between the CPUs changed during a trial."
    if floors_apart(trial["floor_ns"] for trial in trials):
        yield (
            "floors_differ",
            (
                "the bare round trip between the CPUs differed between trials, as when a host "
                "moves them. The result pools those trials."
            ),
        )
    if result["rate"] and result["ops_per_s"] < RATE_REACHED * result["rate"]:
        yield (
            "rate_not_reached",
            ("the lane fell behind --rate, so its latency is queueing, and grows with time."),
        )
    if result["latency_ns"]["p99"] and sum(trial["ops"] for trial in trials) < _LEAST_FOR_P99:
        yield "few_samples", "p99 rests on too few operations. Raise --duration or --count."
    if result["think_time_s"] and result["depth"] > 1:
        yield "thinking", "latency includes replies' wait while the client thinks about others."
    server = result["server_stages_ns"]
    busy_ns = sum(filter(None, server.values()))
    if result["layer"] != STORAGE and (server["serve"] or 0) > _STORE_BOUND_SHARE * busy_ns:
        yield (
            "store_bound",
            ("the server spent most of its time in the store, so faster lanes would tie."),
        )
