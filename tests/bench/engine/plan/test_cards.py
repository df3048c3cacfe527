"""What an RDMA card changes in a plan."""

import msgspec
import pytest
from sysfs_trees import two_sockets, write

from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.plan.cast import Seat
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.product import make_plan
from lanebench.bench.engine.plan.site import Site
from lanebench.bench.host import cards
from lanebench.bench.host.topology import Topology
from lanebench.transports.library import registry
from lanebench.transports.rdma import devices, health, sysfs
from lanebench.transports.rdma.choice import Wishes
from lanebench.units import KIB, MIB


def plan_of(root, **flags):
    return make_plan(Site(Given({"size": 64, **flags}), root))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """mlx5_0, on node 2, is on the route to loopback. mlx5_1, on node 1, is faster."""

    def card(name, address, rate_bits_per_s):
        gids, link = (
            (devices.Gid(0, address, devices.ROCE_V2),),
            sysfs.PortFacts(False, rate_bits_per_s),
        )
        port = devices.Port(1, "active", devices.ETHERNET, 1024, gids, link=link)
        return devices.Device(name, "IB", (port,))

    found = card("mlx5_0", "::ffff:127.0.0.1", 25), card("mlx5_1", "::ffff:10.0.0.1", 100)
    monkeypatch.setattr(devices, "describe", lambda: found)
    monkeypatch.setattr(type(registry.load("rdma")), "check", lambda self, options: None)
    write(two_sockets(tmp_path), "class/infiniband/mlx5_1/device/numa_node", 1)
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "node"),
    [
        ({"transport": "tcp,rdma"}, 1),
        ({"transport": "tcp,rdma", "device": "mlx5_0"}, 2),
        ({"peer": "127.0.0.1:1"}, 2),
        ({"transport": "rdma", "cpus": "1,2"}, 0),
        ({"transport": "tcp"}, 0),
    ],
)
def test_every_lane_of_a_run_gets_cpus_beside_its_card(root, flags, node):
    plan = plan_of(root, **flags)
    (cpus,) = {case.client_cpus + case.server_cpus for case in plan.cases}
    assert {plan.site.topology.cpu(cpu).node for cpu in cpus} == {node}


def test_a_card_whose_cpus_are_not_allowed_changes_nothing(root):
    topology = Topology.read(root, allowed=range(4))
    assert topology.default_pair(2) == topology.default_pair()


def test_the_server_has_flags_of_its_own(root):
    flags = {"device": "mlx5_0", "peer_device": "mlx5_1", "gid_index": 3, "peer_ib_port": 2}
    plan = plan_of(root, peer="127.0.0.1:1", **flags)
    tcp, rdma = plan.cases
    near, far = (needs.options_for(rdma, "rdma", server=end).settings for end in (False, True))
    assert (near["device"], near["ib_port"], near["gid_index"]) == ("mlx5_0", None, 3)
    assert (far["device"], far["ib_port"], far["gid_index"]) == ("mlx5_1", 2, 3)
    # Either lane may be the one that starts the peer's worker.
    (seat,) = {plan.site.cast(case).servers[0] for case in (tcp, rdma)}
    received = msgspec.json.decode(msgspec.json.encode(seat), type=Seat)
    assert received.card == Wishes("mlx5_1", 2, 3)
    assert cards.node_of_card(plan.site.topology, received.card, "127.0.0.1") == 1


@pytest.mark.parametrize(
    ("memlock_bytes", "size_bytes", "slots"),
    [(None, 64 * KIB, 47), (None, MIB, 16), (None, 16 * MIB, 4), (8 * MIB, MIB, 2)],
)
def test_a_stream_has_enough_in_flight(root, monkeypatch, memlock_bytes, size_bytes, slots):
    monkeypatch.setattr(health, "memlock_limit_bytes", lambda: memlock_bytes)
    (case,) = plan_of(root, transport="rdma", workload="stream", size=size_bytes).cases
    assert case.slots == slots


def test_only_an_unpaced_stream_to_a_peer_sleeps_in_its_gaps(root):
    def waits(**flags):
        return {case.wait for case in plan_of(root, transport="tcp,rdma", **flags).cases}

    far = {"peer": "127.0.0.1:1"}
    assert waits(workload="stream", **far) == {"adaptive"}
    assert waits(workload="stream", rate=100, **far) == waits(**far) == {"spin"}
    assert waits(workload="stream") == waits(workload="stream", wait="spin", **far) == {"spin"}


def test_a_switch_that_is_turned_off_stays_off_in_the_command():
    given = Given({"relaxed_ordering": False})
    assert given.command_line("run") == "lanebench run --no-relaxed-ordering"
