"""The fairness checklist, evaluated against a record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.bench import ranking, stats
from lanebench.bench.case import MODEL, STORAGE
from lanebench.bench.ranking import Result
from lanebench.tools.views import tables
from lanebench.tools.views.labels import lane_name, listed, varying, words

PASS, CAUTION, NOT_APPLICABLE = "pass", "caution", "n/a"
_Outcome = tuple[str, str]
_WORK = ("size_bytes", "value_size_bytes", "dist", "read_ratio", "keys", "trace", "payload")
_SCALE = ("rows", "batch", "depth", "clients", "server_threads", "rate")
#: A store has none of these, and a model sets them for itself.
_NOT_ACROSS_LAYERS = ("size_bytes", "payload", "depth", "clients", "rate")
_RPC = ("grpc", "brpc")
_THIRD_PARTY_STORES = ("rocksdb",)


@dataclass(frozen=True)
class Check:
    name: str
    outcome: str
    detail: str


def checklist(record: Mapping[str, Any]) -> list[Check]:
    lanes = ranking.measured(record["results"])
    contests = [contest for contest in ranking.contests(lanes) if len(contest) > 1]
    outcomes = {
        "Same size, operation and distribution": _alike(lanes, _WORK),
        "Same scale": _alike(lanes, _SCALE),
        "Retention compares like with like": _like_layers(lanes),
        "Same loop": _same_loop(lanes),
        "Same wait mode": _same_wait(contests),
        "Steady floor": _steady_floor(lanes, contests),
        "Enough trials": _enough_trials(lanes),
        "Warm-up excluded": _warmed_up(lanes),
        "Real hardware, no injected delay": _undisturbed(lanes),
        "Third-party engines only where integrated": _engines(lanes),
        "GPU assumptions stated": _devices(lanes),
        "Shared memory and RPC kept apart": _kept_apart(lanes),
        "Affinity recorded, no warnings": _recorded(record, lanes),
        "Preflight done, skips explained": _preflight(record),
        "Every case measured": _complete(record),
    }
    return [Check(name, *outcome) for name, outcome in outcomes.items()]


def _names(results: Sequence[Result]) -> str:
    return listed(list(dict.fromkeys(map(lane_name, results))))


def _alike(results: Sequence[Result], keys: Sequence[str]) -> _Outcome:
    """Lanes of a layer, and layers of a workload, should have run the same values of each key."""
    across = [key for key in keys if key not in _NOT_ACROSS_LAYERS]
    comparisons = [
        (ranking.grouped(group, [side]), compared, side)
        for shared, side, compared in (
            (("workload", "layer"), "transport", keys),
            (("workload",), "layer", across),
        )
        for group in ranking.grouped(results, shared)
    ]
    comparisons = [each for each in comparisons if len(each[0]) > 1]
    if not comparisons:
        return NOT_APPLICABLE, "No two lanes or layers ran the same workload."
    for sides, compared, side in comparisons:
        cases = [{ranking.settings(result, compared) for result in each} for each in sides]
        other = next((i for i, each in enumerate(cases) if each != cases[0]), None)
        if other is not None:
            odd = [
                key
                for index, key in enumerate(compared)
                if {case[index] for case in cases[0]} != {case[index] for case in cases[other]}
            ]
            return CAUTION, (
                f"For {sides[0][0]['workload']}, {sides[0][0].get(side)} and "
                f"{sides[other][0].get(side)} differ in {listed(odd or ['their cases'])}. "
                "Only the cases that they share are compared."
            )
    return PASS, "The lanes and layers of each workload ran the same cases."


def _like_layers(results: Sequence[Result]) -> _Outcome:
    if not any(result.get("retention") for result in results):
        return NOT_APPLICABLE, "No case was measured at two adjacent layers."
    if remarks := tables.retention_remarks(results):
        return CAUTION, f"Mind that {remarks}."
    return PASS, "Each ratio has the same settings on both sides."


def _same_loop(results: Sequence[Result]) -> _Outcome:
    for group in ranking.grouped(results, ("layer", "workload")):
        if varying(group, ["loop"]):
            loops = ranking.grouped(group, ["loop"])
            parts = "; ".join(f"{each[0].get('loop')}: {_names(each)}" for each in loops)
            return CAUTION, f"Loops differ ({parts}), and are not ranked against each other."
    if not results:
        return NOT_APPLICABLE, "Nothing was measured."
    return PASS, "One loop timed every lane of each layer and workload."


def _same_wait(contests: Sequence[Sequence[Result]]) -> _Outcome:
    if not contests:
        return NOT_APPLICABLE, "No lanes are ranked."
    if mixed := next((contest for contest in contests if varying(contest, ["wait"])), None):
        lanes = listed(list(dict.fromkeys(lane_name(each, ["wait"]) for each in mixed)))
        return CAUTION, f"{lanes} are ranked together. Weigh CPU/op beside speed."
    return PASS, "Lanes that are ranked together wait in the same way."


def _steady_floor(results: Sequence[Result], contests: Sequence[Sequence[Result]]) -> _Outcome:
    if not any(result.get("floor_ns") for result in results):
        return NOT_APPLICABLE, "The floor is probed only between two CPUs of one host."
    if moved := sum(map(ranking.floors_differ, contests)):
        return CAUTION, (
            f"In {moved:,} of {len(contests):,} rankings, the lanes' floors are over "
            f"{ranking.FLOOR_TOLERANCE} × apart. Run again, or on a host that keeps its CPUs still."
        )
    codes = {code for code, _, _ in tables.warnings({"results": results})}
    if codes & {"floor_moved", "floors_differ"}:
        return CAUTION, "The floor moved during or between the trials of a case."
    return PASS, "The bare round trip between the CPUs held still."


def _enough_trials(results: Sequence[Result]) -> _Outcome:
    if not results:
        return NOT_APPLICABLE, "Nothing was measured."
    fewest = min(len(result.get("trials") or ()) for result in results)
    if fewest < stats.MIN_TRIALS:
        return CAUTION, (
            f"Some results have {fewest} trial{'s' * (fewest != 1)}, so no interval and no "
            f"ranking. Use --repeat {stats.MIN_TRIALS} or more."
        )
    return PASS, f"Every result is the median of {fewest} trials or more."


def _warmed_up(results: Sequence[Result]) -> _Outcome:
    if not results:
        return NOT_APPLICABLE, "Nothing was measured."
    if cold := [result for result in results if not result.get("warmup_s")]:
        return CAUTION, f"No warm-up time is recorded for {_names(cold)}. Set --warmup."
    return PASS, "Every trial warmed up before it was timed."


def _undisturbed(results: Sequence[Result]) -> _Outcome:
    if not results:
        return NOT_APPLICABLE, "Nothing was measured."
    if emulated := [result for result in results if result.get("emulated")]:
        return CAUTION, f"{_names(emulated)} ran emulated, which says nothing about hardware."
    if slowed := next((result for result in results if result.get("inject")), None):
        return CAUTION, f"Figures include a {', '.join(words(slowed, ['inject', 'inject_s']))}."
    return PASS, "Nothing was emulated or delayed on purpose."


def _engines(results: Sequence[Result]) -> _Outcome:
    theirs = [result for result in results if result.get("store") in _THIRD_PARTY_STORES]
    if not theirs:
        return NOT_APPLICABLE, "No third-party store was measured."
    layers = sorted({result["layer"] for result in theirs})
    store = theirs[0]["store"]
    others = {result["layer"] for result in results if result.get("store")} - {*layers, STORAGE}
    if others:
        return (
            CAUTION,
            f"{store} was not measured at {listed(sorted(others))}: claim nothing there.",
        )
    return PASS, f"{store} itself served every request at {listed(layers)}."


def _devices(results: Sequence[Result]) -> _Outcome:
    devices = {str((r.get("model") or {}).get("device")) for r in results if r["layer"] == MODEL}
    if not devices:
        return NOT_APPLICABLE, "No model was measured."
    if "None" in devices:
        return CAUTION, "The record does not say which device ran the model."
    return PASS, f"The model ran on {listed(sorted(devices))}. No figure assumes another device."


def _kept_apart(results: Sequence[Result]) -> _Outcome:
    rpc = [result for result in results if result.get("transport") in _RPC]
    if not rpc or not any(result.get("transport") == "shm" for result in results):
        return NOT_APPLICABLE, "The run does not have both."
    if local := [result for result in rpc if not result.get("peer")]:
        return CAUTION, (
            f"{_names(local)} ran beside shm on one host. Each conclusion names its lanes, and "
            "none holds for RPC between hosts."
        )
    return PASS, "RPC ran between hosts, and is not ranked against shm."


def _recorded(record: Mapping[str, Any], results: Sequence[Result]) -> _Outcome:
    if loose := [result for result in results if (result.get("cpus") or [None])[0] is None]:
        return CAUTION, f"No CPUs are recorded for {_names(loose)}."
    if codes := list(dict.fromkeys(code for code, _, _ in tables.warnings(record))):
        return CAUTION, f"Read the warnings: {listed(codes)}."
    return PASS, "Every result names its CPUs, and nothing raised a warning."


def _preflight(record: Mapping[str, Any]) -> _Outcome:
    hosts = record.get("hosts")
    if not (isinstance(hosts, list) and hosts and all(host.get("clock") for host in hosts)):
        return CAUTION, "The record lacks the checks of a host's clock, governor and CPU quota."
    if silent := [r for r in record["results"] if r["status"] != "ok" and not r.get("message")]:
        return CAUTION, f"No reason is recorded for {_names(silent)}."
    return PASS, "The clock, governor and CPU quota were checked, and every skip has a reason."


def _complete(record: Mapping[str, Any]) -> _Outcome:
    results = record["results"]
    if record.get("complete") is False:
        return CAUTION, "The run was interrupted, so cases or trials are missing."
    if missing := [result for result in results if result["status"] != "ok"]:
        return CAUTION, (
            f"{len(missing):,} of {len(results):,} cases have no figures ({_names(missing)})."
        )
    if not results:
        return CAUTION, "The record has no results."
    return PASS, f"{len(results):,} of {len(results):,} cases have figures."
