"""Regions, and streams both ways, over real verbs in the lab."""

import json
import uuid

import pytest
from lab_support import output, python, shared_lab
from support import LANEBENCH

pytestmark = pytest.mark.timeout(900)

TOKEN = {"LANEBENCH_TOKEN": "only-the-lab-knows-this"}


@pytest.fixture(scope="module")
def run():
    near, far = shared_lab().guests
    serve = [*LANEBENCH, "serve", "--bind", far.address, "--port", 7300, "--data-port", 7301]

    def results(flags):
        usual = f"--peer {far.address}:7300 --transport rdma --repeat 1 --timeout 60s --json"
        usual += f" --out /tmp/{uuid.uuid4()}"
        command = [*LANEBENCH, "run", *usual.split(), *flags.split()]
        return json.loads(output(near, command, env=TOKEN, timeout_s=800))["results"]

    with far.start(serve, env=TOKEN) as server:
        server.wait_for("listening on", 240)
        yield results


@pytest.mark.full
def test_two_clients_get_put_and_add_between_nodes(run):
    results = run("--workload get,put,atomic -s 70000 --depth 3 --clients 2 --qps 2 -n 20")
    assert [(each["status"], each["trials"][0]["ops"]) for each in results] == [("ok", 40)] * 3


@pytest.mark.full
def test_lookups_read_the_table_between_nodes(run):
    (result,) = run("--access one-sided --layer ps --rows 1000 --batch 70 --depth 2 -n 6")
    assert result["keys_per_s"] == pytest.approx(70 * result["ops_per_s"])
    assert (result["verb"], result["stages_ns"]["serve"]) == (None, 0)


@pytest.mark.full
def test_streams_run_both_ways_between_nodes(run):
    results = run("--bidirectional -s 5000 -n 30 --slots 4 --verb write,read --loop native,python")
    assert [each["trials"][0]["ops"] for each in results] == [60] * 4
    assert all(each["to_client_bytes_per_s"] > 0 for each in results)


@pytest.mark.full
def test_a_kv_cache_is_put_or_sent_between_nodes(run):
    write = "import pathlib; pathlib.Path('/tmp/tokens.csv').write_text('tokens\\n300\\n0\\n7\\n')"
    output(shared_lab().guests[0], python(write))
    flags = "--bytes-per-token 1000 --fragment 4KiB --coalesce 64KiB --pool-size 1MiB -n 3"
    results = run(f"--trace /tmp/tokens.csv {flags} --access one-sided,rpc")
    assert [(each["status"], each["trials"][0]["ops"]) for each in results] == [("ok", 3)] * 2
