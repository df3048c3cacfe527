"""The tables of one layer and workload: its figures, its other bands, and its stages."""

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

from lanebench.bench.engine.analysis import advice, doubts, fairness, names, ranking
from lanebench.bench.engine.analysis.elements import (
    ABSENT,
    BROKEN,
    FAINT,
    THIN,
    Column,
    Heading,
    Table,
    column,
)
from lanebench.bench.engine.analysis.scope import Roster, Scope, leading, span
from lanebench.bench.engine.analysis.wording import findings_of, terms_of
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record.figures import (
    BANDWIDTH,
    BYTES,
    COPY_FLOOR,
    CPU,
    KEYS,
    OPS,
    OTHERS,
    P50,
    P99,
    RETENTION,
    STAGES,
    Figure,
    all_figures,
)
from lanebench.bench.engine.record.others import HIDDEN
from lanebench.bench.engine.record.types import Band, Result
from lanebench.bench.engine.workload import by_latency
from lanebench.settings import Role
from lanebench.units import format_gigabits, format_time

#: The `id` of each result that broke a limit, with the name of the figure.
Breaches = Collection[tuple[int, str]]
#: These have a column only if a limit names them. Any other figure has one.
_QUIET = ("mean", "p999", "max", "send_lag", "floor", "copy_floor")
_MARKS = {
    THIN: "marks a figure that rests on too few operations.",
    BROKEN: "marks a figure that breaks a --require.",
    FAINT: "marks a time that cannot be told from zero.",
}


def heading(scope: Scope) -> Heading:
    first = scope.first
    lanes = scope.measured or scope.results
    said = [names.workload_size(first)] * (not _has_sizes(scope))
    said += ["native loop"] * (first.case.loop == "native")
    differing = {*scope.lane_keys, *scope.case_keys, *names.varying(lanes, scope.keys)}
    if Case.variant.key in differing:  # what only one variant sets is no condition of them all
        differing |= {key for key in scope.keys if ranking.grouped(lanes, [key])[1:]}
    unsaid = () if first.case.lanes else ("store", "cpus", "placement")
    for key in (*scope.keys, *["placement"] * ("cpus" not in differing)):
        holder = next((each for each in lanes if ranking.value(each, key) is not None), first)
        if key not in differing and key not in unsaid and not _usual(key, holder):
            said += names.words(holder, [key])
    if floors_ns := [result.floor_ns for result in scope.results if result.floor_ns]:
        said.append(f"floor {span(map(format_time, (min(floors_ns), max(floors_ns))))}")
    title = f"{first.case.workload}{names.manner(first)}, {scope.layer} layer"
    return Heading(title.replace("(emulated)", "(EMULATED)"), ", ".join(said))


def _usual(key: str, result: Result) -> bool:
    """Whether it goes without saying: a count of one, a delay of none, the size of a ring."""
    setting, value = catalogue.of_cases().get(key), ranking.value(result, key)
    if not setting:
        return False
    derived = Role.DERIVED in setting.role and Role.LANE in setting.role
    return derived or (value in (0, 1, "auto", "rpc") and setting.value_in({}) == value)


def table(
    naming: Sequence[Column],
    figures: Iterable[Column],
    title: str = "",
    notes: Iterable[str] = (),
    results: Sequence[Result] = (),
) -> Table:
    """Without its empty columns, and with a key to its marks. `results` give it their splits."""
    kept = [each for each in figures if set(each.cells) - {ABSENT}]
    ends = {cell[-2:] for each in kept for cell in each.cells}
    key = [f"A {mark} {it}" for mark, it in _MARKS.items() if any(mark in end for end in ends)]
    note = "\n".join(filter(None, (" ".join(notes), " ".join(key))))
    return Table(naming, kept, list(map(advice.shares, results)), title, note)


def time(time_ns: float | None) -> str | None:
    return None if time_ns is None else format_time(time_ns)


def _naming(scope: Scope, results: Sequence[Result]) -> list[Column]:
    keys = [*scope.lane_keys, *scope.case_keys, *scope.place_keys]
    lane = column("lane", results, lambda result: names.lane_name(result, keys))
    head = terms_of(scope.first).size_head
    sizes = column(
        head, results, lambda r: " ".join(it for it in names.workload_size(r).split() if it != head)
    )
    return [sizes, lane] if _has_sizes(scope) else [lane]


