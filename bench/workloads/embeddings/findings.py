"""What reports say of `lookup`, `update` and `mixed`."""

from collections.abc import Iterator, Mapping, Sequence

from lanebench.bench.engine.analysis import names, ranking, wording
from lanebench.bench.engine.analysis.elements import Column, column
from lanebench.bench.engine.analysis.names import listed
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.analysis.wording import CAUTION, NOT_APPLICABLE, PASS, Outcome, Terms
from lanebench.bench.engine.record.figures import BYTES, KEYS
from lanebench.bench.engine.record.types import Result
from lanebench.bench.workloads.embeddings.result import MODEL, PHASES
from lanebench.bench.workloads.embeddings.settings import BATCH, POOL_AT, PREFETCH, VALUE_SIZE
from lanebench.bench.workloads.shared import access
from lanebench.bench.workloads.shared.prediction import prediction_lines
from lanebench.units import format_count, format_link_rate

_OWN_STORES = ("dense", "hash")


def _remoteness(scope: Scope) -> Iterator[str]:
    """What tables behind each lane cost, beside a model's own."""
    apart = ("store", "cpus", "peer", "memory", "server_threads")
    keys = [key for key in ranking.contest_keys() if key not in apart]
    for group in ranking.grouped(scope.measured, keys):
        for local in (each for each in group if not each.case.has_lane):
            for result in ranking.best_first(each for each in group if each.case.has_lane):
                factor = names.ratio(ranking.headline(local) / ranking.headline(result))
                judged = ranking.judge([local, result], scope.step_ns)
                doubt = f" ({judged.lack or 'within the noise'})" * (not judged.clear)
                store, own = ranking.value(local, "store"), scope.name(result)
                yield f"a step over {own} takes {factor} × that with {store}'s local tables{doubt}"


class Findings(wording.Findings):
    kinds = {"access": access.clauses, "remoteness": _remoteness}
    phase_names = PHASES

    def terms(self, result: Result) -> Terms:
        case = result.case
        return Terms(
            size=f"{names.size_name(case.get(VALUE_SIZE) or 0)} × {case.get(BATCH)} keys",
            size_follows=True,
            operation="batch",
            rate=KEYS if result.keys_per_s else None,
            # Keys say all that bytes would, unless bags are summed before they travel.
            quiet=() if case.get(POOL_AT) else (BYTES,),
        )

    def phases(self, result: Result) -> Mapping[str, float]:
        phases_ms = model.phases_ms if (model := MODEL.get(result)) else {}
        return {phase: phases_ms[phase] * 1e6 for phase in PHASES if phase in phases_ms}

    def columns(self, scope: Scope) -> Iterator[Column]:
        for way in ("read", "write"):
            rates = [getattr(MODEL.get(each), f"{way}_rows_per_s", None) for each in scope.results]
            yield column(f"{way} rows/s", rates, lambda rate: rate and format_count(rate), 1)

    def notes(self, scope: Scope) -> Iterator[str]:
        if devices := dict.fromkeys(it.device for it in map(MODEL.get, scope.results) if it):
            yield f"An operation is one step, and the model ran on {listed(list(devices))}."
        if any(each.case.get(PREFETCH) == "on" for each in scope.results):
            yield "With prefetching, lookup is the wait that remains, and rows are one step stale."

    def totals(self, result: Result) -> Iterator[tuple[str, str]]:
        if cluster := result.cluster:
            yield from prediction_lines(
                cluster, format_link_rate(cluster.predicted_bytes_per_s or 0)
            )

    def checks(self, results: Sequence[Result]) -> Mapping[str, Outcome]:
        return {
            "Third-party engines only where integrated": _engines(results),
            "GPU assumptions stated": _devices(results),
        }


def _engines(results: Sequence[Result]) -> Outcome:
    stored = [(store, r.case.layer) for r in results if (store := ranking.value(r, "store"))]
    layers: dict[str, set[str]] = {store: set() for store, _ in stored if store not in _OWN_STORES}
    if not layers:
        return NOT_APPLICABLE, "No third-party store was measured."
    for store, own in layers.items():
        own |= {layer.name for each, layer in stored if each == store}
        if others := {layer.name for _, layer in stored if layer.has_lane} - own:
            missing = listed(sorted(others))
            return CAUTION, f"{store} was not measured at {missing}: claim nothing there."
    served = (f"{it} itself served every request at {listed(sorted(layers[it]))}." for it in layers)
    return PASS, " ".join(served)


def _devices(results: Sequence[Result]) -> Outcome:
    devices = {
        it.device if it else "" for it in (MODEL.get(r) for r in results if r.case.layer.is_program)
    }
    if not devices:
        if held := {str(it) for r in results if (it := (r.store_facts or {}).get("device"))}:
            return PASS, f"Tables were on {listed(sorted(held))}. No figure assumes another device."
        return NOT_APPLICABLE, "No model was measured."
    if "" in devices:
        return CAUTION, "The record does not say which device ran the model."
    return PASS, f"The model ran on {listed(sorted(devices))}. No figure assumes another device."
