"""What a report says, and in which order: the answer first. Every format renders this."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from lanebench.bench.engine.analysis import (
    advice,
    capacity,
    doubts,
    fairness,
    faster,
    findings,
    names,
    verdicts,
)
from lanebench.bench.engine.analysis.elements import (
    Element,
    Gallery,
    Heading,
    Line,
    Lines,
    Note,
    Outline,
    Section,
    Tone,
)
from lanebench.bench.engine.analysis.recommend import Recommendation, recommendations
from lanebench.bench.engine.analysis.scope import Scope, counted, scopes
from lanebench.bench.engine.analysis.wording import (
    CAUTION,
    NOT_APPLICABLE,
    PASS,
    all_findings,
    findings_of,
)
from lanebench.bench.engine.layers import LAYERS
from lanebench.bench.engine.record import paths
from lanebench.bench.engine.record.types import Facts, Record, Result
from lanebench.bench.engine.workload import Seating, load
from lanebench.tools.report import charts, cluster, placements, tables, variants

_MOST_PLACED, _MOST_SEARCHES = 12, 24
#: These kinds of finding add to the answer, and are not the answer itself.
_PLAIN_KINDS = ("retention", "load")
_OUTCOMES: Mapping[str, Tone] = {CAUTION: "warn", PASS: "plain"}


def brief(record: Record) -> Iterator[Element]:
    """The end of a run. Of a sweep it gives the classes, and not a row for each pair."""
    places = _places(record)
    yield Lines([Line(f"Goal: {record.goal}")] * bool(record.goal))
    yield _answer(record, places)
    yield from variants.elements(record)
    placed = set()
    if record.sweep is not None:
        placed = {id(r) for each in places for standing in each.standings for r in standing.results}
        yield from (
            element for each in places[:_MOST_PLACED] for element in placements.elements(each)
        )
    rest = [result for result in record.results if id(result) not in placed]
    for scope in scopes(rest, faster.clock_step_ns(record)):
        yield from _section(scope, record.requirements, verdicts.breaches(record))
    yield Lines(_failures(record))


def problems(record: Record, with_verdicts: bool) -> list[Line]:
    warnings = [
        Line(f"warning{f' ({each.where})' * bool(each.where)}: {each.message}", "warn")
        for each in doubts.warnings(record)
    ]
    if not with_verdicts:
        return warnings
    return [*_failures(record), *warnings, *variants.answer(record), *_requirements(record)]


def whole(runs: Mapping[str, Record]) -> Outline:
    """Runs stand side by side in the tables and charts, and each has its own answer."""
    records = list(runs.values())
    results = side_by_side(runs)
    originals = [result for record in records for result in record.results]
    twins = {id(old): id(new) for old, new in zip(originals, results, strict=True)}
    breaches = {(twins[at], name) for record in records for at, name in verdicts.breaches(record)}
    limits = [each for record in records for each in record.requirements]
    every = scopes(results, faster.clock_step_ns(*records))

    own: dict[str, list[Element]] = {}
    for name, record in runs.items():
        for title, elements in _own_parts(record):
            heading = [Heading(f"Run {name}", record.goal or "")] * bool(elements and records[1:])
            own.setdefault(title, []).extend([*heading, *elements])
    parts = [Section(title, elements) for title, elements in own.items()]
    layers = []
    for layer in LAYERS.values():
        found = [scope for scope in every if scope.layer is layer]
        elements = [element for scope in found for element in _section(scope, limits, breaches)]
        layers.append(Section(f"The {layer} layer", [Note(layer.about)] * bool(found) + elements))
    parts[0] = Section(parts[0].title, [*parts[0].elements, Gallery(charts.of_retention(every))])
    parts[2:2] = layers
    goals = {record.goal for record in records}
    title = (goals.pop() if len(goals) == 1 else None) or _subject(
        [each for each in results if each.ok] or results
    )
    return Outline(title, _byline(runs), [part for part in parts if part.elements])


def side_by_side(runs: Mapping[str, Record]) -> list[Result]:
    """Of several runs, each names its lanes, and none of their trials took turns with another's."""
    if len(runs) == 1:
        return [result for record in runs.values() for result in record.results]
    return [
        replace(
            result,
            case=result.case.replace(run=name),
            trials=[replace(trial, blocks=[]) for trial in result.trials],
            set_aside_trials=[replace(trial, blocks=[]) for trial in result.set_aside_trials],
        )
        for name, record in runs.items()
        for result in record.results
    ]


def _own_parts(record: Record) -> Iterator[tuple[str, list[Element]]]:
    def listed(lines: Sequence[Line]) -> list[Element]:
        return [Lines(lines)] if lines else []

    places = _places(record)
    yield "Findings", [_answer(record, places), *variants.elements(record)]
    yield "Placement", [b for each in places[:_MOST_PLACED] for b in placements.elements(each)]
    yield "Not measured", listed(_failures(record))
    warnings = [
        Line(f"{each.where}: " * bool(each.where) + each.message, "warn", each.kind)
        for each in doubts.warnings(record)
    ]
    yield "Warnings", listed(warnings)
    yield "Fairness", listed(_fairness(record))
    facts = [Line(text, tag=tag) for tag, text in _facts(record) if text]
    command = Line(f"lanebench {record.lanebench}", tag="Made by", code=record.command)
    yield "Reproduce", listed([*facts, command])


