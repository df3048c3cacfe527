"""A record as tables of text, one for each layer and workload, whatever then displays them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from lanebench.bench import ranking
from lanebench.bench.case import MODEL, STORAGE
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.tools.views.labels import lane_name, varying, words, workload_size
from lanebench.units import format_bandwidth, format_count, format_time

STAGES = ("slot", "sync", "copy", "wire", "serve", "codec")
ABSENT = "-"
_Column = tuple[str, Callable[[Result], str]]
_NOT_NAMED = {"layer", "workload", "emulated", "size_bytes", "peer", "keys", "trace"}
_USUAL = {"depth": 1, "think_time_s": 0, "clients": 1, "server_threads": 1, "payload": "copy"}
_PHASES = ("prepare", "lookup", "pooling", "dense", "backward", "update")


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
            key = (result["layer"], result["workload"], result.get("loop"), result.get("emulated"))
            groups.setdefault((*key, ranking.by_latency(result)), []).append(result)
    return [_section(group) for group in groups.values()]


def failures(results: Iterable[Result]) -> list[tuple[str, str, str]]:
    """Lanes, status and message, with the cases that failed in the same way together."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for result in results:
        if result["status"] != "ok":
            key = (lane_name(result), result["status"], result.get("message") or "")
            groups.setdefault(key, []).append(f"{result['workload']} {workload_size(result)}")
    return [
        (f"{lane}, {cases[0] if len(cases) == 1 else f'{len(cases)} cases'}", status, message)
        for (lane, status, message), cases in groups.items()
    ]


def _section(results: Sequence[Result]) -> Section:
    first = results[0]
    settings = [key for key in (*CONTEST_KEYS, *LANE_KEYS) if key not in _NOT_NAMED]
    differing = varying(results, settings)
    # Slots follow from the size and depth unless they were asked for.
    if not any(varying(contest, ["slots"]) for contest in ranking.contests(results)):
        differing = [key for key in differing if key != "slots"]
    shared = [
        key
        for key in settings
        if key not in (*differing, "slots", "qps") and first.get(key) != _USUAL.get(key)
    ]
    naming: list[_Column] = [("lane", lambda result: lane_name(result, differing))]
    if not (first.get("store") or first.get("trace")):
        naming.insert(0, ("size", workload_size))
    columns = [*naming, *_figure_columns(results)]
    placements = {result.get("placement") for result in results} - {None}
    conditions = words(first, shared)
    if len(placements) == 1 and first["layer"] != STORAGE:
        conditions.append(str(placements.pop()))
    floors_ns = sorted(result["floor_ns"] for result in results if result.get("floor_ns"))
    if floors_ns:
        ends = dict.fromkeys(map(format_time, (floors_ns[0], floors_ns[-1])))
        conditions.append(f"floor {' to '.join(ends)}")
    if first.get("inject"):
        conditions.append(
            f"{format_time((first.get('inject_s') or 0) * 1e9)} injected in {first['inject']}"
        )
    return Section(
        first["layer"],
        f"{first['workload']}, {first['layer']} layer{' (EMULATED)' * bool(first.get('emulated'))}",
        ", ".join(conditions),
        [name for name, _ in columns],
        len(naming),
        [[cell(result) for _, cell in columns] for result in results],
        results,
        _notes(results),
    )


def _figure(form: Callable[[float], str], *path: str) -> Callable[[Result], str]:
    def cell(result: Result) -> str:
        value: object = result
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return form(value) if isinstance(value, int | float) else ABSENT

    return cell


def _millions(value: float) -> str:
    return f"{value / 1e6:.3g}"


def _margin(result: Result) -> str:
    """Half the 95% interval of the headline figure."""
    latency = ranking.by_latency(result)
    interval = (result.get("ci95") or {}).get("p50_ns" if latency else "ops_per_s")
    value = ranking.headline(result, latency)
    if not (interval and value):
        return ABSENT
    share = (interval[1] - interval[0]) / 2 / value
    return f"{share:.0%}" if share < 9.9 else "wide"


def _stage(stage: str) -> Callable[[Result], str]:
    def cell(result: Result) -> str:
        text = _figure(format_time, "stages_ns", stage)(result)
        return "<" + text if stage in (result.get("below_resolution") or ()) else text

    return cell


def _figure_columns(results: Sequence[Result]) -> list[_Column]:
    first = results[0]
    p50, p99 = ((name, _figure(format_time, "latency_ns", name)) for name in ("p50", "p99"))
    margin, rate = ("±", _margin), ("ops/s", _figure(format_count, "ops_per_s"))
    cpu = ("CPU/op", _figure(format_time, "cpu_ns_per_op"))
    kept = ("retention", _figure("{:.2f}".format, "retention"))
    if first["layer"] == MODEL:
        rates = [
            (f"{name} M rows/s", _figure(_millions, "model", f"{name}_rows_per_s"))
            for name in ("read", "write")
        ]
        phases = [(f"{p} ms", _figure("{:.3f}".format, "model", "phases_ms", p)) for p in _PHASES]
        return [("step M rows/s", _figure(_millions, "keys_per_s")), kept, *rates, *phases]
    if ranking.by_latency(first):
        columns = [p50, margin, p99, rate, cpu]
    elif first.get("store"):
        columns = [("M keys/s", _figure(_millions, "keys_per_s")), margin, p50, p99]
        columns += [cpu if first["layer"] == STORAGE else kept]
    else:
        columns = [rate, margin, ("bytes/s", _figure(format_bandwidth, "bytes_per_s"))]
        columns += [p50, p99] if first.get("trace") else [p99, cpu]
    columns += [(stage, _stage(stage)) for stage in STAGES]
    return [(name, cell) for name, cell in columns if any(cell(r) != ABSENT for r in results)]


def _notes(results: Sequence[Result]) -> list[str]:
    first, notes = results[0], list[str]()
    if first["layer"] == MODEL:
        notes.append(
            "Retention is the step's rows/s over ps-network keys/s. The model runs on the CPU."
        )
    elif first["workload"] == "stream" and not first.get("rate"):
        notes.append("Stages are the sender's own time for one message.")
    elif first.get("trace"):
        notes.append("The rate is flat out. Latency runs from a message's time to its receipt.")
    elif first["layer"] != STORAGE:
        overlap = any((result.get("depth") or 1) > 1 for result in results)
        notes.append(
            "Latency is the full round trip."
            + " Above depth 1, stages are the client's own time." * overlap
        )
    if first["layer"] != MODEL:
        if any(result.get("below_resolution") for result in results):
            notes.append("A stage marked < is too small to tell from the clock reads that time it.")
        if any((result.get("stage_notes") or {}).get("copy") for result in results):
            notes.append("A socket's copy includes the kernel.")
        wire = {
            (result.get("stage_notes") or {}).get("wire")
            for result in results
            if result.get("peer")
        }
        notes += [f"Wire: {note}." for note in sorted(filter(None, wire))]
    remarks = dict.fromkeys(r["retention_note"] for r in results if r.get("retention_note"))
    return notes + [f"Retention: {remark}." for remark in list(remarks)[:3]]
