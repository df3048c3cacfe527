"""What a report says, and in which order: the answer first. Every format renders this."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from lanebench.bench.engine.analysis import (
    advice,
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
from lanebench.bench.engine.analysis.scope import Scope, scopes
from lanebench.bench.engine.analysis.wording import (
    CAUTION,
    NOT_APPLICABLE,
    PASS,
    findings_of,
)
from lanebench.bench.engine.layers import LAYERS
from lanebench.bench.engine.record.types import Facts, Record, Result
from lanebench.bench.engine.workload import Seating, load
from lanebench.tools.report import charts, cluster, placements, summary, tables, variants

_OUTCOMES: Mapping[str, Tone] = {CAUTION: "warn", PASS: "plain"}


def details(record: Record) -> Iterator[Element]:
    """The end of a run with --details. A sweep has rows for its classes, not its pairs."""
    places = summary.places_of(record)
    yield summary.answer(record)
    yield from variants.elements(record)
    yield Lines([*summary.sureness(record), *map(Line, filter(None, [doubts.why_stopped(record)]))])
    placed = set()
    if record.sweep is not None:
        placed = {id(r) for each in places for standing in each.standings for r in standing.results}
        yield from _placements(record)
    rest = [result for result in record.results if id(result) not in placed]
    for scope in scopes(rest, faster.clock_step_ns(record)):
        yield from _section(scope, record.requirements, verdicts.breaches(record))
    yield Lines(summary.failures([it for it in record.results if doubts.unasked(record, it)]))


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
    first, *parts = (Section(title, elements, folded=True) for title, elements in own.items())
    opening = Section(first.title, [*first.elements, Gallery(charts.of_retention(every))])
    layers = []
    for layer in LAYERS.values():
        found = [scope for scope in every if scope.layer is layer]
        elements = [element for scope in found for element in _section(scope, limits, breaches)]
        notes = [Note(layer.about)] * bool(found)
        layers.append(Section(f"Charts and figures {layer.where}", notes + elements, folded=True))
    goals = {record.goal for record in records}
    title = (goals.pop() if len(goals) == 1 else None) or _subject(
        [each for each in results if each.ok] or results
    )
    sections = [opening, *parts[:1], *layers, *parts[1:]]
    return Outline(title, _byline(runs), [each for each in sections if each.elements])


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

    yield "The answer", list(summary.first_screen(record))
    yield "Placement", list(_placements(record))
    yield "Not measured", listed(summary.failures(record.results))
    warnings = [
        Line(f"{each.where}: " * bool(each.where) + each.message, "warn", each.kind)
        for each in doubts.warnings(record)
    ]
    yield "Warnings", listed(warnings)
    yield "Was the comparison fair?", listed(_fairness(record))
    facts = [Line(text, tag=tag) for tag, text in _facts(record) if text]
    command = Line(f"lanebench {record.lanebench}", tag="Made by", code=record.command)
    yield "How to run it again", listed([*facts, command])


def _placements(record: Record) -> Iterator[Element]:
    for each in summary.places_of(record)[: summary.MOST_PLACED]:
        yield from placements.elements(each)


def _section(scope: Scope, limits: charts.Limits, breaches: tables.Breaches) -> Iterator[Element]:
    def said(kind: str, tone: Tone = "plain") -> list[Line]:
        return [Line(f"{clause}.", tone) for clause in findings.clauses(scope, kind)]

    yield tables.heading(scope)
    yield Gallery(charts.of_figures(scope, limits))
    yield tables.figures(scope, {each.figure for each in limits}, breaches)
    yield Lines(said("crossover"))
    yield from tables.bands(scope)
    yield Gallery(charts.of_stages(scope, advice.representatives(scope.results)))
    yield from tables.stages(scope, advice.representatives(scope.results))
    yield Lines(said("stages") + said("advice", "strong"))
    for result in scope.results:
        if result.cluster and load(result.case.workload).seating is not Seating.IN_PAIRS:
            yield from cluster.elements(scope, result, result.cluster)
        yield from findings_of(result).elements(scope, result)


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
    named = dict.fromkeys(result.case.workload for result in results)
    workloads = dict.fromkeys(load(name).title or name for name in named)
    lanes = dict.fromkeys(lane for result in results for lane in result.case.lanes)
    subject = (names.listed(list(each)) for each in (workloads, lanes) if each)
    text = " over ".join(subject) or "No results"
    return text[:1].upper() + text[1:]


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
    yield "Stopped", doubts.why_stopped(record)
    yield from (("Peer" if h.get("role") == "peer" else "Host", _host(h)) for h in record.hosts)
    yield from (("Variant", f"{name}: {text}") for name, text in record.variants.items() if text)
    yield from (("Input", text) for text in record.inputs)
    dirty = ", with uncommitted changes" * bool(record.git.dirty)
    yield "Commit", record.git.commit and f"{record.git.commit:.12} on {record.git.branch}{dirty}"
    yield "MPI", record.mpi