def _places(record: Record) -> list[Recommendation]:
    return recommendations(record.results, faster.clock_step_ns(record))


def _answer(record: Record, places: Sequence[Recommendation]) -> Lines:
    lines = [
        Line(f"{each.where}: " * bool(each.where) + each.message, "bad")
        for each in doubts.warnings(record)
        if each.kind == paths.FALLBACK
    ]
    lines += [*variants.answer(record), *_requirements(record)]
    lines += [line for each in all_findings() for line in each.answers(record)]
    lines += [
        Line(
            each.sentence, "strong", code="\n".join([f"lanebench run {each.flags}", *each.taskset])
        )
        for each in places[:_MOST_PLACED]
    ]
    if (more := len(places) - _MOST_PLACED) > 0:
        lines.append(
            Line(f"Places are not ranked for {counted(more, 'more case')}: see the record.")
        )
    for each in findings.findings(record, findings.answering_kinds()):
        lines.append(Line(each.text, "plain" if each.kind in _PLAIN_KINDS else "strong"))
    if failed := sum(each.status not in ("ok", "skipped") for each in record.results):
        text = f"{failed:,} of {counted(len(record.results), 'case')} failed, as is told below."
        lines.append(Line(text, "bad"))
    elif not any(each.ok for each in record.results):
        lines.append(Line("Nothing was measured.", "warn"))
    text, worry = doubts.sureness(record)
    return Lines(lines + [Line(text, "warn" if worry else "plain")] * bool(text))


def _requirements(record: Record) -> list[Line]:
    """Those that are not met come first, and then what each search found."""
    lines = [
        Line(text, "good" if each.met else "bad")
        for each in sorted(record.requirements, key=lambda each: each.met)
        if (text := verdicts.requirement(record, each))
    ]
    found = [Line(it, "strong" if held else "bad") for it, held in capacity.answers(record.results)]
    more = Line("The tables have the other lanes' capacities.")
    return lines + found[:_MOST_SEARCHES] + [more] * (len(found) > _MOST_SEARCHES)


def _section(scope: Scope, limits: charts.Limits, breaches: tables.Breaches) -> Iterator[Element]:
    def said(kind: str, tone: Tone = "plain") -> list[Line]:
        return [Line(f"{clause}.", tone) for clause in findings.clauses(scope, kind)]

    yield tables.heading(scope)
    yield Gallery(charts.of_figures(scope, limits))
    yield tables.figures(scope, {each.figure for each in limits}, breaches)
    yield Lines(said("crossover"))
    yield from tables.bands(scope)
    yield Gallery(charts.of_stages(scope))
    yield from tables.stages(scope, advice.representatives(scope.results))
    yield Lines(said("stages") + said("advice", "strong"))
    for result in scope.results:
        if result.cluster and load(result.case.workload).seating is not Seating.IN_PAIRS:
            yield from cluster.elements(scope, result, result.cluster)
        yield from findings_of(result).elements(scope, result)


def _failures(record: Record) -> list[Line]:
    return [
        Line(f"{where}: {status}: {message}", "quiet" if status == "skipped" else "bad")
        for status, where, message in doubts.failures(record.results)
    ]


def _fairness(record: Record) -> list[Line]:
    checks = fairness.checklist(record)
    lines = [
        # A check's name is what should hold, so beside a caution it would read as a claim.
        Line(f"{check.name}: " * (outcome == PASS) + check.detail, tone, outcome)
        for outcome, tone in _OUTCOMES.items()
        for check in checks
        if check.outcome == outcome
    ]
    idle = "; ".join(check.name for check in checks if check.outcome not in _OUTCOMES)
    return lines + [Line(f"{idle}.", "quiet", NOT_APPLICABLE)] * bool(idle)


def _subject(results: Sequence[Result]) -> str:
    workloads = dict.fromkeys(result.case.workload for result in results)
    lanes = dict.fromkeys(lane for result in results for lane in result.case.lanes)
    subject = (names.listed(list(each)) for each in (workloads, lanes) if each)
    return " over ".join(subject) or "No results"


def _byline(runs: Mapping[str, Record]) -> str:
    if len(runs) > 1:
        return (
            f"Runs {names.listed(list(runs))}. To judge one against another, use lanebench compare."
        )
    (record,) = runs.values()
    return " · ".join(filter(None, (record.started, *map(_host, record.hosts[:1]))))


def _host(host: Facts) -> str:
    parts = (
        host.get("name"),
        host.get("cpu_model"),
        host.get("allowed_cpus") and f"CPUs {host['allowed_cpus']}",
        host.get("kernel") and f"Linux {host['kernel']}",
        "emulated" if host.get("emulated") else host.get("virtual") and "virtual machine",
    )
    return ", ".join(str(part) for part in parts if part)


def _facts(record: Record) -> Iterator[tuple[str, str | None]]:
    yield "Started", record.started
    yield from (("Peer" if h.get("role") == "peer" else "Host", _host(h)) for h in record.hosts)
    yield from (("Variant", f"{name}: {text}") for name, text in record.variants.items() if text)
    yield from (("Input", text) for text in record.inputs)
    dirty = ", with uncommitted changes" * bool(record.git.dirty)
    yield "Commit", record.git.commit and f"{record.git.commit:.12} on {record.git.branch}{dirty}"
    yield "MPI", record.mpi
