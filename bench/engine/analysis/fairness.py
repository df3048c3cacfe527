"""The fairness checklist, evaluated against a record."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanebench.bench.engine.analysis import doubts, names, ranking
from lanebench.bench.engine.analysis.names import listed
from lanebench.bench.engine.analysis.scope import counted
from lanebench.bench.engine.analysis.wording import (
    CAUTION,
    NOT_APPLICABLE,
    PASS,
    Outcome,
    all_findings,
)
from lanebench.bench.engine.layers import LAYERS
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.types import Record, Result
from lanebench.settings import Role

_NOTHING = NOT_APPLICABLE, "Nothing was measured."
_RPC = ("grpc", "brpc")
_MOST_REMARKS = 3


@dataclass(frozen=True)
class Check:
    name: str
    outcome: str
    detail: str


def checklist(record: Record) -> list[Check]:
    lanes = ranking.measured(record.results)
    contests = [contest for contest in ranking.contests(lanes) if contest[1:]]
    outcomes = {
        "Same size, operation and distribution": _alike(lanes, counts=False),
        "Same scale": _alike(lanes, counts=True),
        "Retention compares like with like": _like_layers(lanes),
        "Same loop": _same_loop(lanes) if lanes else _NOTHING,
        "Same wait mode": _same_wait(contests),
        "Steady floor": _steady_floor(lanes, contests),
        "Enough trials": _enough_trials(lanes) if lanes else _NOTHING,
        "Warm-up excluded": _warmed_up(lanes) if lanes else _NOTHING,
        "Real hardware, no injected delay": _undisturbed(lanes) if lanes else _NOTHING,
        **{name: it for each in all_findings() for name, it in each.checks(lanes).items()},
        "Shared memory and RPC kept apart": _kept_apart(lanes),
        "Affinity recorded": _pinned(lanes) if lanes else _NOTHING,
        "No warnings": _quiet(record),
        "Preflight done, skips explained": _preflight(record),
        "Every case measured": _complete(record),
    }
    return [Check(name, *outcome) for name, outcome in outcomes.items()]


def retention_remarks(results: Sequence[Result]) -> str:
    """Each remark once, although results join them in different ways."""
    notes = (result.retention_note or "" for result in results)
    remarks = dict.fromkeys(remark for note in notes for remark in note.split("; ") if remark)
    return "; ".join(list(remarks)[:_MOST_REMARKS])


def _names(results: Sequence[Result]) -> str:
    return listed(list(dict.fromkeys(map(names.lane_name, results))))


def _alike(results: Sequence[Result], counts: bool) -> Outcome:
    """Lanes of a layer, and layers of a workload, should have run the same values of each key."""
    # Loops, places, delays and stores have checks of their own.
    keys = [
        each.key
        for each in catalogue.with_role(Role.CASE)
        if not each.role & (Role.LOCAL | Role.UNMATCHED)
        and not (each.key in ("layer", "loop") or Role.APPARATUS in each.role)
        and (each.kind.metavar == "N") == counts
    ]
    across = [key for key in keys if not any(key in layer.fixed for layer in LAYERS.values())]
    comparisons = [
        (sides, compared, side)
        for shared, side, compared in (
            (("workload", "layer"), "transport", keys),
            (("workload",), "layer", across),
        )
        for group in ranking.grouped(results, shared)
        if (sides := ranking.grouped(group, [side]))[1:]
    ]
    if not comparisons:
        return NOT_APPLICABLE, "No two lanes or layers ran the same workload."

    def cases(side: Sequence[Result], keys: Sequence[str]) -> set[object]:
        return {ranking.settings(result, keys) for result in side}

    for (first, *others), compared, side in comparisons:
        for other in (each for each in others if cases(each, compared) != cases(first, compared)):
            odd = [key for key in compared if cases(first, [key]) != cases(other, [key])]
            who = " and ".join(str(ranking.value(each[0], side)) for each in (first, other))
            return CAUTION, (
                f"For {first[0].case.workload}, {who} differ in {listed(odd or ['their cases'])}. "
                "Only the cases that they share are compared."
            )
    return PASS, "The lanes and layers of each workload ran the same cases."


def _like_layers(results: Sequence[Result]) -> Outcome:
    if not any(result.retention for result in results):
        return NOT_APPLICABLE, "No case was measured at two adjacent layers."
    if remarks := retention_remarks(results):
        return CAUTION, f"Mind that {remarks}."
    return PASS, "Each ratio has the same settings on both sides."


def _same_loop(results: Sequence[Result]) -> Outcome:
    for group in ranking.grouped(results, ("layer", "workload")):
        if (loops := ranking.grouped(group, ["loop"]))[1:]:
            parts = "; ".join(f"{each[0].case.loop}: {_names(each)}" for each in loops)
            return CAUTION, f"Loops differ ({parts}), and are not ranked against each other."
    return PASS, "One loop timed every lane of each layer and workload."


def _same_wait(contests: Sequence[Sequence[Result]]) -> Outcome:
    if not contests:
        return NOT_APPLICABLE, "No lanes are ranked."
    if mixed := next((contest for contest in contests if names.varying(contest, ["wait"])), None):
        lanes = listed(list(dict.fromkeys(names.lane_name(each, ["wait"]) for each in mixed)))
        return CAUTION, f"{lanes} are ranked together. Weigh CPU/op beside speed."
    return PASS, "Lanes that are ranked together wait in the same way."


def _steady_floor(results: Sequence[Result], contests: Sequence[Sequence[Result]]) -> Outcome:
    if not any(result.floor_ns for result in results):
        return NOT_APPLICABLE, "The floor is probed only between two CPUs of one host."
    if moved := sum(map(ranking.floors_differ, contests)):
        return CAUTION, (
            f"In {moved:,} of {counted(len(contests), 'ranking')}, the lanes met different floors. "
            "Run again, or on a host that keeps its CPUs still."
        )
    if {"floor_moved", "floors_differ"} & {each.code for r in results for each in r.warnings}:
        return CAUTION, "The floor moved during or between the trials of a case."
    if any(result.bands[1:] for result in results):
        return PASS, "The floor moved, and the figures of each band are kept apart."
    return PASS, "The bare round trip between the CPUs held still."


def _enough_trials(results: Sequence[Result]) -> Outcome:
    fewest = min(len(result.trials) for result in results)
    if fewest < stats.MIN_TRIALS:
        return CAUTION, f"Some results have {counted(fewest, 'trial')}, so no interval or ranking."
    return PASS, f"Every result rests on {fewest} trials or more."


def _warmed_up(results: Sequence[Result]) -> Outcome:
    if cold := [result for result in results if not result.case.warmup_s]:
        return CAUTION, f"No warm-up time is recorded for {_names(cold)}. Set --warmup."
    return PASS, "Every trial warmed up before it was timed."


def _undisturbed(results: Sequence[Result]) -> Outcome:
    if emulated := [result for result in results if result.emulated]:
        return CAUTION, f"{_names(emulated)} ran emulated, which says nothing about hardware."
    if slowed := next((result for result in results if result.case.inject), None):
        return (
            CAUTION,
            f"Figures include a {', '.join(names.words(slowed, ['inject', 'inject_s']))}.",
        )
    return PASS, "Nothing was emulated or delayed on purpose."


def _kept_apart(results: Sequence[Result]) -> Outcome:
    rpc = [result for result in results if result.case.transport in _RPC]
    if not rpc or not any(result.case.transport == "shm" for result in results):
        return NOT_APPLICABLE, "The run does not have both."
    if local := [result for result in rpc if not result.case.peer]:
        return CAUTION, (
            f"{_names(local)} ran beside shm on one host. Each conclusion names its lanes, and "
            "none holds for RPC between hosts."
        )
    return PASS, "RPC ran between hosts, and is not ranked against shm."


def _pinned(results: Sequence[Result]) -> Outcome:
    if loose := [result for result in results if result.cpus[0] is None]:
        return CAUTION, f"No CPUs are recorded for {_names(loose)}."
    return PASS, "Every result names its CPUs."


def _quiet(record: Record) -> Outcome:
    if codes := doubts.codes(record):
        return CAUTION, f"Read the warnings before quoting a figure: {listed(codes)}."
    return PASS, "Nothing raised a warning."


def _preflight(record: Record) -> Outcome:
    if not (record.hosts and all(host.get("clock") for host in record.hosts)):
        return CAUTION, "The record lacks the checks of a host's clock, governor and CPU quota."
    if silent := [result for result in record.results if not (result.ok or result.message)]:
        return CAUTION, f"No reason is recorded for {_names(silent)}."
    return PASS, "The clock, governor and CPU quota were checked, and every skip has a reason."


def _complete(record: Record) -> Outcome:
    cases = counted(len(record.results), "case")
    if not record.complete:
        return CAUTION, "The run was interrupted, so cases or trials are missing."
    if missing := [result for result in record.results if not result.ok]:
        return CAUTION, f"There are no figures for {len(missing):,} of {cases} ({_names(missing)})."
    if not record.results:
        return CAUTION, "The record has no results."
    return PASS, f"There are figures for {len(record.results):,} of {cases}."
