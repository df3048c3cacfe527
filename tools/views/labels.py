"""Names for results, made of the settings in which they differ."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lanebench.bench.case import STORAGE
from lanebench.units import format_count, format_size, format_time

Result = Mapping[str, Any]

_WORDS: Mapping[str, Callable[[Any], str]] = {
    "size_bytes": format_size,
    "value_size_bytes": lambda size: f"{format_size(size)} rows",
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
            except (TypeError, ValueError):  # a record that was edited by hand
                found.append(f"{key} {value}")
    return found


def varying(results: Sequence[Result], keys: Iterable[str]) -> list[str]:
    """Those of the keys that have more than one value, not counting null."""
    return [
        key
        for key in keys
        if len({json.dumps(each[key]) for each in results if each.get(key) is not None}) > 1
    ]


def lane_name(result: Result, keys: Iterable[str] = ()) -> str:
    name = result.get("store" if result["layer"] == STORAGE else "transport")
    return " ".join([str(name), *words(result, keys)])


def workload_size(result: Result) -> str:
    if result.get("store"):
        return f"{format_size(result.get('value_size_bytes') or 0)} × {result.get('batch')} keys"
    if result.get("trace"):
        return " ".join(words(result, ["coalesce_bytes"]))
    return format_size(result.get("size_bytes") or 0)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
