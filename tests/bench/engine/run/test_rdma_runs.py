"""`lanebench run` and `lanebench serve` over real verbs, in the lab.

One server takes every test's client, so each test also shows that it survived the one before.
"""

import contextlib
import json
import signal
import time
import uuid

import pytest
from lab_support import forked_lanebench, output, shared_lab
from support import LANEBENCH, TOKEN, disturbed

pytestmark = [pytest.mark.lab, pytest.mark.timeout(900)]

ENVIRONMENT = {"LANEBENCH_TOKEN": TOKEN}
ENDLESS = ("-s", "4KiB", "-D", "600s")
PACKETS = "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"


@contextlib.contextmanager
def serving(port, **options):
    far = shared_lab().guests[1]
    command = [*LANEBENCH, "serve", "--bind", far.address, "--port", port, "--data-port", port + 1]
    with far.start(command, env=ENVIRONMENT, **options) as job:
        job.wait_for("listening on", 240)
        job.peer = f"{far.address}:{port}"
        yield job


@pytest.fixture(scope="module")
def one_server():
    with serving(7100) as job:
        yield job


@pytest.fixture
def server(one_server):
    yield one_server
    await_free(one_server)


def await_free(server):
    deadline = time.monotonic() + 120
    while server.stderr.count(" connected\n") != server.stderr.count(" left\n"):
        assert time.monotonic() < deadline, server.stderr
        time.sleep(0.1)
    assert server.returncode is None and "Traceback" not in server.stderr, server.stderr


def start(server, *flags, timeout="60s", wait="block", fresh=False, user=None):
    """`fresh` gives the run a process of its own. Spinning is slow when guests share few CPUs."""
    peer = ["--peer", server.peer] if server else []
    usual = ["--transport", "rdma", "--repeat", 1, "--timeout", timeout, "--wait", wait, "--json"]
    program = LANEBENCH if fresh or user else forked_lanebench()
    command = [*program, "run", *peer, *usual, "--out", f"/tmp/{uuid.uuid4()}", *flags]
    return shared_lab().guests[0].start(command, env=ENVIRONMENT, user=user)


def results(job, status=0):
    with job:
        done = job.wait(850)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    assert TOKEN not in done.stdout
    return json.loads(done.stdout)["results"]


def failure(job):
    (result,) = results(job, status=1)
    assert result["ops_per_s"] is None
    return result["status"], result["message"]


def await_traffic():
    """Returns once far more packets have left than setting up sends."""
    script = f"n=$(cat {PACKETS}); while [ $(cat {PACKETS}) -lt $((n + 300)) ]; do sleep 0.3; done"
    output(shared_lab().guests[0], script, timeout_s=240)


@contextlib.contextmanager
def changed(guest, change, undo):
    output(guest, change)
    try:
        yield
    finally:
        output(guest, undo)


def signal_worker(guest, role, name):
    """The guest is the test's own, and holds one such worker."""
    script = f"grep -laP 'engine[.]worker\\0[0-9]+\\0{role}\\0' /proc/[0-9]*/cmdline || true"
    (path,) = output(guest, script).split()
    output(guest, f"kill -{name} {path.split('/')[2]}")


def test_messages_and_region_operations_are_measured_between_two_nodes(server):
    workloads = ["pingpong", "stream", "get", "put", "atomic", "cas"]
    flags = ("--workload", ",".join(workloads), "-s", "5000", "-n", 20)
    found = results(start(server, *flags, fresh=True))
    assert [each["workload"] for each in found] == workloads
    for each in found:
        assert (each["status"], each["trials"][0]["ops"]) == ("ok", 20)
        assert (each["placement"], each["emulated"]) == ("remote", True)
        assert each["bytes_per_s"] == pytest.approx(each["size_bytes"] * each["ops_per_s"])
        assert [end["gid"] for end in each["lane"].values()] == ["10.77.0.1", "10.77.0.2"]
    pingpong = found[0]
    assert pingpong["latency_ns"]["p50"] > 0
    assert pingpong["stages_ns"]["sync"] is not None or disturbed(pingpong)
    assert pingpong["lane"]["client"]["data_path"] == "native"


