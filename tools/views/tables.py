"""A record as tables of text, one for each layer and workload, whatever then displays them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.bench import ranking
from lanebench.bench.case import MODEL, STORAGE
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.bench.record import PHASES
from lanebench.tools.views import curves
from lanebench.tools.views.labels import (
    SCOPE_KEYS,
    lane_name,
    listed,
    manner,
    one_line,
    ratio,
    telling,
    words,
    workload_size,
)
from lanebench.units import format_bandwidth, format_count, format_time

STAGES = ("slot", "sync", "copy", "wire", "serve", "codec")
_HUES = ("#f0b429", "#3d7fd0", "#1f9d74", "#1693ad", "#a855b8", "#d9534a")
#: Of each stage and phase, in charts and pages.
COLOURS = dict(zip((*STAGES, *PHASES), _HUES * 2, strict=True))
ABSENT = "-"
#: After the figure of a stage that is below resolution.
FAINT = "*"
_Cell = Callable[[Result], str]
_Column = tuple[str, _Cell]
_NOT_NAMED = {*SCOPE_KEYS, "size_bytes", "peer", "keys", "trace"}
_USUAL = {"depth": 1, "think_time_s": 0, "clients": 1, "server_threads": 1, "inject_s": 0}
_MOST_REMARKS = 3


@dataclass(frozen=True)
class Section:
    layer: str
    title: str
    #: The settings that all its rows share.
    conditions: str
    columns: Sequence[str]
    #: How many of the columns name a row; the others are figures.
    naming_columns: int
    rows: Sequence[Sequence[str]]
    results: Sequence[Result]
    notes: Sequence[str]


def sections(results: Iterable[Result]) -> list[Section]:
    """Of the results that were measured."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in results:
        if result["status"] == "ok":
            key = ranking.settings(result, SCOPE_KEYS)
            groups.setdefault((*key, ranking.by_latency(result)), []).append(result)
    return [_section(group) for group in groups.values()]


def failures(results: Iterable[Result]) -> list[tuple[str, str, str]]:
    """Lanes, status and message, with the cases that failed in the same way together."""
    failed = (result for result in results if result["status"] != "ok")
    found = []
    for group in ranking.grouped(failed, ("layer", "transport", "store", "status", "message")):
        first = group[0]
        cases = f"{len(group)} cases" if group[1:] else workload_size(first)
        workloads = listed(list(dict.fromkeys(result["workload"] for result in group)))
        lanes = f"{lane_name(first)}, {first['layer']} layer, {workloads}, {cases}"
        found.append((lanes, first["status"], first.get("message") or "no reason was recorded."))
    return found


