"""Reading a record, run.json, of this version or any earlier one."""

from pathlib import Path
from typing import Any

import msgspec

from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record.own import fold
from lanebench.bench.engine.record.types import SCHEMA, Record, Result
from lanebench.bench.engine.record.upgrade import upgrade
from lanebench.errors import UsageError
from lanebench.units import MIB, format_size

MAX_RECORD_BYTES = 512 * MIB
_REMEDY = "Give the folder or the run.json that `lanebench run` wrote, unedited."
_FIELDS = frozenset(Result.__struct_fields__)


def load(path: Path) -> Record:
    """Read a record from its folder or from its file."""
    path = Path(path)
    try:
        path = path / "run.json" if path.is_dir() else path
        data = msgspec.json.decode(_read(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.", _REMEDY) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a whole JSON record: {error}.", _REMEDY) from None
    schema = data.get("schema") if isinstance(data, dict) else None
    if type(schema) is int and schema > SCHEMA:
        raise UsageError(
            f"{path} has schema {schema}, and this lanebench reads up to {SCHEMA}.",
            "Upgrade lanebench to read this newer record.",
        )
    if type(schema) is not int or schema < 1 or not isinstance(data.get("results"), list):
        raise UsageError(f"{path} is not a lanebench record, with schema and results.", _REMEDY)
    try:
        return from_json(data)
    except (msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"{path}: {error}".partition("\n")[0], _REMEDY) from None


def find_runs(path: Path) -> list[Path]:
    """The records that a path names: one run, or a folder of runs' folders and JSON files."""
    try:
        if not path.is_dir() or (path / "run.json").exists():
            return [path]
        entries = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        files = [each / "run.json" if each.is_dir() else each for each in entries]
        # A link such as `latest` is no further run.
        found = {it.resolve(): it for it in files if it.suffix == ".json" and it.is_file()}
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}.", _REMEDY) from None
    if not found:
        raise UsageError(f"{path} has no run.json, and no folder in it has one.", _REMEDY)
    return list(found.values())


def from_json(data: dict[str, Any]) -> Record:
    results = [_gathered(each, place) for place, each in enumerate(data["results"])]
    record = msgspec.convert(data | {"results": results}, Record)
    if "given" not in data:
        upgrade(record)
    return record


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


def _gathered(result: object, place: int) -> object:
    """Gather a stored result's settings into a Case. An empty list means that one is not set.

    Any plain value under a key that is no field is a setting, perhaps of an absent plug-in.
    """
    if not isinstance(result, dict):
        return result
    known = catalogue.of_cases()
    try:
        result = fold(result)
        settings = {
            key: None if value == [] else value
            for key, value in result.items()
            if key not in _FIELDS and (key in known or not isinstance(value, list | dict))
        }
        return result | {"case": catalogue.read_case(settings)}
    except UsageError as error:
        raise UsageError(f"results[{place}].{error}") from None