def _has_sizes(scope: Scope) -> bool:
    return scope.sized or not terms_of(scope.first).size_follows


def _paced(result: Result) -> bool:
    return bool(result.case.rate or (result.capacity and result.capacity.knob == Case.rate.key))


def head(figure: Figure, result: Result) -> str:
    if figure is OPS and _paced(result):
        return "achieved/s"
    if figure is OPS and (own_head := terms_of(result).rate_head):
        return own_head
    if figure is BYTES and result.case.payload == "inplace":
        return "nominal B/s"
    own = {CPU: "CPU/op", KEYS: f"{result.case.layer.unit}/s"}
    return own.get(figure, figure.name.replace("_per_", "/").replace("_", " "))


def cell_of(figure: Figure, breaches: Breaches, result: Result) -> str | None:
    if (value := figure.of(result)) is None:
        return None
    text = names.ratio(value) if figure is RETENTION else figure.unit.format(value)
    broken = (id(result), figure.name) in breaches
    return text + THIN * doubts.thin(result, figure) + BROKEN * broken


def gigabits_of(figure: Figure, result: Result) -> str | None:
    """Links are sold by their bits, so a rate between hosts is given in those too."""
    value = figure.of(result)
    return format_gigabits(value) if value is not None and result.placement == "remote" else None


def margin_of(figure: Figure, holder: Result | Band) -> str | None:
    share = doubts.margin(holder, figure.interval_key, figure.of(holder))
    return None if share is None else doubts.percent(share)


def figures(scope: Scope, limited: Collection[str], breaches: Breaches) -> Table:
    """`limited` names the figures that a --require binds."""
    first, results = scope.first, scope.results
    lead = leading(first)
    unwanted = set.intersection(*(set(terms_of(result).quiet) for result in results))
    # Keys say all that operations would, but for the requests that a paced lane achieved.
    quiet = [*_QUIET, *(each.name for each in unwanted), *[OPS.name] * (lead is KEYS)]
    order = (lead, P50, P99, OPS) if by_latency(first.case) else (lead, RETENTION, BYTES)
    order = (lead, P50, P99, CPU) if first.capacity else order
    shown = dict.fromkeys(
        (*order, *(each for each in all_figures().values() if each is not CPU), CPU)
    )
    columns: list[Column] = []
    for figure in (each for each in shown if each.name in limited or each.name not in quiet):
        needed = figure is lead or figure.essential or figure.name in limited
        needed = needed or (figure is OPS and bool(first.case.rate))
        spare = 0 if needed else 1 if figure in (P50, P99, CPU) else 2
        columns += [
            column(
                head(figure, first), results, functools.partial(cell_of, figure, breaches), spare
            )
        ]
        if figure in (lead, P99):
            columns += [column("±", results, functools.partial(margin_of, figure), spare)]
        if figure.unit is BANDWIDTH:
            columns += [column("Gb/s", results, functools.partial(gigabits_of, figure), spare)]
        if figure is lead:
            columns += findings_of(first).columns(scope)
    return table(_naming(scope, results), columns + path_column(results), notes=_notes(scope))


def path_column(results: Sequence[Result]) -> list[Column]:
    """There is one only where a transport chose its own way."""
    telling = any(_path(each) not in (None, each.case.transport) for each in results)
    return [column("path", results, _path)] * telling


def _path(result: Result) -> str | None:
    return result.path or ("unknown" if result.path_reason and result.case.lanes else None)


def _notes(scope: Scope) -> Iterator[str]:
    first = scope.first
    if own := list(findings_of(first).notes(scope)):
        yield from own
    elif first.latency_ns.p50 and scope.layer.has_lane:
        due = ", from when the request was due" * _paced(first)
        yield f"Latency is the full round trip{due}."
    if first.to_client_bytes_per_s is not None:
        yield "Both ways, ops/s and bytes/s are the sum of the two directions."
    if first.capacity:
        yield "Beside a capacity, the other figures are for the load that the search ended on."
    if first.case.payload == "inplace":
        yield (
            "In place, rows are not copied out of the slots."
            if first.keys_per_s
            else "In place, payloads are neither copied nor read: a rate in bytes counts bytes "
            "that nobody touched, and is not a bandwidth."
        )
    if any(result.case.is_null for result in scope.results):
        yield "null is the harness alone, on one CPU."
    if remarks := fairness.retention_remarks(scope.results):
        yield f"About retention: {remarks}."


