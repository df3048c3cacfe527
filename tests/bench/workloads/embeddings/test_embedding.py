import numpy as np
import pytest
from support import QUICK, ROOT, codes, measure, plan_of, require

import lanebench
from lanebench.bench.engine.analysis.retention import add_retention
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run import trial
from lanebench.bench.workloads.embeddings import keys
from lanebench.native.bindings import lib

NOTHING = memoryview(b"")


def case_of(**given):
    return plan_of(**QUICK | {"transport": "shm", "workload": "lookup"} | given).cases[-1]


def need_torch():
    import importlib.util

    require(importlib.util.find_spec("torch"), "needs torch")


@pytest.mark.parametrize("store", ["dense", "hash", "rocksdb"])
def test_every_operation_on_every_store(store):
    shape = {"rows": 3000, "value_size": 100, "batch": 1100, "depth": 3}
    results = measure(workload="lookup,update,mixed", transport="shm,tcp", store=store, **shape)
    assert len(results) == 9
    for result in results:
        assert result["keys_per_s"] == pytest.approx(result["ops_per_s"] * 1100)
        assert result["bytes_per_s"] == pytest.approx(result["keys_per_s"] * 100)
        assert result["stages_ns"]["serve"] > 0 and result["store_facts"]["index"]
    for storage, *above in zip(*[iter(results)] * 3, strict=True):
        assert (storage["layer"], storage["retention"]) == ("storage-only", None)
        for result in above:
            assert result["retention"] == pytest.approx(
                result["keys_per_s"] / storage["keys_per_s"]
            )


def test_mixed_in_both_loops_and_payloads_with_several_clients():
    settings = {
        "loop": "native,python",
        "payload": "copy,inplace",
        "clients": 2,
        "server_threads": 2,
    }
    results = measure(
        workload="mixed", read_ratio="B", transport="shm", rows=1000, dist="zipf:0.99", **settings
    )
    assert len(results) == 5 and all("fits_in_cache" in codes(result) for result in results)


def test_a_corrupted_row_gives_the_status_corrupt(monkeypatch):
    real, head = trial.Trial._take_turns, lib.row_head(7).to_bytes(8, "little")

    def spoil_a_row(self, phase):
        real(self, phase)  # the first phase is the warm-up
        pid = self._launcher._processes[0].child.pid
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "r+b", 0) as memory:  # noqa: PTH123
            for line in maps:
                start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
                if line.split()[1:2] == ["rw-p"] and len(line.split()) == 5:
                    memory.seek(start)
                    if (at := memory.read(end - start).find(head * 2)) >= 0:
                        memory.seek(start + at)
                        memory.write(b"\xff" * 8)

    monkeypatch.setattr(trial.Trial, "_take_turns", spoil_a_row)
    settings = {"layer": "ps", "transport": "shm", "rows": 10, "value_size": 16}
    (result,) = lanebench.run(**QUICK | settings)["results"]
    assert (result["status"], result["keys_per_s"]) == ("corrupt", None)


@pytest.mark.parametrize("exponent", [0.99, 1.0, 1.5])
def test_keys_follow_the_zipf_law(exponent):
    rows, count = 1000, 1_000_000
    seen = np.bincount(
        keys.zipf_ranks(np.random.default_rng(1), rows, exponent, count).astype(int), minlength=rows
    )
    weights = np.arange(1, rows + 1) ** -exponent
    expected = count * weights / weights.sum()
    # Chi-squared with 999 degrees of freedom is 999 ± 45.
    assert 850 < ((seen - expected) ** 2 / expected).sum() < 1150


@pytest.mark.parametrize("rows", [1, 2, 1000, 1024, 99991])
def test_scrambling_is_one_to_one(rows):
    assert sorted(keys.scramble(np.arange(rows, dtype=np.uint64), rows)) == list(range(rows))


def test_the_pool_of_keys_reaches_far_beyond_the_cache():
    pool = keys.row_pool(case_of(), 0, NOTHING)
    assert len(np.unique(pool)) > 800_000 and pool.max() < 1_000_000


def test_retention_needs_like_with_like_and_names_what_differs():
    def result(keys_per_s, **changes):
        return Result(case=case_of().replace(**changes), keys_per_s=keys_per_s)

    storage, ps = result(10, layer="storage-only"), result(8)
    others = [
        result(8, **{key: value})
        for key, value in (
            ("rows", 5),
            ("dist", "zipf:1"),
            ("value_size_bytes", 64),
            ("workload", "update"),
            ("store", "hash"),
            ("rate", 100),
        )
    ]
    deep, model = result(12, depth=4), result(2, layer="pytorch-model", loop="python")
    add_retention([storage, deep, ps, *others, model])
    assert (ps.retention, ps.retention_note, model.retention) == (0.8, None, 0.25)
    assert [each.retention for each in others] == [None] * 6
    assert "loop is python" in model.retention_note
    assert "does not make this layer faster" in deep.retention_note


def test_the_criteo_sample_at_all_three_layers():
    need_torch()
    sample = ROOT.parent / "shared/data/criteo_sample.txt"
    if not sample.exists():
        pytest.skip("needs Criteo's sample")
    results = measure(keys=sample, layer="storage,ps,model", transport="shm", rows="10k")
    assert [result["layer"] for result in results] == [
        "storage-only",
        "ps-network",
        "pytorch-model",
    ]
    for result in results:
        assert (
            result["keys_file"].items() >= {"lookups": 4627, "distinct": 2266, "empty": 573}.items()
        )


def test_the_model_reports_its_phases_and_retention():
    need_torch()
    ps, result = measure(layer="ps,model", transport="tcp", rows="10k", count=3, duration=None)
    model = result["model"]
    assert list(model["phases_ms"]) == [
        "prepare",
        "lookup",
        "pooling",
        "dense",
        "backward",
        "update",
    ]
    assert model["batch_size"] * model["sparse_features"] == model["rows_per_step"] == 500
    assert model["read_rows_per_s"] == pytest.approx(500 / model["phases_ms"]["lookup"] * 1000)
    assert model["step_ms"] == pytest.approx(1000 / result["ops_per_s"])
    assert result["trials"][0]["ops"] == 3
    assert result["retention"] == pytest.approx(result["keys_per_s"] / ps["keys_per_s"])
