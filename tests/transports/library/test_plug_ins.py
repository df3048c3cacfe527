import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, lanebench

QUICK = ["-s", "64", "--repeat", "1", "-D", "10ms", "--wait", "block", "--loop", "python", "--json"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The options for a command that sees the examples, and a plug-in that is broken."""
    pytest.importorskip("zmq")
    folder = tmp_path_factory.mktemp("plug-ins")
    site, names = folder / "site", ("zeromq", "pread")
    sources = [shutil.copytree(ROOT / "examples" / name, folder / name) for name in names]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index"]
    subprocess.run([*pip, "--no-build-isolation", "--target", site, *sources], check=True)
    (info := site / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lanebench.transports]\nbroken = broken:Lane\n")
    (site / "broken.py").write_text("raise RuntimeError('no licence')")
    return {"env": os.environ | {"PYTHONPATH": str(site)}, "cwd": folder}


def test_the_example_is_measured_and_a_broken_plug_in_costs_only_its_lane(installed):
    done = lanebench("run", "--transport", "zeromq,broken", *QUICK, **installed)
    zeromq, broken = json.loads(done.stdout)["results"]
    assert zeromq["status"] == "ok" and zeromq["latency_ns"]["p50"] > 0
    assert broken["status"] == "skipped" and "no licence" in broken["message"]
    assert done.returncode == 1


def test_doctor_shows_both(installed):
    shown = lanebench("doctor", **installed).stdout
    assert "ok  zeromq" in shown and "!!  broken" in shown


def test_the_example_s_setting_reaches_its_socket(installed):
    source = """
import lanebench
from library_support import pair
from lanebench.transports.interface.instruments import report_of
with pair("zeromq://setting-%d?zeromq_buffer=64KiB", wait="block") as (_, server):
    print(report_of(server).facts["send_buffer_bytes"])
lanebench.listen("zeromq://other?zeromq_buffer=1")
""".replace("%d", str(os.getpid()))
    options = installed | {"cwd": ROOT / "tests", "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", source], **options)
    assert done.stdout == "65536\n" and "zeromq_buffer: 1 is out of range" in done.stderr


def test_a_c_lane_from_outside_is_measured_in_the_native_loop(installed):
    flags = "--transport pread --workload get,put -s 5000 --repeat 1 -D 10ms --wait block --json"
    results = json.loads(lanebench("run", *flags.split(), **installed).stdout)["results"]
    assert [(each["status"], each["loop"]) for each in results] == [("ok", "native")] * 2


@pytest.mark.parametrize("name", ["zeromq", "pread"])
def test_the_examples_conform(installed, name):
    command = [sys.executable, "-m", "pytest", "-q", "--import-mode=importlib", name]
    done = subprocess.run(command, capture_output=True, text=True, **installed)
    assert done.returncode == 0, done.stdout
