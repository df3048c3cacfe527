"""Several tables, and bags of keys that are pooled at either end."""

import struct

import numpy as np
import pytest
from runner_support import (  # noqa: F401
    case_of,
    end_of,
    ends_of,
    fresh_tables,
    holding_of,
    need,
    planned,
    play,
    script_of,
)
from support import QUICK, lanebench, measure, plan_of

from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.workload import spec_of
from lanebench.bench.workloads.embeddings import keys, tables
from lanebench.bench.workloads.embeddings.batches import key_pool
from lanebench.bench.workloads.embeddings.shape import shape_of
from lanebench.errors import CorruptError, UsageError
from lanebench.native.bindings import ffi, lib
from lanebench.units import MIB


@pytest.fixture(autouse=True)
def small_pools(monkeypatch):
    monkeypatch.setattr(keys, "_MAX_POOL_KEYS", 20_000)


def sizes_of(case):
    found = [
        (it.place, it.rows, group.value_bytes)
        for group in shape_of(case).groups
        for it in group.tables
    ]
    return [each[1:] for each in sorted(found)]


def request_for(lengths, ids, op=lib.OP_LOOKUP):
    padded = np.array([*lengths, *[0] * (len(lengths) % 2)], np.uint32)
    return struct.pack("<Q", op) + padded.tobytes() + np.array(ids, np.uint64).tobytes()


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"tables": "1kx64, 20X16,5"}, [(1000, 256), (20, 64), (5, 512)]),
        ({"tables": "3", "rows": 9, "value_size": 32}, [(9, 32)] * 3),
        ({"tables": "100x64B,7x16", "rows": 50}, [(50, 64), (7, 64)]),
        ({"tables": "Criteo:4", "rows": "1k"}, [(min(n, 1000), 16) for n in tables.CRITEO]),
    ],
)
def test_each_table_has_its_own_rows_and_width(settings, sizes):
    case = case_of(**settings)
    assert sizes_of(case) == sizes
    assert case.values["batch"] == case.values["batch_size"] * len(sizes)
    assert not plan_of(**QUICK | settings | {"batch": 500}).warnings


def test_criteo_is_the_kaggle_set():
    assert (len(tables.CRITEO), sum(tables.CRITEO)) == (26, 33_762_577)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tables": "1M"}, "1,000,000 tables"),
        ({"tables": "10x2"}, "rows of 8 B"),
        ({"tables": "10x,4"}, "cannot read"),
        ({"tables": "0x16"}, "0 rows"),
        ({"tables": "columns"}, "needs a file"),
        ({"key_separator": "|"}, "with --keys"),
        ({"pooling": 2, "value_size": 100}, "cannot be pooled"),
        ({"tables": "9x4,9x8", "workload": "update"}, "plain batches"),
        ({"tables": "criteo", "samples": "1M"}, "26,000,000 keys"),
        ({"tables": "4Gx1024,4Gx512"}, "of memory"),
        ({"accelerator": "gpu"}, "no torch device"),
        ({"store": "torchrec", "layer": "ps"}, "runs only lookup, at the layers storage and model"),
    ],
)
def test_refusals(settings, cause):
    with pytest.raises(UsageError, match=cause):
        case_of(**settings)


@pytest.mark.parametrize("dist", ["uniform", "zipf:1.1"])
def test_every_table_is_asked_for_its_own_rows_alone(dist):
    case = case_of(tables="30x4,3x8,5x4", pooling=2, samples=7, dist=dist)
    by_table = key_pool(case, 0, memoryview(b"")).keys.reshape(-1, 3, 14)
    assert [set(by_table[:, n].flat) for n in range(3)] == [
        set(range(30)),
        set(range(30, 35)),
        {0, 1, 2},
    ]


@pytest.mark.parametrize("store", ["dense", "rocksdb", "torch"])
@pytest.mark.parametrize("width", [4, 6, 16, 126, 300])
def test_sums_equal_embedding_bags(store, width):
    need("torch")
    import torch

    lengths = [0, 1, 3, 1500, 0, 700, 2]
    case = case_of(tables=f"90x{width}", samples=7, pooling=400, store=store, layer="ps")
    direct = ends_of(case.replace(layer="storage-only", store="dense"))[0]
    direct._service = end_of("server", case).service
    service, direct._service = direct._service, direct._service.pointer
    ids = np.random.default_rng(1).integers(90, size=sum(lengths))
    named = list(map(lib.mix, ids.tolist())) if service.store.stores[0].sparse_keys else ids
    weights = np.empty((len(ids), width), np.float32)
    for row, key in zip(weights, named, strict=True):
        lib.row_fill(ffi.from_buffer(row), 4 * width, int(key), 0)
    bag = torch.nn.EmbeddingBag.from_pretrained(torch.tensor(weights), mode="sum")
    expected = bag(torch.arange(len(ids)), torch.tensor(np.cumsum([0, *lengths[:-1]])))
    sums = np.frombuffer(direct._ask(request_for(lengths, named)), np.float32)
    np.testing.assert_array_equal(sums.reshape(7, width), expected)


