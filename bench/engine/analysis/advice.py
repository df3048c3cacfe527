"""Where the time of an operation goes, and the changes that were measured to save some of it."""

from collections.abc import Iterator, Sequence

from lanebench.bench.engine.analysis import names, ranking
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.analysis.wording import findings_of, terms_of
from lanebench.bench.engine.record.figures import OTHERS
from lanebench.bench.engine.record.others import HIDDEN
from lanebench.bench.engine.record.types import Result, Saving
from lanebench.bench.engine.workload import spec_of

#: Of an operation's time. Less is not worth a change.
_LEAST_SAVING = 0.05
#: Without its copies a message is hardly touched, so a saving above this is no exact figure.
_NEARLY_ALL = 0.95
#: The factor between the sum of the stages and the mean, past which they are not believed.
_MOST_GAP = 1.25


def split(result: Result) -> dict[str, float]:
    """In ns: its stages and the time that others took, or the phases that its workload shows."""
    others = {OTHERS: result.others_ns} if result.others_ns else {}
    return dict(findings_of(result).phases(result)) or result.stages_ns.known() | others


def hidden(result: Result) -> list[str]:
    """The stages that others' time kept from being measured."""
    return [stage for stage, note in result.stage_notes.items() if note == HIDDEN]


def shares(result: Result) -> dict[str, float]:
    """Each part's share of them all. There are none if a part is unknown."""
    parts_ns = {} if hidden(result) and not findings_of(result).phases(result) else split(result)
    return {part: time_ns / sum(parts_ns.values()) for part, time_ns in parts_ns.items() if time_ns}


def faint(result: Result, part: str) -> bool:
    return part in result.below_resolution and not findings_of(result).phases(result)


def stamped(result: Result) -> bool:
    """Whether its stages come from clock reads, and not from removal."""
    return result.stages_by == "stamps"


def mean_ns(result: Result) -> float | None:
    """What its stages should add up to."""
    if not terms_of(result).stages_add_up or stamped(result) or not result.ops_per_s:
        return None
    return result.latency_ns.mean or 1e9 * result.case.clients / result.ops_per_s


def adds_up(result: Result) -> bool:
    """Stages are measured in blocks of their own, so a disturbance can part them from the mean."""
    total_ns = sum(split(result).values())
    return 1 / _MOST_GAP <= total_ns / (mean_ns(result) or total_ns or 1) <= _MOST_GAP


def whole(result: Result) -> str:
    """What its stages are parts of."""
    case = result.case
    if stamped(result) and (result.cluster or spec_of(case).overlaps):
        return "the client's own time"
    usual = case.layer.operation if result.latency_ns.mean else "a message's time"
    return terms_of(result).whole or usual


def representatives(results: Sequence[Result]) -> Sequence[Result]:
    """Of a sweep, the middle pair of each class of placement."""
    if not names.telling(results, ["cpus"]):
        return results
    keys = [key for key in (*ranking.contest_keys(), *ranking.lane_keys(results)) if key != "cpus"]
    groups = ranking.grouped(results, ["transport", "placement", "placement_detail", *keys])
    return [ranking.best_first(group)[len(group) // 2] for group in groups]


def largest_stages(scope: Scope) -> Iterator[str]:
    """Of each lane, in its first case and in its last."""
    for lane, results in scope.lanes(representatives(scope.measured)).items():
        clauses = list[str]()
        for result in results[:1] + results[1:][-1:]:
            parts = shares(result)
            if len(split(result)) > 1 and parts and adds_up(result):
                part = max(parts, key=parts.__getitem__)
                of = f" of {whole(result)}" * (not clauses)
                where = "waiting for others to leave its CPUs" if part == OTHERS else f"in {part}"
                clause = f"{parts[part]:.0%}{of} {where}{scope.at(result)}"
                clauses += [clause] * (not faint(result, part))
        if clauses:
            yield f"{lane} spends {', and '.join(clauses)}"


def savings(scope: Scope) -> Iterator[str]:
    """For each lane and change, the most that it was shown to save, and the least."""
    for lane, results in scope.lanes(scope.measured).items():
        changes: dict[str, list[tuple[Saving, Result]]] = {}
        for saving, result in sure_savings(results):
            changes.setdefault(saving.change, []).append((saving, result))
        for change, found in changes.items():
            amounts = [_saved(s, scope.at(result)) for s, result in found[:1] + found[1:][-1:]]
            yield f"on {lane}, leaving the copies out ({change}) saves {', and '.join(amounts)}"


def sure_savings(results: Sequence[Result]) -> list[tuple[Saving, Result]]:
    """Those that are beyond doubt and worth a change, the largest first."""
    found = [(saving, result) for result in results for saving in result.savings]
    sure = [(it, r) for it, r in found if it.ci95 and it.ci95[0] > 0 and it.share >= _LEAST_SAVING]
    return sorted(sure, key=lambda each: -each[0].share)


def next_step(scope: Scope, winners: Sequence[Result]) -> str | None:
    """The one change to the user's own program that would help the best lane most."""
    for saving, result in sure_savings(winners)[:1]:
        share = "nearly all" if saving.share > _NEARLY_ALL else f"up to {saving.share:.0%}"
        return (
            f"Copying is {share} of {scope.lane(result)}'s time{scope.at(result)}. Your program "
            "can avoid it by building and reading messages in the transport's own buffers, which "
            f"it must then hand back promptly. {saving.change} measures that."
        )
    return None


def _saved(saving: Saving, at: str) -> str:
    if saving.share > _NEARLY_ALL:
        return f"nearly all of the time{at}"
    low, high = (f"{end:.0%}" for end in saving.ci95 or (0, 0))
    return f"{saving.share:.0%}{at}" + f" ({low} to {high} at 95%)" * (low != high)
