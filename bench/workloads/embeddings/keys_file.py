"""Reading the user's own keys, and what a result holds about them."""

from pathlib import Path

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.entries import Entry
from lanebench.bench.engine.workload import Input
from lanebench.bench.workloads.embeddings.settings import DIST, KEY_COLUMNS, KEY_SEPARATOR, KEYS
from lanebench.errors import UsageError


class KeysFile(msgspec.Struct):
    lookups: int
    distinct: int
    empty: int
    ignored_columns: list[str] = []


KEYS_FILE = Entry("keys_file", KeysFile, file_counts=("lookups", "distinct"))


def read_keys_of(case: Case, in_bags: bool) -> Input:
    if not case.get(KEYS):
        if case.get(KEY_SEPARATOR) is not None:
            raise UsageError("--key-separator splits a file's cells.", "Give it with --keys.")
        return Input()
    if case.get(DIST):
        raise UsageError("--keys and --dist both choose the keys.", "Leave one out.")
    from lanebench.bench.inputs.keys import read_keys
    from lanebench.bench.workloads.embeddings.file_bags import FileBags

    columns = case.get(KEY_COLUMNS) or ()
    file = read_keys(Path(case[KEYS]), columns, case.get(KEY_SEPARATOR), in_bags)
    counts = KeysFile(file.lookups, file.distinct, file.empty, file.ignored_columns)
    data = FileBags(*file.bags, file.ids).pack() if file.bags else file.ids.tobytes()
    return Input(data, file.summary, {KEYS_FILE.key: counts})
