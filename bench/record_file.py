"""Writing a record: run.json and summary.csv, each replaced whole or not at all."""

import contextlib
import csv
import io
import itertools
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from lanebench.errors import UsageError

RECORD, SUMMARY = "run.json", "summary.csv"
_SPREAD = ("latency_ns", "stages_ns", "server_stages_ns")
_FIRST = ("layer", "workload", "transport", "size_bytes", "status")


class RecordFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def claim(cls, out: str | None, record: Mapping[str, Any]) -> Self:
        """Start a record in `out`, or in a new folder under results/. None is ever overwritten."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        fresh = (Path("results", f"{stamp}-{n}" if n > 1 else stamp) for n in itertools.count(1))
        for path in [Path(out).expanduser()] if out else fresh:
            try:
                path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise _unwritable(path, error) from None
            try:
                if os.path.lexists(path / SUMMARY):
                    continue
                _write(path / RECORD, _as_json(record), replace=False)
            except FileExistsError:
                continue
            except OSError as error:
                raise _unwritable(path, error) from None
            return cls(path)
        raise UsageError(f"{out} already holds a record.", "Give --out another folder.")

    def save(self, record: Mapping[str, Any]) -> None:
        _write(self.path / RECORD, _as_json(record))
        _write(self.path / SUMMARY, summary_csv(record["results"]))


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"cannot write a record in {path}: {error.strerror}.",
        "Give --out a folder that you can write.",
    )


def _as_json(record: Mapping[str, Any]) -> str:
    return (
        json.dumps(record, indent=1 if len(record["results"]) < 500 else None, allow_nan=False)
        + "\n"
    )


def _write(path: Path, text: str, replace: bool = True) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            try:
                return os.link(draft, path)
            except FileExistsError:
                raise
            except OSError:  # a file system without links
                path.touch(exist_ok=False)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return None


def summary_csv(results: Sequence[Mapping[str, Any]]) -> str:
    """A row for each result, with every plain setting and figure in base units."""
    rows = [_row(result) for result in results]
    text = io.StringIO()
    columns = dict.fromkeys(itertools.chain(_FIRST, *rows))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _row(result: Mapping[str, Any]) -> dict[str, Any]:
    row = {key: value for key, value in result.items() if not isinstance(value, dict | list)}
    for group in _SPREAD:
        row.pop(group, None)
        name = group.removesuffix("_ns")
        row |= {f"{name}_{key}_ns": value for key, value in (result.get(group) or {}).items()}
    row["client_cpu"], row["server_cpu"] = result.get("cpus") or (None, None)
    warnings = result.get("warnings") or ()
    row["warnings"] = " ".join(each if isinstance(each, str) else each["code"] for each in warnings)
    return {_as_text(key): _as_text(value) for key, value in row.items()}


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    if not isinstance(value, str):
        return value
    value = " ".join(value.split())
    return "'" + value if value.startswith(("=", "+", "-", "@")) else value
