"""How much of one layer's speed survives in the next. It is never called a speedup."""

from collections.abc import Sequence
from typing import Any

from lanebench.bench.case import MODEL, PS, STORAGE

Result = dict[str, Any]

#: The operation, value size, distribution and scale: without these equal there is no ratio.
_SAME = ("workload", "read_ratio", "value_size_bytes", "dist", "keys", "store", "rows", "batch")
_SAME_BELOW = {
    PS: (*_SAME, "server_threads", "emulated"),
    MODEL: (*_SAME, "server_threads", "emulated", "transport", "clients", "peer"),
}
_BELOW = {PS: STORAGE, MODEL: PS}
#: These may differ, if no better match was measured. The ratio then names them.
_NAMED = {
    PS: ("server_cpus", "peer", "memory", "think_time_s", "inject"),
    MODEL: ("cpus", "wait", "verb", "rpc_mode", "depth", "think_time_s", "payload", "loop"),
}
_ABOVE_ONE = {
    PS: "the layers are timed differently: with a transport, the client copies and checks rows on "
    "its own CPU while the store gathers the next batch",
    MODEL: "the layers are timed differently: the ps-network case was thinking or idle for part of "
    "its window",
}


def add_retention(results: Sequence[Result]) -> None:
    """Set `retention`, `retention_of` and `retention_note` where the layer below was measured."""
    # A paced case shows the rate that was asked for, and not what its layer can do.
    measured = [result for result in results if result["keys_per_s"] and not result["rate"]]
    for layer, below in _BELOW.items():
        bases: dict[tuple[Any, ...], list[Result]] = {}
        for result in measured:
            if result["layer"] == below:
                bases.setdefault(_key(result, layer), []).append(result)
        for result in measured:
            if result["layer"] == layer and (matches := bases.get(_key(result, layer))):
                _retain(result, min(matches, key=lambda base: len(_differences(result, base))))


def _key(result: Result, layer: str) -> tuple[Any, ...]:
    return tuple(result[name] for name in _SAME_BELOW[layer])


def _differences(result: Result, base: Result) -> list[str]:
    return [name for name in _NAMED[result["layer"]] if result[name] != base[name]]


def _retain(result: Result, base: Result) -> None:
    ratio = result["keys_per_s"] / base["keys_per_s"]
    notes = [
        f"{name} is {result[name]} here and {base[name]} at {base['layer']}"
        for name in _differences(result, base)
    ]
    if ratio > 1:
        notes.append(f"above 1 does not make this layer faster; {_ABOVE_ONE[result['layer']]}")
    result.update(
        retention=ratio, retention_of=base["layer"], retention_note="; ".join(notes) or None
    )