def warnings(record: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Code, lanes and message. Each is given once; those of the whole run name no lanes."""
    found: dict[str, tuple[str, dict[str, None]]] = {}
    for result in record["results"]:
        for each in result.get("warnings") or ():
            code, text = (each, each) if isinstance(each, str) else (each["code"], _text(each))
            found.setdefault(code, (text, {}))[1][lane_name(result)] = None
    return [
        *((each["code"], "", _text(each)) for each in record.get("warnings") or ()),
        *((code, listed(list(lanes)), text) for code, (text, lanes) in found.items()),
    ]


def split(result: Result) -> dict[str, float]:
    """Where one operation's time goes, in ns: its stages, or the phases of a training step."""
    if phases_ms := (result.get("model") or {}).get("phases_ms"):
        return {phase: phases_ms[phase] * 1e6 for phase in PHASES if phases_ms.get(phase)}
    stages_ns = result.get("stages_ns") or {}
    return {stage: stages_ns[stage] for stage in STAGES if stages_ns.get(stage)}


def overlapped(result: Result) -> bool:
    """Whether the stages are the client's own time, and not those of a round trip."""
    pipelined = (result.get("depth") or 1) > 1 or bool(result.get("coalesce_bytes"))
    return pipelined or result["workload"] in ("stream", "pushpull")


def _text(warning: Mapping[str, str]) -> str:
    return warning.get("message") or warning["code"]


def _section(results: Sequence[Result]) -> Section:
    first = results[0]
    settings = [key for key in (*CONTEST_KEYS, *LANE_KEYS, "placement") if key not in _NOT_NAMED]
    differing = telling(results, settings)
    in_name = [key for key in differing if key != "coalesce_bytes"]
    naming: list[_Column] = [("lane", lambda result: lane_name(result, in_name))]
    if in_name != differing:
        naming.insert(0, ("coalesce", lambda r: workload_size(r).removeprefix("coalesce ")))
    elif not (first.get("store") or first.get("trace")):
        naming.insert(0, ("size", workload_size))
    columns = [(name, [one_line(cell(r)) for r in results]) for name, cell in naming]
    for name, cell in _figure_columns(results):
        if set(cells := [cell(result) for result in results]) != {ABSENT}:
            columns.append((name, cells))
    names = [name for name, _ in columns]
    return Section(
        first["layer"],
        f"{first['workload']}{manner(first)}, {first['layer']} layer".replace(
            " (emulated)", " (EMULATED)"
        ),
        _conditions(results, [key for key in settings if key not in (*differing, "slots", "qps")]),
        names,
        len(naming),
        list(zip(*(cells for _, cells in columns), strict=True)),
        results,
        _notes(results, names),
    )


def _conditions(results: Sequence[Result], shared: Sequence[str]) -> str:
    lanes = [result for result in results if result.get("transport") != "null"] or results
    first, conditions = lanes[0], list[str]()
    if first["layer"] == STORAGE:
        shared = [key for key in shared if key not in ("store", "placement", "cpus")]
    conditions += ["native loop"] * (first.get("loop") == "native")
    for key in shared:
        holder = next((result for result in lanes if result.get(key) is not None), first)
        if holder.get(key) != _USUAL.get(key):
            conditions += words(holder, [key])
    if floors_ns := [result["floor_ns"] for result in results if result.get("floor_ns")]:
        ends = dict.fromkeys(map(format_time, (min(floors_ns), max(floors_ns))))
        conditions.append(f"floor {' to '.join(ends)}")
    return ", ".join(conditions)


def _figure(form: Callable[[float], str], *path: str) -> _Cell:
    def cell(result: Result) -> str:
        value: object = result
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return form(value) if isinstance(value, int | float) else ABSENT

    return cell


def _millions(value: float) -> str:
    return f"{float(f'{value / 1e6:.3g}'):g}"


def _margin(result: Result) -> str:
    """Half the 95% interval of the headline figure."""
    latency = ranking.by_latency(result)
    interval = (result.get("ci95") or {}).get("p50_ns" if latency else "ops_per_s")
    value = ranking.headline(result, latency)
    if not (interval and value):
        return ABSENT
    share = (interval[-1] - interval[0]) / 2 / value
    return f"{share:.0%}" if share < 9.9 else "wide"


def _stage(stage: str) -> _Cell:
    figure = _figure(format_time, "stages_ns", stage)

    def cell(result: Result) -> str:
        return figure(result) + FAINT * (stage in (result.get("below_resolution") or ()))

    return cell


def _coalescing(results: Sequence[Result]) -> list[_Column]:
    plain = curves.uncoalesced(results)

    def gain(result: Result) -> str:
        rate, base = (ranking.headline(r, False) for r in (result, plain.get(id(result), {})))
        return f"{rate / base:.3g} ×" if rate and base else ABSENT

    def cost(result: Result) -> str:
        p50, base = (ranking.headline(r, True) for r in (result, plain.get(id(result), {})))
        return "+" * (p50 >= base) + format_time(p50 - base) if p50 and base else ABSENT

    return [("gain", gain), ("cost", cost)]


def _figure_columns(results: Sequence[Result]) -> list[_Column]:
    first = results[0]
    p50, p99 = ((name, _figure(format_time, "latency_ns", name)) for name in ("p50", "p99"))
    margin, rate = ("±", _margin), ("ops/s", _figure(format_count, "ops_per_s"))
    cpu = ("CPU/op", _figure(format_time, "cpu_ns_per_op"))
    kept = ("retention", _figure(ratio, "retention"))
    keys = ("M keys/s", _figure(_millions, "keys_per_s"))
    volume = "nominal B/s" if first.get("payload") == "inplace" else "bytes/s"
    if first["layer"] == MODEL:
        rates = [
            (f"{name} M rows/s", _figure(_millions, "model", f"{name}_rows_per_s"))
            for name in ("read", "write")
        ]
        phases = [(f"{p} ms", _figure("{:.3f}".format, "model", "phases_ms", p)) for p in PHASES]
        return [("step M rows/s", keys[1]), kept, *rates, *phases]
    if ranking.by_latency(first):
        columns = [p50, margin, p99, *([keys, kept] if first.get("store") else [rate]), cpu]
    elif first.get("store"):
        columns = [keys, margin, kept, p50, p99, cpu]
    elif first.get("trace"):
        gain, cost = _coalescing(results)
        bandwidth = (volume, _figure(format_bandwidth, "bytes_per_s"))
        columns = [("msgs/s", rate[1]), margin, gain, bandwidth, p50, cost, p99]
    else:
        columns = [rate, margin, (volume, _figure(format_bandwidth, "bytes_per_s")), p50, p99, cpu]
    return columns + [(stage, _stage(stage)) for stage in STAGES]


def _notes(results: Sequence[Result], columns: Sequence[str]) -> list[str]:
    first, notes = results[0], _timing_notes(results, columns)
    if first.get("payload") == "inplace":
        notes.append(
            "In place, rows are not copied out of the slots."
            if first.get("store")
            else "In place, payloads are neither copied nor read: a rate in bytes counts bytes "
            "that nobody touched, and is not a bandwidth."
        )
    if any(result.get("transport") == "null" for result in results):
        notes.append("null is the harness alone, on one CPU.")
    if first["layer"] != MODEL:
        if any((result.get("stage_notes") or {}).get("copy") for result in results):
            notes.append("A socket's copy includes the kernel.")
        wire = {(r.get("stage_notes") or {}).get("wire") for r in results if r.get("peer")}
        notes += [f"Wire: {note}." for note in sorted(filter(None, wire))]
    if remarks := retention_remarks(results):
        notes.append(f"About the ratio: {remarks}.")
    if first["layer"] != MODEL and any(result.get("below_resolution") for result in results):
        notes.append(f"{FAINT} Below resolution: mostly the clock reads that time the stage.")
    return notes


def _timing_notes(results: Sequence[Result], columns: Sequence[str]) -> list[str]:
    first = results[0]
    if first["layer"] == MODEL:
        return ["Retention is the step's rows/s over ps-network keys/s. The model runs on the CPU."]
    if first["layer"] == STORAGE:
        return ["The store alone, with no transport."]
    notes = []
    if first.get("trace"):
        timed = (first.get("trace_file") or {}).get("span_s") is not None
        start = "a message's time in the trace" if timed else "sending"
        notes += [f"Rates are flat out. Latency runs from {start} to its acknowledgement."]
        if "gain" in columns:
            notes += ["Against coalesce off, gain is in the rate and cost is the change in p50."]
    elif first["workload"] == "pushpull":
        notes += ["An operation is one step: every tensor pushed and pulled."]
    elif "p50" in columns:
        due = ", from when the request was due" * bool(first.get("rate"))
        notes += [f"Latency is the full round trip{due}."]
    if set(STAGES) & set(columns):
        overlaps = {overlapped(result) for result in results}
        if overlaps == {True}:
            notes += ["Stages are the client's own mean time for one operation."]
        else:
            notes += ["Stages split the mean of a separate, stamped pass."]
            notes += ["Where the ends overlap, they are the client's own time."] * any(overlaps)
    return notes


def retention_remarks(results: Sequence[Result]) -> str:
    """Each remark once, although results join them in different ways."""
    notes = (result.get("retention_note") or "" for result in results)
    remarks = dict.fromkeys(remark for note in notes for remark in note.split("; ") if remark)
    return "; ".join(list(remarks)[:_MOST_REMARKS])
