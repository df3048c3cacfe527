"""A plug-in's setting is declared once, and a plug-in that declares too much is told so."""

import csv
import json
import os

import pytest
from support import QUICK, ROOT, flags, lanebench

PLUG_IN = """
from lanebench.transports.plugin import Capabilities
from lanebench.settings import COUNT, Setting
from lanebench_zeromq import ZeroMq

LAMBDA = Setting("lambda", COUNT, "A name that Python has taken.", "7", limits=(1, 9))

class Tuned(ZeroMq):
    settings = (LAMBDA,)

    def check(self, options):
        assert LAMBDA.value_in(options.settings) in (2, 3, 7)

class Careless(ZeroMq):
    capabilities = Capabilities()
"""


@pytest.fixture
def run(tmp_path):
    pytest.importorskip("zmq")
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    points = "[lanebench.transports]\ntuned = mine:Tuned\ncareless = mine:Careless\n"
    (info / "entry_points.txt").write_text(points)
    (tmp_path / "mine.py").write_text(PLUG_IN)
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT / 'examples/zeromq'}"}
    usual = flags(**QUICK, size=8, out=tmp_path / "out")
    return lambda *arguments: lanebench("run", *usual, *arguments, env=environment)


def test_it_becomes_a_flag_a_check_a_label_and_a_column(run, tmp_path):
    assert "--lambda N" in run("--help").stdout
    assert "Use 1 to 9" in run("--lambda", 10).stderr
    done = run("--transport", "tuned,tcp", "--loop", "python", "--lambda", "2,3")
    assert done.returncode == 0 and "lambda 2" in done.stdout and "lambda 3" in done.stdout
    rows = csv.DictReader((tmp_path / "out/summary.csv").read_text().splitlines())
    assert [row["lambda"] for row in rows] == ["2", "3", ""]
    assert "lambda 3" in lanebench("report", tmp_path / "out").stdout  # without the plug-in


def test_a_native_loop_that_is_claimed_and_absent_is_an_error_of_that_lane_alone(run):
    shm, careless = json.loads(run("--transport", "shm,careless", "--json").stdout)["results"]
    assert (shm["status"], careless["status"]) == ("ok", "configuration")
    assert 'loops=("python",)' in careless["message"]