@pytest.mark.full
def test_a_gid_that_does_not_reach_the_peer(server):
    near, far = shared_lab().guests
    # The same index is then IPv6 at one end and IPv4 at the other.
    six, four = "fd00::1/64 dev eth0", "10.78.0.2/24 dev eth0"
    with (
        changed(near, f"ip address add {six} nodad", f"ip address del {six}"),
        changed(far, f"ip address add {four}", f"ip address del {four}"),
    ):
        status, message = failure(start(server, "-s", 8, "-x", 2, timeout="10s"))
    assert status == "reachability", message
    assert "fd00::1" in message and "10.78.0.2" in message and "--gid-index" in message


@pytest.mark.full
def test_the_two_ends_name_their_devices_and_gids_differently(server):
    far = shared_lab().guests[1]
    rename, four = "rdma dev set {} name {}", "10.77.0.3/24 dev eth0"
    flags = ("-d", "rxe0", "-x", 1, "--peer-device", "rxe_far", "--peer-gid-index", 2)
    with (
        changed(far, rename.format("rxe0", "rxe_far"), rename.format("rxe_far", "rxe0")),
        changed(far, f"ip address add {four}", f"ip address del {four}"),
    ):
        own = ("--peer-ib-port", 1, "--pkey-index", 0, "--inline", 64, "--no-relaxed-ordering")
        (result,) = results(start(server, "-s", 8, "-n", 20, *flags, *own))
    keys = ("device", "gid", "pkey", "inline_bytes", "relaxed_ordering")
    assert [[end[key] for key in keys] for end in result["lane"].values()] == [
        ["rxe0", "10.77.0.1", "0xffff", 64, False],
        ["rxe_far", "10.77.0.3", "0xffff", 64, False],
    ]


@pytest.mark.full
def test_the_link_goes_down_mid_run(server):
    near = shared_lab().guests[0]
    job = start(server, *ENDLESS, timeout="8s")
    await_traffic()
    # Packets are dropped first: one that a downed link held past its queue pair's end would
    # panic the guest's Soft-RoCE.
    down = "tc qdisc add dev eth0 root netem loss 100% && ip link set eth0 down"
    with changed(near, down, "tc qdisc del dev eth0 root && ip link set eth0 up"):
        status, message = failure(job)
    # It is a send that fails, unless the client happens to be waiting for a reply.
    assert {"peer_lost": "the link", "timeout": "cut off"}[status] in message


@pytest.mark.full
def test_the_client_is_killed_mid_run(server):
    with start(server, *ENDLESS, fresh=True) as job:
        await_traffic()
        job.kill(signal.SIGKILL)
        await_free(server)
    assert output(shared_lab().guests[1], "rdma resource show mr").strip() == ""


@pytest.mark.full
def test_a_server_with_low_memlock_says_so_and_is_then_killed_mid_run():
    with serving(7200, user="nobody") as server:
        job = start(server, "-s", "8MiB,4KiB", *ENDLESS[2:])
        await_traffic()
        server.kill(signal.SIGKILL)
        locked, killed = results(job, status=1)
    assert locked["status"] == "oom", locked["message"]
    assert all(word in locked["message"] for word in ("memlock", "lab1", "8 MiB", "limits.conf"))
    assert killed["status"] == "peer_lost", killed["message"]


@pytest.mark.full
def test_different_mtus_use_the_lower_and_say_so(server):
    far = shared_lab().guests[1]
    with changed(far, "ip link set eth0 mtu 1500", "ip link set eth0 mtu 9000"):
        (result,) = results(start(server, "-s", "64KiB", "-n", 20, "--workload", "stream"))
    assert [end["mtu_bytes"] for end in result["lane"].values()] == [1024, 1024]
    assert "rdma-mtu" in [warning["code"] for warning in result["warnings"]]


@pytest.mark.full
def test_lookups_give_the_same_stages_as_on_one_host_or_read_the_table(server):
    flags = "--access rpc,one-sided --verb read --layer ps --rows 1000 --batch 70 --depth 1,2 -n 6"
    found = results(start(server, *flags.split()))
    cases = {(each["access"], each["depth"]): each for each in found}
    assert all(each["keys_per_s"] == pytest.approx(70 * each["ops_per_s"]) for each in found)
    result, one_sided = cases["rpc", 1], cases["one-sided", 2]
    assert (one_sided["verb"], one_sided["stages_ns"]["serve"]) == (None, 0)
    assert (result["placement"], result["emulated"], result["verb"]) == ("remote", True, "read")
    stages = result["stages_ns"]
    measured = {name for name, time_ns in stages.items() if time_ns is not None}
    if not disturbed(result):
        assert measured == {"queue", "slot", "sync", "copy", "serve"} and stages["serve"] > 0
    assert stages["wire"] is None, "a software device has no link rate"
    lane = result["lane"]["client"]
    assert "on the route to the peer" in lane["reason"] and "rcvd_rnr_err" in lane["counter_rises"]


