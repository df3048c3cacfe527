"""Short conclusions computed from a record, each scoped to its layer and workload."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from lanebench.bench import ranking
from lanebench.bench.case import MODEL, STORAGE
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.tools.views import curves, tables, verdicts
from lanebench.tools.views.labels import (
    IN_SIZE,
    SCOPE_KEYS,
    lane_name,
    manner,
    ratio,
    scope,
    telling,
    words,
    workload_size,
)
from lanebench.units import format_count, format_size, format_time

#: Of one kind in one scope. The tables have every figure.
_MOST = 6
_MOST_STAGED = 4
_AND_MORE = " The table has the other cases."
_NAMING = [key for key in (*CONTEST_KEYS, *LANE_KEYS) if key not in (*SCOPE_KEYS, *IN_SIZE)]


@dataclass(frozen=True)
class Finding:
    kind: str
    layer: str
    workload: str
    #: A whole sentence, which starts with its scope.
    text: str


def findings(results: Sequence[Result]) -> list[Finding]:
    found = []
    for group in ranking.grouped(ranking.measured(results), SCOPE_KEYS):
        for contests in verdicts.scopes(group):
            text = " ".join([verdicts.verdict(contests), *verdicts.caveats(contests)])
            found.append(Finding("ranking", group[0]["layer"], group[0]["workload"], text))
        found += retention(group)
        kinds = {
            "crossover": _crossovers,
            "coalescing": _coalescing,
            "load": _load,
            "stages": _stages,
        }
        for kind, clauses in kinds.items():
            found += _scoped(kind, group[0], clauses(group))
    return found


def retention(results: Sequence[Result]) -> list[Finding]:
    kept, found = [result for result in ranking.measured(results) if result.get("retention")], []
    for group in ranking.grouped(kept, SCOPE_KEYS):
        keys = telling(group, _NAMING)
        texts = [_retention(result, keys) for result in group[:_MOST]]
        texts[-1] += _AND_MORE * (len(group) > _MOST)
        found += [Finding("retention", group[0]["layer"], group[0]["workload"], t) for t in texts]
    return found


def _scoped(kind: str, first: Result, clauses: Iterable[str]) -> list[Finding]:
    """One finding, of the first few clauses."""
    said = list(islice(clauses, _MOST + 1))
    if not said:
        return []
    text = f"{scope(first)}, {'; '.join(said[:_MOST])}.{_AND_MORE * (len(said) > _MOST)}"
    return [Finding(kind, first["layer"], first["workload"], text)]


def _largest(result: Result) -> tuple[str, float] | None:
    parts_ns = tables.split(result)
    if not parts_ns:
        return None
    part = max(parts_ns, key=parts_ns.__getitem__)
    faint = part in (result.get("below_resolution") or ()) and result["layer"] != MODEL
    return None if faint else (part, parts_ns[part] / sum(parts_ns.values()))


def _whole(result: Result) -> str:
    if result["layer"] in (MODEL, STORAGE):
        return "the step" if result["layer"] == MODEL else "a batch"
    return "the client's time" if tables.overlapped(result) else "the round trip"


def _retention(result: Result, keys: Sequence[str]) -> str:
    text = (
        f"At {result['layer']}, {result['workload']} of {workload_size(result)}{manner(result)}, "
        f"{lane_name(result, keys)} keeps {ratio(result['retention'])} of "
        f"{result.get('retention_of') or 'the layer below'}"
    )
    if result["retention"] > 1:
        text += " (above 1 because the layers are timed differently, not because it is faster)"
    if largest := _largest(result):
        text += f"; {largest[0]} is {largest[1]:.0%} of {_whole(result)}"
    return text + "."


def _crossovers(results: Sequence[Result]) -> Iterator[str]:
    for axis in curves.SIZE_AXES:
        for panel in curves.panels(results, axis):
            for each in (found for found in curves.crossovers(panel) if found.confirmed):
                ends = f"{workload_size(each.before)} and {workload_size(each.after)}"
                where = f" ({panel.conditions})" * bool(panel.conditions)
                yield f"{each.winner} overtakes {each.loser} between {ends}{where}"


def _coalescing(results: Sequence[Result]) -> Iterator[str]:
    coalesced = [result for result in results if result.get("coalesce_bytes")]
    if not coalesced:
        return
    plain, keys = curves.uncoalesced(results), telling(results, _NAMING)
    for result in coalesced:
        lane = f"{lane_name(result, keys)} coalesced to {format_size(result['coalesce_bytes'])}"
        rate, base = ranking.headline(result, False) or 0, plain.get(id(result), {})
        if not (base_rate := ranking.headline(base, False)):
            yield f"{lane} carries {format_count(rate)} messages/s (compare with --coalesce 0)"
            continue
        clause = f"{lane} carries {rate / base_rate:.3g} × the messages a second"
        before_ns, after_ns = (ranking.headline(each, True) for each in (base, result))
        if before_ns and after_ns:
            clause += f", and its p50 goes from {format_time(before_ns)} to {format_time(after_ns)}"
        judged = ranking.judge([base, result])
        doubt = " (a rate within the noise)" if judged.lead else " (too few trials to be sure)"
        yield clause + doubt * (not judged.clear)


def _load(results: Sequence[Result]) -> Iterator[str]:
    for panel in curves.panels(results, "rate"):
        for name, line in panel.lines.items():
            lane = f"{name} at {panel.conditions or workload_size(line[0])}"
            behind = next((result for result in line if not curves.kept_up(result)), None)
            carried = [r for r in line if not behind or r["rate"] < behind["rate"]]
            clauses = []
            if carried:
                p99_ns = (carried[-1].get("latency_ns") or {}).get("p99")
                tail = f" (p99 {format_time(p99_ns)})" if p99_ns else ""
                clauses.append(f"keeps up with {words(carried[-1], ['rate'])[0]}{tail}")
            if behind:
                clauses.append(f"falls behind at {words(behind, ['rate'])[0]}")
            yield f"{lane} {' and '.join(clauses)}"


def _stages(results: Sequence[Result]) -> Iterator[str]:
    """The largest stage of each lane, at its smallest size and at its largest."""
    rest = [r for r in results if not r.get("retention") and r["layer"] != STORAGE]
    rest = list(curves.representatives(rest))
    keys = [key for key in telling(rest, (*_NAMING, "placement")) if key != "cpus"]
    for lane in ranking.grouped(rest, ("transport", *keys))[:_MOST_STAGED]:
        lane.sort(key=lambda result: result.get("size_bytes") or 0)
        clauses = [
            f"{largest[1]:.0%} in {largest[0]} ({workload_size(result)})"
            for result in (lane[:1] + lane[1:][-1:])
            if (largest := _largest(result))
        ]
        if clauses:
            spent = " and ".join(clauses).replace("% in", f"% of {_whole(lane[0])} in", 1)
            yield f"{lane_name(lane[0], keys)} spends {spent}"
