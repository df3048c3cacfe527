"""Writing files, each whole or not at all; and a record's: run.json and its tables."""

import contextlib
import csv
import io
import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from typing_extensions import Self

from lanebench.bench.engine.entries import Holder
from lanebench.bench.engine.record.figures import Number
from lanebench.bench.engine.record.own import entries
from lanebench.bench.engine.record.recording import Row, recording_of
from lanebench.bench.engine.record.types import Record, Result
from lanebench.errors import UsageError

RECORD, SUMMARY = "run.json", "summary.csv"
_SPREAD = ("latency_ns", "stages_ns", "server_stages_ns")
_FIRST = ("layer", "workload", "transport", "size_bytes", "status")


class RecordFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def claim(cls, out: str | None, record: Record) -> Self:
        """Start a record in `out`, or in a new folder under results/. None is ever overwritten."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        fresh = (Path("results", f"{stamp}-{n}" if n > 1 else stamp) for n in itertools.count(1))
        for path in [Path(out).expanduser()] if out else fresh:
            try:
                path.mkdir(parents=True, exist_ok=True)
                if not os.path.lexists(path / SUMMARY) and _create(path / RECORD, _as_json(record)):
                    return cls(path)
            except OSError as error:
                raise UsageError(
                    f"cannot write a record in {path}: {error.strerror}.",
                    "Give --out a folder that you can write.",
                ) from None
        raise UsageError(f"{out} already holds a record.", "Give --out another folder.")

    def save(self, record: Record) -> None:
        replace_file(self.path / RECORD, _as_json(record))
        replace_file(self.path / SUMMARY, summary_csv(record.results))
        tables: dict[str, list[Row]] = {}
        for result in record.results:
            for name, rows in recording_of(result.case.workload).tables(result).items():
                tables.setdefault(name, []).extend(rows)
        for name, rows in tables.items():
            replace_file(self.path / name, _csv(rows))


def replace_file(path: Path, text: str) -> None:
    """If this fails, what was there stays. A link is followed, and a device or pipe is written."""
    if path.exists() and not path.is_file():
        path.write_bytes(text.encode(errors="backslashreplace"))
        return
    path = path.resolve()
    with _draft(path, text) as draft:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


def _create(path: Path, text: str) -> bool:
    """False if it exists."""
    with _draft(path, text) as draft, contextlib.suppress(FileExistsError):
        try:
            os.link(draft, path)
        except PermissionError:  # a file system without links
            path.touch(exist_ok=False)
            draft.replace(path)
        return True
    return False


@contextlib.contextmanager
def _draft(path: Path, text: str) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _as_json(record: Record) -> str:
    return json.dumps(record.to_json(), indent=1 if len(record.results) < 50 else None) + "\n"


def summary_csv(results: Sequence[Result]) -> str:
    """A row for each result, with every plain setting and figure in base units."""
    return _csv(list(map(_row, results)), _FIRST)


def _csv(rows: Sequence[Row], first: Sequence[str] = ()) -> str:
    text = io.StringIO()
    rows = [{_as_text(key): _as_text(value) for key, value in row.items()} for row in rows]
    columns = dict.fromkeys(itertools.chain(first, *rows))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _row(result: Result) -> Row:
    plain, own = result.to_json(), entries(Holder.RESULT)
    nested = {"capacity", "cluster", "store_facts"}
    nested |= {key for key, each in own.items() if each.type is not Number}
    row = {k: v for k, v in plain.items() if k not in nested and not isinstance(v, dict | list)}
    for group in _SPREAD:
        row |= {f"{group[:-3]}_{key}_ns": value for key, value in plain[group].items()}
    if result.capacity:
        row["capacity_cpus"] = result.capacity.cpus
    for group in (key for key, each in own.items() if each.in_csv):
        row |= {f"{group}_{key}": value for key, value in (plain[group] or {}).items()}
    row["client_cpu"], row["server_cpu"] = result.cpus
    row["warnings"] = " ".join(each.code for each in result.warnings)
    return row


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    if not isinstance(value, str):
        return value
    value = " ".join(value.split())
    return "'" + value if value.startswith(("=", "+", "-", "@")) else value
