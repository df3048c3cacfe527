"""Reading the user's own keys, and what a result holds about them."""

from pathlib import Path

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.entries import Entry
from lanebench.bench.engine.workload import Input
from lanebench.bench.workloads.embeddings.settings import DIST, KEY_COLUMNS, KEY_SEPARATOR, KEYS
from lanebench.bench.workloads.shared.header import HEADER
from lanebench.errors import UsageError


class KeysFile(msgspec.Struct):
    lookups: int
    distinct: int
    empty: int
    ignored_columns: list[str] = []
    #: This is a SHA-256 of what was read. Records of 0.2.0 and before have none.
    digest: str | None = None


KEYS_FILE = Entry("keys_file", KeysFile, file_counts=("lookups", "distinct"))


def read_keys_of(case: Case, in_bags: bool) -> Input:
    if not case.get(KEYS):
        for setting in (KEY_SEPARATOR, HEADER):
            if case.get(setting) is not None:
                raise UsageError(f"{setting.flag} describes a file.", "Give it with --keys.")
        return Input()
    if case.get(DIST):
        raise UsageError("--keys and --dist both choose the keys.", "Leave one out.")
    from lanebench.bench.inputs.keys import read_keys
    from lanebench.bench.workloads.embeddings.file_bags import FileBags

    columns, separator = case.get(KEY_COLUMNS) or (), case.get(KEY_SEPARATOR)
    file = read_keys(Path(case[KEYS]), columns, separator, in_bags, case.get(HEADER))
    counts = KeysFile(file.lookups, file.distinct, file.empty, file.ignored_columns, file.digest)
    data = FileBags(*file.bags, file.ids).pack() if file.bags else file.ids.tobytes()
    return Input(data, file.summary, {KEYS_FILE.key: counts})
