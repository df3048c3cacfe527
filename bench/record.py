"""The record of a run, run.json: reading one, and checking the types that views rely on."""

import json
from pathlib import Path
from typing import Any, NoReturn

from lanebench.errors import UsageError
from lanebench.units import MIB, format_size

SCHEMA = 1
MAX_RECORD_BYTES = 512 * MIB
STATUSES = (
    *("ok", "skipped", "startup", "reachability", "configuration"),
    *("timeout", "oom", "peer_lost", "corrupt"),
)
#: Of a training step, in `model.phases_ms`.
PHASES = ("prepare", "lookup", "pooling", "dense", "backward", "update")
_LARGEST = 1e30  # so that sums and products of figures stay finite
_REMEDY = "Give the folder or the run.json that `lanebench run` wrote, unedited."

# A shape is a type, a dict of keys, a list of one item's shape, or a tuple of alternatives.
# Any key outside _REQUIRED may be absent, and may be null unless its shape is a list.
_WARNINGS = [({"code": str, "message": str}, str)]
_STAGES = dict.fromkeys(("slot", "sync", "copy", "wire", "serve", "codec"), float)
_FIGURES = {
    "latency_ns": dict.fromkeys(("mean", "p50", "p99", "p999", "max"), float),
    "stages_ns": _STAGES,
    "server_stages_ns": _STAGES,
    **dict.fromkeys(("ops_per_s", "bytes_per_s", "keys_per_s", "cpu_ns_per_op"), float),
    **dict.fromkeys(("floor_ns", "retention", "stamped_mean_ns"), float),
}
_RESULT = {
    **dict.fromkeys(("layer", "transport", "workload", "loop", "wait", "placement"), str),
    **dict.fromkeys(("payload", "verb", "store", "dist", "status", "message"), str),
    **dict.fromkeys(("depth", "size_bytes", "batch", "clients", "value_size_bytes", "rows"), int),
    **dict.fromkeys(("retention_of", "retention_note", "inject", "trace", "keys", "peer"), str),
    **dict.fromkeys(("rate", "inject_s", "warmup_s", "think_time_s", "coalesce_bytes"), float),
    **_FIGURES,
    "ci95": dict.fromkeys(("p50_ns", "ops_per_s", "bytes_per_s", "keys_per_s"), ([float],)),
    "percentiles_ns": ([[float]],),
    "below_resolution": ([str],),
    "stage_notes": dict.fromkeys(_STAGES, str),
    "model": {
        "phases_ms": dict.fromkeys(PHASES, float),
        **dict.fromkeys(("read_rows_per_s", "write_rows_per_s"), float),
    },
    "trace_file": dict,
    "cluster": dict,
    "cpus": ([(int, [int], type(None))],),
    "emulated": bool,
    "warnings": _WARNINGS,
    "trials": [_FIGURES],
}
_RECORD = {
    **dict.fromkeys(("goal", "started"), str),
    "command": (str, [str]),
    "git": (dict, str),
    "hosts": ([dict], dict),
    "warnings": [{"code": str, "message": str}],
    "results": [_RESULT],
}
_REQUIRED = {"results", "layer", "workload", "status", "code"}
_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
_NAMES |= {dict: "an object", list: "a list", type(None): "null"}


class _FlawError(Exception):
    """The path to a value, which grows as the error rises, and what is wrong with it."""

    def __init__(self, fault: str) -> None:
        self.where, self.fault = "", fault


def load(path: Path) -> dict[str, Any]:
    """A checked record, from its folder or its file. Nothing in it is changed."""
    path = Path(path)
    try:
        path = path / "run.json" if path.is_dir() else path
        record = _parse(path, _read(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.", _REMEDY) from None
    schema = record.get("schema") if isinstance(record, dict) else None
    if type(schema) is not int or schema < 1:
        raise UsageError(f"{path} is not a lanebench record: it has no schema number.", _REMEDY)
    if schema > SCHEMA:
        raise UsageError(
            f"{path} has schema {schema}, and this lanebench reads up to {SCHEMA}.",
            "Upgrade lanebench to read this newer record.",
        )
    try:
        _check(record, _RECORD)
    except _FlawError as flaw:
        raise UsageError(f"{path}: {flaw.where.lstrip('.')} {flaw.fault}.", _REMEDY) from None
    return dict(record)


def _read(path: Path) -> bytearray:
    data = bytearray()
    with path.open("rb") as file:
        stated_bytes = path.stat().st_size
        while max(stated_bytes, len(data)) <= MAX_RECORD_BYTES:
            if not (piece := file.read(MIB)):
                return data
            data += piece
    raise UsageError(
        f"{path} is over {format_size(MAX_RECORD_BYTES)}, the limit for a record.",
        "Split the run into several.",
    )


def _parse(path: Path, data: bytearray) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"it holds {constant}")

    def finite(text: str) -> float:
        return number if abs(number := float(text)) != float("inf") else refuse(text[:30])

    try:
        return json.loads(data, parse_constant=refuse, parse_float=finite)
    except json.JSONDecodeError as error:
        text = error.doc.strip()
        cut = error.pos >= len(error.doc.rstrip()) or not text.endswith("}")
        fault = "is cut short" if cut and text[:1] in "{" else "is not JSON"
        raise UsageError(f"{path} {fault} (line {error.lineno}: {error.msg}).", _REMEDY) from None
    except UnicodeError:
        raise UsageError(f"{path} is not JSON: it holds binary data.", _REMEDY) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be a record.", _REMEDY) from None
    except ValueError as error:
        raise UsageError(f"{path} is not strict JSON: {error}.", _REMEDY) from None


def _kind(shape: Any) -> type:
    return shape if isinstance(shape, type) else type(shape)


def _check(value: Any, shape: Any) -> None:
    kind, options = type(value), shape if isinstance(shape, tuple) else (shape,)
    for option in options:
        if _kind(option) is kind or (option is float and kind is int):
            break
    else:
        raise _FlawError(f"should be {_NAMES[_kind(options[0])]}, and is {_NAMES[kind]}")
    if kind in (int, float) and not 0 <= value <= _LARGEST:
        raise _FlawError(f"is not from 0 to {_LARGEST:g}")
    if isinstance(option, list):
        for index, item in enumerate(value):
            try:
                _check(item, option[0])
            except _FlawError as flaw:
                flaw.where = f"[{index}]{flaw.where}"
                raise
    elif isinstance(option, dict):
        _check_keys(value, option)


def _check_keys(value: dict[str, Any], shapes: dict[str, Any]) -> None:
    for key, shape in shapes.items():
        item = value.get(key)
        try:
            if item is None and key in _REQUIRED:
                raise _FlawError("is missing")
            if item is None and not (isinstance(shape, list) and key in value):
                continue
            _check(item, shape)
            if key == "status" and item not in STATUSES:
                raise _FlawError(f"is none of {', '.join(STATUSES)}")
            if key == "cpus" and len(value[key]) != 2:
                raise _FlawError("should be a client's and a server's")
            if key == "percentiles_ns" and any(len(point) != 2 for point in value[key]):
                raise _FlawError("should hold pairs of a percent and a time")
        except _FlawError as flaw:
            flaw.where = f".{key}{flaw.where}"
            raise
