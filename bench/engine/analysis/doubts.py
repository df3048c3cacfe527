"""How far a record's figures can be trusted, and what went wrong in its run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanebench.bench.engine.analysis import names, ranking
from lanebench.bench.engine.analysis.scope import Roster, span
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.figures import CAPACITY, Figure, all_figures
from lanebench.bench.engine.record.others import SHARED_CPU_CODES
from lanebench.bench.engine.record.types import Band, Notice, Record, Result

#: A band with less of a case's blocks is not worth a reader's time.
_REAL_SHARE = 0.1
#: Of one code. A sweep can have a message for each of thousands of pairs.
_MOST_MESSAGES = 6
#: Margins: one that is a worry, and one past which its digits say nothing more.
_LOOSE, _WIDEST = 0.2, 10
#: These warnings do not change an answer, or the answer says the same in its own words.
_MINOR = frozenset(
    (
        "floor_moved",
        "floors_differ",
        "governor",
        "cpu_quota",
        "memory_unseen",
        "emulated",
        "unfinished",
    )
)
#: These bear only on the tail of the latency.
_OF_TAILS = frozenset(("steal_time", "few_samples"))


class Problem(NamedTuple):
    #: A warning's code, or a status.
    kind: str
    #: The cases that have it. Empty for all of them.
    where: str
    message: str


def thin(result: Result, figure: Figure, band: int = 0, share: float = 1) -> bool:
    """Whether a percentile rests on too few operations: in a band, or in a share of them."""
    if not figure.least_ops:
        return False
    samples = result.samples or 0
    if band:
        samples = sum(t.ops for t in (*result.trials, *result.set_aside_trials) if t.band == band)
    return samples * share < figure.least_ops


def against(result: Result, figure: Figure) -> str | None:
    """The code of a warning that puts this figure in doubt, if the result has one.

    A few disturbed trials cannot move a median, but one is enough to make a tail.
    """
    spoilers = {"steal_time": figure.pooled, "unsteady": figure is CAPACITY}
    spoilers |= dict.fromkeys(SHARED_CPU_CODES, True)
    harmless = 0 if figure.pooled else stats.TRIMMED_SHARE * len(result.trials)
    for code in (each.code for each in result.warnings if spoilers.get(each.code)):
        # A warning that no single trial owns is of them all.
        if not 0 < sum(code in trial.warnings for trial in result.trials) <= harmless:
            return code
    return None


def margin(holder: Result | Band, key: str, value: float | None) -> float | None:
    """Half of a 95% interval, as a share of its figure."""
    interval = holder.ci95.get(key)
    return (interval[1] - interval[0]) / 2 / value if interval and value else None


def percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.0095 else f"{share:.0%}" if share < _WIDEST else "wide"


def shown_bands(result: Result) -> list[tuple[int, Band]]:
    """The headline band and the others that have a real share; none if it stands alone."""
    real = [(n, band) for n, band in enumerate(result.bands) if not n or band.share >= _REAL_SHARE]
    return real if real[1:] else []


def sureness(record: Record) -> tuple[str, bool]:
    """How well the headlines are known, and whether that is a worry."""
    results = [each for each in record.results if each.ok and ranking.headline(each)]
    margins = [margin(r, r.headline.interval_key, ranking.headline(r)) for r in results]
    said = []
    if not record.complete:
        done = sum(bool(each.stopped_by) or not each.ok for each in record.results)
        said += [
            f"The run was interrupted, with {done:,} of {record.planned_cases:,} cases finished."
        ]
    if known := [(each, place) for place, each in enumerate(margins) if each is not None]:
        said += [_precision(results, known), "Another run can differ by more."]
        said += ["Raise --max-time to know more."] * any(map(_short, results, margins))
    if lacking := [r for r, each in zip(results, margins, strict=True) if each is None]:
        who = f"{len(lacking):,} of {len(results):,} cases have" if known else "The figures have"
        or_else = ", or leave it out" * (Case.repeat.key in record.given)
        remedies = {
            "repeat": f" Use --repeat {stats.MIN_TRIALS} or more{or_else}.",
            "max-time": " Raise --max-time.",
        }
        enough = len(lacking[0].trials) >= stats.MIN_TRIALS
        said += [
            f"{who} no interval, which needs {stats.MIN_TRIALS} trials"
            + (
                " in one placement of the CPUs."
                if enough
                else "." + remedies.get(lacking[0].stopped_by or "", "")
            )
        ]
    if any(map(shown_bands, results)):
        said += ["The host moved the CPUs meanwhile. The figures are for their usual placement."]
    if any(each.emulated for each in results):
        said += ["This was emulated, so it says nothing about hardware."]
    calm = record.complete and not (lacking or any(each.emulated for each in results))
    loose = max(known, default=(0, 0))[0] > _LOOSE
    return " ".join(said), not calm or loose or any(map(_short, results, margins))


def _precision(results: Sequence[Result], known: Sequence[tuple[float, int]]) -> str:
    ordered = sorted(known)
    (typical, _), (worst, place) = ordered[(len(known) - 1) // 2], ordered[-1]
    trials = sorted(len(results[place].trials) for _, place in known)
    basis = f"95% confidence, {span(map(str, (trials[0], trials[-1])))} trials"
    good = "known only to" if typical > _LOOSE else "good to"
    if percent(typical) == percent(worst):
        return f"{'The figures are' if known[1:] else 'This is'} {good} {_pm(worst)} ({basis})."
    name = Roster(results).name(results[place])
    return f"A typical figure is {good} {_pm(typical)} ({basis}), and {name} to {_pm(worst)}."


def _pm(share: float) -> str:
    return f"±{percent(share)}" if share < _WIDEST else "over ±1,000%"


def _short(result: Result, known_to: float | None) -> bool:
    """Whether time ran out before it was known as well as was asked."""
    return result.stopped_by == "max-time" and (known_to or 1) > (result.case.precision or math.inf)


def why_stopped(record: Record) -> str:
    results = [each for each in record.results if each.ok]
    stops = {each.stopped_by: each.case for each in results}
    if "max-time" in stops:
        return "The run stopped at --max-time."
    if case := stops.get("precision"):
        asked = Case.precision.kind.show(case.precision or 0)
        return f"The run stopped on reaching --precision {asked}."
    if "gate" in stops:
        return "The run stopped when the gate had its answer."
    if "repeat" in stops:
        return f"The run stopped at --repeat {results[0].case.repeat or len(results[0].trials)}."
    return ""


def unasked(record: Record, result: Result) -> bool:
    """Whether it is a transport that nobody named, which was left out where others ran."""
    case = result.case
    ran = ((it.case.workload, it.case.layer) for it in record.results if it.ok)
    named = Case.transport.key in record.given or case.peer
    return result.status == "skipped" and not named and (case.workload, case.layer) in ran


def changes_answer(record: Record, code: str) -> bool:
    """Whether a warning bears on the answer. One that is not known here is taken to."""
    tails = any(it.pooled for each in record.requirements if (it := all_figures().get(each.figure)))
    return code not in _MINOR and (tails or code not in _OF_TAILS)


def failures(results: Sequence[Result]) -> list[Problem]:
    """With the cases of a lane that failed in the same way together."""
    failed, found = (result for result in results if not result.ok), []
    for group in ranking.grouped(failed, ("layer", "transport", "store", "status", "message")):
        first = group[0]
        sizes = list(dict.fromkeys(map(names.workload_size, group)))
        cases = names.listed(sizes) if len(sizes) == len(group) <= 2 else f"{len(group):,} cases"
        workloads = names.listed(list(dict.fromkeys(each.case.workload for each in group)))
        layer = f" {first.case.layer.where}" * first.case.layer.has_store
        where = f"{names.lane_name(first)}, {workloads}{layer}, {cases}"
        found.append(Problem(first.status, where, first.message or "no reason was recorded."))
    return found


def codes(record: Record) -> list[str]:
    """Of its warnings."""
    holders = (record.warnings, *(result.warnings for result in record.results))
    return list(dict.fromkeys(each.code for holder in holders for each in holder))


def warnings(record: Record) -> list[Problem]:
    """Each message once, with the very cases that gave it."""
    kinds: dict[str, dict[Notice, list[Result]]] = {}
    for notice in record.warnings:
        kinds.setdefault(notice.code, {})[notice] = []
    for result in record.results:
        for notice in dict.fromkeys(result.warnings):
            kinds.setdefault(notice.code, {}).setdefault(notice, []).append(result)
    found, roster = [], Roster(record.results)
    for code, notices in kinds.items():
        for notice, cases in list(notices.items())[:_MOST_MESSAGES]:
            found.append(Problem(code, roster.which(cases), notice.message or code))
        if (more := len(notices) - _MOST_MESSAGES) > 0:
            found.append(Problem(code, "", f"the record has {more:,} more of the kind {code}."))
    return found
