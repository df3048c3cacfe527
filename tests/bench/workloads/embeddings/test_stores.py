"""Stores that hold tensors, and those of other packages, in real runs."""

import json
import os

import pytest
from runner_support import need
from support import QUICK, ROOT, codes, flags, lanebench, plan_of, saved

SMALL = QUICK | {"transport": "shm", "tables": "300x16,40x16", "pooling": 2, "samples": 8}
BROKEN = """
import time
from lanebench_sqlite import Sqlite

class Slow(Sqlite):
    def read(self, keys, rows):
        time.sleep(0.4)
        super().read(keys, rows)

class Forgetful(Sqlite):
    def write(self, keys, rows):
        super().write(keys, rows * 0)

class Faulty(Sqlite):
    def read(self, keys, rows):
        raise OSError("the disk is on fire")
"""


def test_torchrec_is_planned_once_at_each_layer_where_it_runs():
    settings = {"layer": "storage,ps,model", "transport": "shm,tcp", "prefetch": "off,on"}
    cases = plan_of(**SMALL | settings, store="dense,torchrec", pool_at="client,server").cases
    fused = [case for case in cases if case.values["store"] == "torchrec"]
    assert [(it.layer.alias, it.lanes) for it in fused] == [("storage", []), ("model", [])]
    assert fused[1].client_cpus == cases[-2].client_cpus


@pytest.mark.full
def test_torchrec_beside_ours_and_a_device_beside_its_ceilings(tmp_path):
    need("torchrec")
    settings = {"store": "torch,torchrec", "layer": "model", "accelerator": "cpu", "prefetch": "on"}
    done = lanebench("run", *flags(**SMALL | settings, out=tmp_path))
    assert done.returncode == 0, done.stderr
    ours, fused = (each["model"] for each in saved(tmp_path)["results"])
    common = ["dense", "backward", "update"]
    assert list(ours["phases_ms"]) == ["prepare", "prefetch", "lookup", "transfer", *common]
    assert list(fused["phases_ms"]) == ["prepare", "lookup", *common]
    for model in (ours, fused):
        assert (model["batch_size"], model["sparse_features"], model["rows_per_step"]) == (8, 2, 32)
    assert "with torchrec's local tables" in " ".join(done.stdout.split())
    shape = ("--features", 2, "--width", 16, "--hardware", "H100")
    done = lanebench("estimate", "gather", *shape, "--against", tmp_path, "--json")
    remote, local = json.loads(done.stdout)["against"]
    assert (remote["ceiling"], local["ceiling"]) == ("host_rate", "device_rate")
    copied_per_s = 8 * 2 * 64 / ours["phases_ms"]["transfer"] * 1e3
    assert remote["transfer_share"] == pytest.approx(copied_per_s / 64e9)


def test_a_device_that_is_absent_is_skipped(tmp_path):
    need("torch")
    settings = {"store": "torch", "layer": "storage", "accelerator": "cuda:99,cpu"}
    done = lanebench("run", *flags(**SMALL | settings, out=tmp_path))
    absent, present = saved(tmp_path)["results"]
    assert absent["status"] == "skipped" and "no device cuda:99" in absent["message"]
    assert present["status"] == "ok" and present["store_facts"]["device"] == "cpu"
    assert present["keys_per_s"] == pytest.approx(32 * present["ops_per_s"])
    assert done.returncode == 1
    shape = ("--features", 2, "--width", 16, "--hardware", "H100")
    shown = lanebench("estimate", "gather", *shape, "--against", tmp_path).stdout
    assert "on cpu" in shown and "of device_rate (its ceiling)" in shown


@pytest.mark.full
@pytest.mark.parametrize("pool_at", [None, "client", "server"])
def test_tensor_stores_at_every_layer(pool_at, tmp_path):
    need("torchrec")
    settings = {"store": "torch,torchrec", "layer": "storage,ps,model", "transport": "tcp"}
    shape = {"pool_at": pool_at, "pooling": pool_at and 2}
    done = lanebench("run", *flags(**SMALL | settings | shape, out=tmp_path))
    assert done.returncode == 0, done.stderr
    retained = [bool(each["retention"]) for each in saved(tmp_path)["results"]]
    *_, ours, fused = (each["model"] for each in saved(tmp_path)["results"])
    assert ours["loss"] == pytest.approx(fused["loss"], abs=2**-22)
    assert retained == [False, False, True, True, False]
    for suffix in ("md", "html", "csv"):
        assert lanebench("report", tmp_path, "--output", tmp_path / f"a.{suffix}").returncode == 0
        assert "torchrec" in (tmp_path / f"a.{suffix}").read_text()


def test_a_plug_in_is_measured_and_a_broken_one_costs_only_its_cases(tmp_path):
    (info := tmp_path / "stores-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: stores\nVersion: 1\n")
    points = "sqlite = lanebench_sqlite:Sqlite\nabsent = nowhere:Store\n"
    points += "forgetful = broken:Forgetful\nfaulty = broken:Faulty\nslow = broken:Slow\n"
    (info / "entry_points.txt").write_text(f"[lanebench.stores]\n{points}")
    (tmp_path / "broken.py").write_text(BROKEN)
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT / 'examples/sqlite_store'}"}
    settings = {"store": "absent,forgetful,faulty,sqlite,slow", "layer": "ps"}
    settings["sqlite_page"] = "8KiB"
    lanebench("run", *flags(**SMALL | settings, out=tmp_path / "run"), env=env)
    # This process has no such plug-ins, and still opens the record.
    absent, forgetful, faulty, sqlite, slow = saved(tmp_path / "run")["results"]
    assert absent["status"] == "skipped" and "nowhere" in absent["message"]
    assert forgetful["status"] == "corrupt" and "the disk is on fire" in faulty["message"]
    assert sqlite["keys_per_s"] > 0
    assert sqlite["sqlite_page"] == sqlite["store_facts"]["page_bytes"] == 8192
    assert "store_bound" in codes(slow)