def bands(scope: Scope) -> Iterator[Table]:
    rows = [(r, n, band) for r in scope.results for n, band in doubts.shown_bands(r)[1:]]
    if not rows:
        return

    def columns(figure: Figure) -> Iterator[Column]:
        def cell(row: tuple[Result, int, Band]) -> str | None:
            value, thin = figure.of(row[2]), doubts.thin(row[0], figure, row[1])
            return None if value is None else figure.unit.format(value) + THIN * thin

        yield column(head(figure, scope.first), rows, cell)
        if figure in (scope.first.headline, P99):
            yield column("±", rows, lambda row: margin_of(figure, row[2]), 1)

    shown = dict.fromkeys((scope.first.headline, P50, P99, OPS))
    floors = column("floor", rows, lambda row: time(row[2].floor_ns))
    shares = column("share", rows, lambda row: f"{row[2].share:.0%}")
    yield table(
        _naming(scope, [row[0] for row in rows]),
        [*(each for figure in shown for each in columns(figure)), floors, shares],
        "With the CPUs in other placements",
        [
            "These are the same cases, while the host had the CPUs at another distance. The floor "
            "is the bare round trip between the two CPUs at that time."
        ],
    )


def stages(scope: Scope, results: Sequence[Result]) -> Iterator[Table]:
    if not (
        results := [each for each in results if len(advice.split(each)) > 1 or advice.hidden(each)]
    ):
        return
    splits = [(result, advice.split(result)) for result in results]

    def columns(part: str) -> Iterator[Column]:
        def cell(row: tuple[Result, dict[str, float]]) -> str | None:
            return (text := time(row[1].get(part))) and text + FAINT * advice.faint(row[0], part)

        def margin(row: tuple[Result, dict[str, float]]) -> str | None:
            share = doubts.margin(row[0], f"{part}_ns", row[1].get(part))
            return None if share is None or advice.faint(row[0], part) else doubts.percent(share)

        # A closed loop has no queue.
        if any(part in split and (split[part] or part != "queue") for _, split in splits):
            yield from (column(part, splits, cell), column("±", splits, margin, 2))

    means = column("mean", results, lambda r: time(advice.mean_ns(r)), 1)
    floors = column("memcpy", results, lambda result: time(COPY_FLOOR.of(result)), 1)
    parts = [
        each
        for part in (*STAGES, OTHERS, *findings_of(scope.first).phase_names)
        for each in columns(part)
    ]
    notes = _stage_notes(scope, results)
    yield table(
        _naming(scope, results), [means, *parts, floors], "Where the time goes", notes, results
    )


def _stage_notes(scope: Scope, results: Sequence[Result]) -> Iterator[str]:
    disturbed = [result for result in results if result.others_ns]
    if findings_of(scope.first).phases(scope.first):
        if most_ns := max((each.others_ns or 0 for each in disturbed), default=0):
            yield f"The phases include up to {format_time(most_ns)} that other processes took."
        return
    wholes = " or of ".join(dict.fromkeys(map(advice.whole, results)))
    if any(map(advice.stamped, results)):
        yield f"Stages are parts of {wholes} in a separate pass, and include its clock reads."
    else:
        yield f"A stage is what removing it would save of {wholes}."
    if disturbed:
        yield "Others is time that other processes or a CPU quota took. It is in no stage."
    if any(result.copy_floor_ns for result in results):
        yield "Memcpy is the time of one plain copy of this size here."
    if odd := [
        result for result in results if not (advice.adds_up(result) or advice.hidden(result))
    ]:
        who = (which := Roster(results).which(odd)) and f" for {which}"
        yield f"The stages do not add up to the mean{who}, so do not rely on them."
    # Why a stage is absent matters only beside lanes that have it, or where there is a wire.
    shown = {stage for result in results for stage in advice.shares(result)}
    notes: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        for stage, note in result.stage_notes.items():
            wanted = stage in shown or (stage == "wire" and result.case.peer)
            if wanted and note != HIDDEN:
                notes.setdefault((stage, note), []).append(result)
        if hidden := advice.hidden(result):
            notes.setdefault((names.listed(hidden), HIDDEN), []).append(result)
    for (stage, note), some in notes.items():
        which = Roster(results).which(some)
        yield f"{stage.capitalize()}{f' on {which}' * bool(which)}: {note}."
