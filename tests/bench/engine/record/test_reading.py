import json
import os
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanebench.bench.engine.record import reading as record
from lanebench.bench.engine.record.types import Status
from lanebench.errors import UsageError

RESULT = {
    "layer": "transport",
    "transport": "shm",
    "workload": "pingpong",
    "size_bytes": 8,
    "depth": 1,
    "clients": 1,
    "status": "ok",
    "cpus": [0, 1],
    "latency_ns": {"p50": 200, "p99": 310.5},
    "ops_per_s": 5e6,
    "trials": [{"ops_per_s": 5e6}],
    "a_later_key": {"kept": True},
}
RECORD = {"schema": 1, "goal": None, "warnings": [], "results": [RESULT]}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("p50"), inner),
    max_leaves=3,
)


def changed(**keys):
    return json.dumps(RECORD | {"results": [RESULT | keys]})


def load(folder, text):
    (folder / "run.json").write_text(text)
    return record.load(folder)


def test_folder_or_file(tmp_path):
    loaded = load(tmp_path, json.dumps(RECORD))
    assert loaded == record.load(tmp_path / "run.json")
    assert (loaded.results[0].case.transport, loaded.results[0].latency_ns.p99) == ("shm", 310.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "truncated"),
        (json.dumps(RECORD)[:70], "truncated"),
        ("layer,transport\n", "not a whole JSON"),
        ("[1]", "not a lanebench record"),
        ('{"schema": true}', "not a lanebench record"),
        ('{"schema": 2}', "Upgrade"),
        ('{"schema": 1}', "schema and results"),
        pytest.param("[" * 100_000, "not a whole JSON", id="deep"),
        (changed(ops_per_s=float("nan")), "malformed"),
        (changed(ops_per_s=7).replace(": 7", ": 1e999"), "out of range"),
        (changed(ops_per_s=-1), "results[0].ops_per_s"),
        (changed(status="fine"), "results[0].status"),
        (changed(cpus=[1]), "results[0].cpus"),
        (changed(trials=None), "results[0].trials"),
        (changed(depth="deep"), "results[0].depth"),
        (changed(layer=None), "layer is missing"),
        (changed(trials=[{"latency_ns": {"p50": "1"}}]), "results[0].trials[0].latency_ns.p50"),
    ],
)
def test_bad_records(tmp_path, text, cause):
    with pytest.raises(UsageError) as caught:
        load(tmp_path, text)
    assert cause in str(caught.value)


def test_missing_and_oversized(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        record.load(tmp_path)
    (tmp_path / "run.json").touch()
    os.truncate(tmp_path / "run.json", record.MAX_RECORD_BYTES + 1)
    with pytest.raises(UsageError, match="limit"):
        record.load(tmp_path)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(key=st.sampled_from(sorted(RESULT)), value=JSON)
def test_what_loads_can_be_trusted(tmp_path_factory, key, value):
    try:
        (result,) = load(tmp_path_factory.getbasetemp(), changed(**{key: value})).results
    except UsageError:
        return
    assert result.case.layer.name and result.status in get_args(Status)
    for figures in (result, *result.trials):
        assert min(figures.ops_per_s or 0, figures.latency_ns.p50 or 0) >= 0
