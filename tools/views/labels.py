"""Names for results, made of the settings in which they differ."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lanebench.bench import ranking
from lanebench.bench.case import MODEL, STORAGE
from lanebench.units import format_count, format_size, format_time, printable

Result = Mapping[str, Any]

#: Settings that `workload_size` already gives.
IN_SIZE = ("size_bytes", "value_size_bytes", "batch", "coalesce_bytes")
#: What `scope` gives.
SCOPE_KEYS = ("layer", "workload", "loop", "payload", "emulated")
#: `null` runs on one CPU and never waits, so it is no reason to name these for the other lanes.
_NOT_OF_NULL = ("cpus", "placement", "wait")
_WORDS: Mapping[str, Callable[[Any], str]] = {
    "size_bytes": format_size,
    "value_size_bytes": lambda size: f"{format_size(size)} values",
    "batch": lambda keys: f"{keys} keys",
    "rows": lambda rows: f"{format_count(rows).replace(' ', '')} rows",
    "read_ratio": lambda share: f"{share:.0%} reads",
    "coalesce_bytes": lambda size: f"coalesce {format_size(size) if size else 'off'}",
    "depth": lambda depth: f"depth {depth}",
    "rate": lambda rate: f"{format_count(rate).replace(' ', '')}/s",
    "think_time_s": lambda time_s: f"think {format_time(time_s * 1e9)}",
    "clients": lambda count: f"{count} client{'s' * (count != 1)}",
    "server_threads": lambda count: f"{count} thread{'s' * (count != 1)}",
    "cpus": lambda cpus: f"CPUs {cpus[0]},{'peer' if cpus[1] is None else cpus[1]}",
    "memory": lambda where: f"memory {where}",
    "loop": lambda loop: f"{loop} loop",
    "slots": lambda slots: f"{slots} slots",
    "inject": lambda stage: f"delay in {stage}",
    "inject_s": lambda time_s: f"{format_time(time_s * 1e9)} injected",
    "workers": lambda count: f"{count} worker{'s' * (count != 1)}",
    "servers": lambda count: f"{count} server{'s' * (count != 1)}",
    "colocate": lambda together: "co-located" if together else "dedicated",
    "connections": lambda count: f"{count} connection{'s' * (count != 1)}",
    "model_bytes": lambda size: f"{format_size(size)} model",
    "mtu": lambda mtu: f"MTU {mtu}",
    "qps": lambda count: f"{count} QP{'s' * (count != 1)}",
}


def words(result: Result, keys: Iterable[str]) -> list[str]:
    """The values of these settings as people say them. Those that are not set are left out."""
    found = []
    for key in keys:
        if (value := result.get(key)) is not None:
            try:
                found.append(_WORDS.get(key, str)(value))
            except (TypeError, ValueError, LookupError):  # a record that was edited by hand
                found.append(f"{key} {value}")
    return found


def varying(results: Sequence[Result], keys: Iterable[str]) -> list[str]:
    """Those of the keys that have more than one value, not counting null."""

    def varies(key: str) -> bool:
        values = (value for result in results if (value := result.get(key)) is not None)
        first = next(values, None)
        return any(value != first for value in values)

    return list(filter(varies, keys))


def telling(results: Sequence[Result], keys: Iterable[str]) -> list[str]:
    """The keys that a name needs in order to tell these results apart."""
    lanes = [result for result in results if result.get("transport") != "null"] or results
    found = varying(results, keys)
    found = [key for key in found if key not in _NOT_OF_NULL or varying(lanes, [key])]
    # Slots follow from the size and depth unless they were asked for.
    if "slots" in found:
        alike = ranking.grouped(results, ("transport", *ranking.CONTEST_KEYS))
        if not any(varying(group, ["slots"]) for group in alike):
            found.remove("slots")
    return found


def lane_name(result: Result, keys: Iterable[str] = ()) -> str:
    if result["layer"] == STORAGE:
        name, unsaid = result.get("store"), ["store"]
    else:
        name = result.get("transport")
        unsaid = ["cpus", "placement"] if name == "null" else []
    return " ".join([str(name), *words(result, (key for key in keys if key not in unsaid))])


def scope(result: Result) -> str:
    """How a conclusion starts, so that it cannot be quoted for another layer or workload."""
    return f"At the {result['layer']} layer, for {result['workload']}{manner(result)}"


def manner(result: Result) -> str:
    ways = (
        " in the Python loop" * (result.get("loop") == "python" and result["layer"] != MODEL),
        " with payloads in place" * (result.get("payload") == "inplace"),
        " (emulated)" * bool(result.get("emulated")),
    )
    return "".join(ways)


def ratio(value: float) -> str:
    """Two decimals, or two digits where those would all be zeros."""
    return f"{value:.2f}" if value >= 0.095 else f"{value:.2g}"


def one_line(text: object) -> str:
    """Someone's text, without line breaks or anything that a terminal would obey."""
    line = str(text)
    return line if line.isprintable() else printable(" ".join(line.split()))


def workload_size(result: Result) -> str:
    if result.get("store"):
        return f"{format_size(result.get('value_size_bytes') or 0)} × {result.get('batch')} keys"
    if result.get("trace"):
        return " ".join(words(result, ["coalesce_bytes"])) or "the trace"
    return format_size(result.get("size_bytes") or 0)


def case_name(result: Result, keys: Iterable[str]) -> str:
    """The size, and those of these settings that it and the scope do not give."""
    others = (key for key in keys if key not in (*IN_SIZE, *SCOPE_KEYS))
    return " ".join([workload_size(result), *words(result, others)])


def listed(names: Sequence[str], most: int = 8) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
