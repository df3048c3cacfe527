"""The engines between two guests, over Soft-RoCE and over software iWARP.

UCX cannot connect over the lab's Soft-RoCE, nor can its own benchmark, so it runs only by TCP here.
"""

import json
import re
import sys
import uuid
from pathlib import Path

import pytest
from engine_support import IN_C, require_engines
from lab_support import require_lab, shared_lab
from support import LANEBENCH, ROOT

from lanebench.tools.lab import boot

pytestmark = [pytest.mark.lab, pytest.mark.full, pytest.mark.timeout(1500)]

#: By default libfabric asks for a longer completion queue than Soft-RoCE has.
USUAL = {"LANEBENCH_TOKEN": "only-the-lab-knows-this", "FI_UNIVERSE_SIZE": "2"}
UNLIMITED = ["prlimit", "--memlock=unlimited"]
CORE = "every_size or before_a_close or scattered or gathered or landed"


def between(lab, flags, **environment):
    """The results of a run from one guest to the other."""
    (near, far), env = lab.guests, USUAL | environment
    usual = f"--peer {far.address}:7400 -s 100000 -n 10 --repeat 1 --wait block --timeout 90s"
    program, words = [*UNLIMITED, *LANEBENCH], f"{usual} --json --out /tmp/{uuid.uuid4()} {flags}"
    command = [*program, "run", *words.split()]
    with far.start([*program, "serve", "--bind", far.address, "--port", 7400], env=env) as server:
        server.wait_for("listening on", 300)
        done = near.run(command, env=env, timeout_s=1000)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["results"]


def outcome(result):
    codes = {each["code"] for each in result["warnings"]} & {"tcp_fallback", "path_contradicted"}
    return result["message"], result["path"], codes


def conforms(guest, selection):
    """How many tests passed."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
    command += [Path(__file__).with_name("engines_in_guest.py"), "-k", selection]
    env = {"RDMA_ADDRESS": guest.address, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = guest.run([*UNLIMITED, *command], cwd=ROOT, env=USUAL | env, timeout_s=1000)
    assert done.returncode == 0, done.stdout + done.stderr
    return int(re.search(r"(\d+) passed", done.stdout)[1])


@pytest.fixture(autouse=True)
def compiled():
    """On the host, since a guest is slow at it."""
    require_engines(*IN_C)


def test_libfabric_uses_soft_roce_and_its_counters_agree():
    results = between(shared_lab(), "--transport libfabric --workload pingpong,put")
    assert list(map(outcome, results)) == [(None, "verbs", set())] * 2
    for counters in (each["lane"]["client"]["counters"] for each in results):
        assert counters["rdma_bytes"] >= counters["payload_bytes"] > 0


def test_a_fall_back_to_tcp_beside_the_device_is_reported():
    (result,) = between(shared_lab(), "--transport ucx", UCX_TLS="tcp")
    assert outcome(result) == (None, "tcp", {"tcp_fallback"})


def test_the_core_of_the_conformance_suite_over_soft_roce():
    assert conforms(shared_lab().guests[0], f"Libfabric and ({CORE} or swap_happens)") == 6


def test_libfabric_uses_iwarp():
    require_lab()
    with boot(driver="siw") as lab:
        assert conforms(lab.guests[0], f"Libfabric and ({CORE})") == 5
        results = between(lab, "--transport libfabric --workload pingpong,put --expect-path verbs")
    assert list(map(outcome, results)) == [(None, "verbs", set())] * 2
