"""A cluster's layout, without MPI."""

import pytest

from lanebench.bench.engine.plan.cluster import ClusterSite, known_settings
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.layout import Headcount, Offer, lay_out
from lanebench.bench.engine.plan.product import make_plan
from lanebench.errors import UsageError

PAIR = Headcount(1, 1, False, None)


def offer(host, *interfaces, cpus=(0,)):
    return Offer(host, 1, host, host, cpus, 1 << 34, [("lo", "127.0.0.1/8"), *interfaces])


def test_one_host_listens_on_loopback():
    offers = [offer("a", ("eth0", "10.0.0.1/24"))] * 2
    assert lay_out(PAIR, offers).addresses == ["127.0.0.1"] * 2


def test_hosts_choose_a_subnet_that_joins_them():
    bridge = ("docker0", "172.17.0.1/16")
    offers = [
        offer(f"h{n}", bridge, ("ib0", f"10.1.0.{n}/24"), ("eth0", f"10.2.{n}.9/24"))
        for n in (1, 2)
    ]
    assert lay_out(PAIR, offers).addresses == ["10.1.0.1", "10.1.0.2"]
    for wanted in ("eth0", "10.2.0.0/16"):
        assert lay_out(Headcount(1, 1, False, wanted), offers).addresses == ["10.2.1.9", "10.2.2.9"]
    with pytest.raises(UsageError, match="--interface"):
        lay_out(PAIR, [offer("a", bridge), offer("b", bridge)])


def test_ends_get_their_own_cpus_or_else_block():
    roomy = lay_out(PAIR, [offer("a", cpus=(1, 0)), offer("a", cpus=(1,))])
    assert [roomy.cpus[end] for end in roomy.ends] == [0, 1]
    crowded = lay_out(PAIR, [offer("a"), offer("a")])
    given = Given({"workers": 1, "servers": 1}, known_settings())
    assert [ClusterSite(given, each).shares_cpus(None) for each in (roomy, crowded)] == [
        False,
        True,
    ]
    assert make_plan(ClusterSite(given, crowded)).cases[0].wait == "block"


@pytest.mark.parametrize(
    ("cpus", "machine_cpus", "one_core", "said"),
    [
        ((0,), 1, True, "has too few CPUs"),
        ((0,), 8, True, "--bind-to none"),
        ((0, 4), 8, True, "--bind-to none"),
        ((0, 1), 2, True, None),
        ((0, 1), 8, False, None),
    ],
)
def test_a_binding_is_told_from_a_small_host(cpus, machine_cpus, one_core, said):
    rank = Offer("a", 1, "a", "a", cpus, 1 << 34, [], "", machine_cpus, one_core)
    given = Given({"workers": 1, "colocate": True}, known_settings())
    warnings = ClusterSite(given, lay_out(Headcount(1, 1, True, None), [rank])).warnings([])
    assert [said in text for _, text in warnings] == [True] * bool(said)


@pytest.mark.parametrize(
    ("collective", "cpus"), [("gloo", [(0,), (1,)]), ("nccl", [(0, 1, 2)] * 2)]
)
def test_only_nccls_workers_get_all_their_ranks_cpus(collective, cpus):
    layout = lay_out(Headcount(2, 0, False, None), [offer("a", cpus=(0, 1, 2))] * 2)
    given = {"workload": "allreduce", "collective": collective, "workers": 2, "model_size": 64}
    site = ClusterSite(Given(given, known_settings()), layout)
    (case,) = make_plan(site).cases
    assert [seat.cpus for seat in site.cast(case).seats] == cpus