@pytest.mark.full
def test_without_a_peer_it_measures_loopback():
    (result,) = results(start(None, "-s", 64, "-n", 20, "--loop", "python"))
    lane = result["lane"]["server"]
    assert (lane["loopback"], lane["data_path"], result["emulated"]) == (True, "pyverbs", True)


@pytest.mark.full
@pytest.mark.parametrize("role", ["client", "server"])
@pytest.mark.parametrize(("name", "expected"), [("KILL", "peer_lost"), ("STOP", "timeout")])
def test_a_worker_is_killed_or_stopped(server, role, name, expected):
    job = start(server, *ENDLESS, timeout="8s")
    await_traffic()
    signal_worker(shared_lab().guests[role == "server"], role, name)
    status, message = failure(job)
    assert status == expected, message


@pytest.mark.full
def test_a_path_that_drops_full_packets_is_told_from_a_wrong_gid(server):
    near = shared_lab().guests[0]
    narrow = "tc qdisc add dev eth0 root tbf rate 1gbit burst 2000 latency 1s"
    with changed(near, narrow, "tc qdisc del dev eth0 root"):
        wide, fitting = results(start(server, "-s", "8KiB", "-n", 5, "--mtu", "4096,1024"), 1)
    assert (wide["status"], fitting["status"]) == ("configuration", "ok"), wide["message"]
    assert "--mtu" in wide["message"]


@pytest.mark.full
def test_lost_packets_are_sent_again_and_warned_of(server):
    near = shared_lab().guests[0]
    with changed(near, "tc qdisc add dev eth0 root netem loss 3%", "tc qdisc del dev eth0 root"):
        (result,) = results(start(server, "-s", "64KiB", "-n", 40))
    assert "rdma-retransmit" in [warning["code"] for warning in result["warnings"]]


@pytest.mark.full
def test_an_empty_gid_and_a_client_with_low_memlock_are_refused_at_once(server):
    for flags, user, cause in ((["-x", 9], None, "GID index 9"), ([], "nobody", "memlock")):
        with start(server, "-s", "8MiB", *flags, user=user) as job:
            done = job.wait(240)
        assert done.returncode == 2 and cause in done.stderr, done.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "wait", "cases"),
    [
        ("-s 0,8MiB -n 6 --verb write,send,read --loop native,python", "spin", 12),
        (
            "-s 8 -n 3000 --workload stream --verb write,send,read --qps 1,3 --slots 64",
            "adaptive",
            6,
        ),
        ("-s 300 -n 300 --depth 8 --payload inplace --verb send,read", "block,adaptive", 4),
    ],
)
def test_the_timed_loops_carry_verified_payloads(server, flags, wait, cases):
    found = results(start(server, *flags.split(), wait=wait))
    assert [each["status"] for each in found] == ["ok"] * cases


@pytest.mark.full
def test_two_clients_send_get_put_add_and_swap(server):
    flags = "--workload pingpong,get,put,atomic,cas -s 70000 --depth 3 --clients 2 --qps 2 -n 20"
    found = results(start(server, *flags.split(), "--tclass", 32, "--sl", 1))
    assert [(each["status"], each["trials"][0]["ops"]) for each in found] == [("ok", 40)] * 5


@pytest.mark.full
def test_streams_gets_and_puts_run_both_ways(server):
    flags = "--bidirectional -s 5000 -n 30 --slots 4 --verb write,read --loop native,python"
    found = results(start(server, "--workload", "stream,get,put", *flags.split()))
    assert [each["trials"][0]["ops"] for each in found] == [60] * 8
    assert all(each["to_client_bytes_per_s"] > 0 for each in found)


@pytest.mark.full
def test_a_kv_cache_is_put_or_sent(server):
    (trace := shared_lab().shared / "tokens.csv").write_text("tokens\n300\n0\n7\n")
    flags = "--bytes-per-token 1000 --fragment 4KiB --coalesce 64KiB --pool-size 1MiB -n 3"
    found = results(start(server, "--trace", trace, *flags.split(), "--access", "one-sided,rpc"))
    assert [(each["status"], each["trials"][0]["ops"]) for each in found] == [("ok", 3)] * 2