@pytest.mark.parametrize(
    "request_",
    [
        request_for([1, 2], [0, 1]),
        request_for([1, 2**32 - 1], [0, 1]),
        request_for([1, 1], [0, 9]),
        request_for([1, 1], [0, 1], lib.OP_ADD),
        request_for([1, 1], [0, 1], lib.OP_UPDATE),
        bytes(8),
    ],
)
@pytest.mark.parametrize("pool_at", ["client", "server"])
def test_a_wrong_request_is_refused(request_, pool_at):
    direct, _ = ends_of(case_of(layer="storage", tables="9x4", samples=2, pool_at=pool_at))
    assert len(direct._ask(request_for([1, 1], [0, 8]))) == 32
    with pytest.raises(CorruptError):
        direct._ask(request_)


@pytest.mark.parametrize("pool_at", ["client", "server"])
@pytest.mark.parametrize(("manner", "place"), [(Manner.HEADLINE, 0), (Manner.WARMUP, 5)])
def test_a_wrong_sum_is_caught(pool_at, manner, place):
    ends = ends_of(
        case_of(layer="storage", tables="99x4,2x8", pooling=9, samples=3, pool_at=pool_at)
    )
    assert play(*ends, manner, 9).keys == 9 * 54
    ends[1].store.stores[1].rows.cast("f")[place] += 0.001
    with pytest.raises(CorruptError):
        play(*ends, manner, 9)


def test_a_files_columns_are_tables_and_its_cells_bags(tmp_path):
    (path := tmp_path / "clicks.csv").write_text("user,item\na,x/y/x\nb,\na,z\n")
    case, data = planned(keys=path, key_separator="/", samples=2, value_size=16)
    assert sizes_of(case) == [(2, 16), (3, 16)]
    pool = key_pool(case, 0, data)
    (a, b, x, y, again), lengths = pool.batch_at(0)
    assert ({a, b}, lengths.tolist(), again) == ({0, 1}, [1, 1, 3, 0], x)
    (z,) = {2, 3, 4} - {x, y}
    assert [each.tolist() for each in pool.batch_at(1)] == [[a, a, z, x, y, x], [1, 1, 1, 3]]
    assert case.size_bytes == 6 * 16
    # A peer is not told the file, and must still expect the largest request.
    assert spec_of(case.replace(keys=None)).message_bytes == 8 + 4 * 4 + 6 * 8 + 4 * 16
    joined = key_pool(case.replace(batch_size=1, pooling=2), 0, data)
    assert [each.tolist() for each in joined.batch_at(0)] == [[a, b, x, y, x], [2, 3]]
    for settings, cause in (("9x4", "has 2 column"), ("2x4,2x4", "column 2 .* has 3 distinct")):
        with pytest.raises(UsageError, match=cause):
            planned(keys=path, key_separator="/", tables=settings)


def test_pooling_at_the_server_saves_all_but_one_row_of_each_bag():
    settings = {"tables": "900x16,30x128", "pooling": 8, "samples": 40, "depth": 2}
    results = measure(
        pool_at="client,server", transport="shm,tcp", loop="native,python", **settings
    )
    assert len(results) == 10
    for result in results:
        rows = 8 if result["pool_at"] == "client" else 1
        assert result["keys_per_s"] == pytest.approx(result["ops_per_s"] * 640)
        assert result["bytes_per_s"] == pytest.approx(result["ops_per_s"] * 40 * 576 * rows)
        assert result["stages_ns"]["serve"] > 0
        assert bool(result["retention"]) == (result["layer"] == "ps-network")


def test_updates_of_several_tables():
    results = measure(workload="mixed", tables="criteo", rows=500, value_size=32, transport="shm")
    assert [each["store_facts"]["tables"] for each in results] == [26, 26]


def test_memory_stays_near_the_tables():
    settings = {"tables": "criteo", "rows": "500k", "value_size": 64, "pooling": 4}
    for result in measure(transport="shm", **settings):
        table_bytes = 64 * sum(min(rows, 500_000) for rows in tables.CRITEO)
        assert result["store_facts"]["table_bytes"] == table_bytes
        assert table_bytes < result["peak_rss_bytes"]["server"] <= 1.2 * table_bytes + 150 * MIB


def test_tables_that_cannot_fit_are_refused_before_they_are_made(tmp_path):
    done = lanebench(
        "run", "--tables", "criteo", "--value-size", "1MiB", "--batch", 26, cwd=tmp_path
    )
    assert done.returncode == 2 and "Lower --rows" in done.stderr and not [*tmp_path.iterdir()]
