"""A cluster's layout, and its ends over real lanes, without MPI."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lanebench.bench.cluster import wiring
from lanebench.bench.cluster.ends import runner_for
from lanebench.bench.cluster.layout import Offer, lay_out
from lanebench.bench.cluster.plan import make_plan
from lanebench.bench.workloads.base import Pass
from lanebench.errors import CorruptError, UsageError

PAIR = {"workers": "1", "servers": "1"}


def offer(host, *interfaces, cpus=(0,)):
    return Offer(host, 1, host, host, cpus, 1 << 34, [("lo", "127.0.0.1/8"), *interfaces])


def test_one_host_listens_on_loopback():
    offers = [offer("a", ("eth0", "10.0.0.1/24"))] * 2
    assert lay_out(make_plan(PAIR), offers).addresses == ["127.0.0.1"] * 2


def test_hosts_choose_a_subnet_that_joins_them():
    bridge = ("docker0", "172.17.0.1/16")
    offers = [
        offer(f"h{n}", bridge, ("ib0", f"10.1.0.{n}/24"), ("eth0", f"10.2.{n}.9/24"))
        for n in (1, 2)
    ]
    assert lay_out(make_plan(PAIR), offers).addresses == ["10.1.0.1", "10.1.0.2"]
    for wanted in ("eth0", "10.2.0.0/16"):
        plan = make_plan(PAIR | {"interface": wanted})
        assert lay_out(plan, offers).addresses == ["10.2.1.9", "10.2.2.9"]
    with pytest.raises(UsageError, match="--interface"):
        lay_out(make_plan(PAIR), [offer("a", bridge), offer("b", bridge)])


def test_ends_get_their_own_cpus_or_else_block():
    plan = make_plan(PAIR)
    roomy = lay_out(plan, [offer("a", cpus=(4, 5)), offer("a", cpus=(4,))])
    assert [roomy.cpus[end] for end in roomy.ends] == [5, 4]
    crowded = lay_out(plan, [offer("a"), offer("a")])
    waits = [wiring.wire(plan.cases[0], x, True, [{}, {}]).job.case.wait for x in (roomy, crowded)]
    assert waits == ["spin", "block"]


def run_pair(flags, name, spoil):
    plan = make_plan(PAIR | flags)
    layout = lay_out(plan, [offer("a"), offer("a")])
    wired = wiring.wire(plan.cases[0], layout, True, [{}, {}])
    worker, server = (runner_for(wired.job, end, layout.describe) for end in layout.ends)
    spoil(worker, server)
    with ThreadPoolExecutor(1) as pool, ExitStack() as far, ExitStack() as near:
        listeners = wiring.listen(wired, layout.servers[0], "", "secret", far)
        accepted = pool.submit(wiring.accept, wired, layout.servers[0], listeners, far)
        addresses = {1: {"shm": listeners["shm"].address}}
        worker.attach(wiring.connect(wired, layout.workers[0], addresses, "secret", near))
        server.attach(accepted.result())
        served = pool.submit(server.run, Pass(name, None, 2))
        try:
            return worker.run(Pass(name, None, 2))
        finally:
            near.close()
            served.exception()


@pytest.mark.parametrize("name", ["warmup", "headline"])
def test_one_wrong_value_inside_a_partition_is_caught(name):
    def spoil(worker, server):
        worker.tensor.view.cast("f")[500] += 1

    flags = {"model_size": ["4KiB"]}
    assert run_pair(flags, name, lambda *ends: None)["server_bytes"] == [2 * 4096]
    with pytest.raises(CorruptError):
        run_pair(flags, name, spoil)


def test_a_wrong_row_is_caught():
    def spoil(worker, server):
        server.service.store.rows[100] ^= 1

    flags = {"workload": ["lookup"], "rows": ["1"], "batch": ["3"]}
    assert run_pair(flags, "warmup", lambda *ends: None)["server_bytes"] == [2 * 3 * 512]
    with pytest.raises(CorruptError):
        run_pair(flags, "warmup", spoil)
