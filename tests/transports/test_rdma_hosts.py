"""Hosts shaped like real ones, as device tables over sysfs trees."""

import ipaddress
import itertools
import socket
from types import SimpleNamespace

import psutil
import pytest
from sysfs_trees import write

from lanebench.errors import ConfigurationError
from lanebench.transports.rdma import health, partitions, sysfs
from lanebench.transports.rdma.choice import Paths, Wishes
from lanebench.transports.rdma.devices import ETHERNET, IB, INFINIBAND, ROCE_V2, Device, Gid, Port
from lanebench.transports.rdma.protocol import Layout

MELLANOX, BROADCOM, INTEL = "0x15b3", "0x14e4", "0x8086"
HDR, EDR, QDR = "200 Gb/sec (4X HDR)", "100 Gb/sec (4X EDR)", "40 Gb/sec (4X QDR)"


class Host:
    def __init__(self, root):
        self.root, self.devices = root, []

    def _add(self, name, layer, rate, gid, files):
        for file, text in {"ports/1/link_layer": layer, "ports/1/rate": rate, **files}.items():
            write(sysfs.folder(name, self.root), file, text)
        port = Port(1, "active", layer, 4096, (gid,), link=sysfs.link(name, 1, self.root))
        self.devices.append(Device(name, "IB", (port,)))
        return self

    def infiniband(self, name, rate, guid=1, **files):
        gid = Gid(0, ipaddress.IPv6Address(0xFE80 << 112 | guid).exploded, IB)
        return self._add(name, INFINIBAND, rate, gid, {f"device/{k}": v for k, v in files.items()})

    def roce(self, name, address, megabits, rate=EDR, vendor=MELLANOX):
        write(self.root, f"class/net/en-{name}/speed", megabits)
        files = {"device/vendor": vendor, "ports/1/gid_attrs/ndevs/4": f"en-{name}"}
        return self._add(name, ETHERNET, rate, Gid(4, address, ROCE_V2), files)

    def paths(self, local_address=None, **wishes):
        return Paths(self.devices, Wishes(**wishes), sysfs.route(local_address, self.root))

    def warnings(self, choice, cpus=frozenset({0})):
        return dict(health.choice_warnings(choice, cpus, self.root))


def azure(root, address="10.0.0.4"):
    """The Ethernet card sorts first, and carries the route."""
    return Host(root).roce("mlx5_an0", f"::ffff:{address}", 40_000, QDR).infiniband("mlx5_ib0", HDR)


def meet(near, far):
    return near.choose(far.offers()).device.name, far.choose(near.offers()).device.name


def test_infiniband_wins_over_the_slower_ethernet_that_carries_the_route(tmp_path):
    near, far = azure(tmp_path / "near"), azure(tmp_path / "far", "10.0.0.5")
    assert meet(near.paths("10.0.0.4"), far.paths("10.0.0.5")) == ("mlx5_ib0", "mlx5_ib0")
    choice = near.paths("10.0.0.4").choose()
    assert "the fastest of 2" in choice.reason and near.warnings(choice) == {}


def test_the_ends_settle_on_a_fabric_that_both_have(tmp_path):
    near = azure(tmp_path / "near")
    far = Host(tmp_path / "far").roce("bnxt_re0", "::ffff:10.0.0.5", 25_000)
    ends = near.paths("10.0.0.4"), far.paths("10.0.0.5")
    assert meet(*ends) == ("mlx5_an0", "bnxt_re0")
    message = near.warnings(ends[0].choose(ends[1].offers()))["rdma-slower-port"]
    assert "mlx5_an0 port 1 (40 Gb/s) was used, and mlx5_ib0 port 1 (200 Gb/s)" in message


def test_naming_a_device_at_one_end_draws_the_other_to_its_fabric(tmp_path):
    near, far = azure(tmp_path / "near"), azure(tmp_path / "far", "10.0.0.5")
    named = near.paths("10.0.0.4", device="mlx5_an0")
    assert meet(named, far.paths("10.0.0.5")) == ("mlx5_an0", "mlx5_an0")
    assert near.warnings(named.choose()) == {}


def test_two_ends_never_disagree_on_the_fabric(tmp_path):
    ends = [
        Host(tmp_path / f"{rate}-{megabits}")
        .infiniband("ib", rate)
        .roce("eth", "::ffff:10.0.0.4", megabits)
        .paths(address)
        for rate in (QDR, EDR, "")
        for megabits in (25_000, 100_000, 400_000)
        for address in ("10.0.0.4", "192.168.0.1")
    ]
    assert {meet(*pair) for pair in itertools.product(ends, ends)} == {("ib", "ib"), ("eth", "eth")}


def test_of_two_roce_rails_the_route_decides_and_else_the_rate(tmp_path):
    host = Host(tmp_path).roce("mlx5_0", "::ffff:10.1.0.1", 25_000)
    host.roce("mlx5_1", "::ffff:10.2.0.1", 200_000).roce("mlx5_2", "fe80::1", 400_000)
    assert host.paths("192.168.0.1").choose().device.name == "mlx5_1"
    routed = host.paths("10.1.0.1").choose()
    assert routed.device.name == "mlx5_0" and "rdma-slower-port" in host.warnings(routed)


def test_an_ipoib_address_leads_to_its_port_and_its_partition(tmp_path, monkeypatch):
    host = Host(tmp_path).infiniband("mlx5_0", HDR, guid=0xA).infiniband("mlx5_1", EDR, guid=0xB)
    host.roce("mlx5_2", "::ffff:10.0.0.4", 400_000)
    hardware = "00:00:10:87:fe:80" + ":00" * 13 + ":0b"
    for name, text in {"type": 32, "address": hardware, "pkey": "0x8003"}.items():
        write(tmp_path, f"class/net/ib1.8003/{name}", text)
    held = [
        SimpleNamespace(family=psutil.AF_LINK, address=hardware),
        SimpleNamespace(family=socket.AF_INET, address="172.16.1.4"),
    ]
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"ib1.8003": held})
    choice = host.paths("::ffff:172.16.1.4").choose()
    assert (choice.device.name, choice.route.pkey) == ("mlx5_1", 0x8003)
    assert "carries the route" in choice.reason
    assert host.paths("10.0.0.4").choose().device.name == "mlx5_2"


@pytest.mark.parametrize(
    ("vendor", "megabits", "bits_per_s"),
    [
        (BROADCOM, 400_000, 400e9),
        (INTEL, 50_000, 50e9),
        (BROADCOM, -1, None),
        (MELLANOX, -1, 100e9),
    ],
)
def test_on_roce_the_interface_knows_the_rate(tmp_path, vendor, megabits, bits_per_s):
    (device,) = Host(tmp_path).roce("card", "::ffff:10.0.0.1", megabits, EDR, vendor).devices
    assert device.ports[0].link.rate_bits_per_s == bits_per_s


@pytest.mark.parametrize(
    ("counter", "code"),
    [
        ("to_retransmits", "rdma-retransmit"),
        ("oos_drop_count", "rdma-retransmit"),
        ("rnr_naks_rcvd", "rdma-rnr"),
        ("rx_roce_discards", "rdma-congestion"),
        ("tcpRetransSegs", "rdma-retransmit"),
        ("cnpHandled", "rdma-congestion"),
        ("RxECNMrkd", "rdma-congestion"),
    ],
)
def test_broadcoms_and_intels_counters(tmp_path, counter, code):
    def read(value):
        for name in (counter, "rx_pkts", "ip4InPkts"):
            write(sysfs.folder("card", tmp_path), f"ports/1/hw_counters/{name}", value)
        return health.counters("card", 1, tmp_path)

    risen = health.rises(read(1), read(8))
    assert risen == {counter: 7} and list(dict(health.counter_warnings("card", risen))) == [code]


def test_cpus_far_from_a_card_on_the_second_socket(tmp_path):
    host = Host(tmp_path).infiniband("mlx5_0", HDR, numa_node=1, local_cpus="ffffffff,00000000")
    choice = host.paths().choose()
    assert host.warnings(choice, {32, 63}) == {}
    assert "CPU 3 is not on mlx5_0's NUMA node, 1" in host.warnings(choice, {3})["rdma-far-cpus"]


@pytest.mark.parametrize(
    ("near", "far", "options", "indexes"),
    [
        ([0xFFFF], [0x7FFF], {}, (0, 0)),
        ([0x7FFF, 0x8001], [0x7FFF, 0, 0x8001], {}, (1, 2)),
        ([0xFFFF, 0x8001], [0x7FFF, 0x8001], {}, (1, 1)),
        ([0x8002, 0x8001], [0x8001, 0x8002], {}, (1, 0)),
        ([0xFFFF, 0x8003], [0xFFFF, 0x8003], {"preferred": 0x8003}, (1, 1)),
        ([0xFFFF, 0x8003], [0xFFFF, 0x8003], {"index": 1}, (1, 1)),
        ([0x7FFF, 0x8001], [0x7FFF, 0x8002], {}, (None, None)),
        ([], [], {}, (0, 0)),
    ],
)
def test_both_ends_find_the_same_partition(tmp_path, near, far, options, indexes):
    def offer(name, keys):
        for index, key in enumerate(keys):
            write(sysfs.folder(name, tmp_path), f"ports/1/pkeys/{index}", f"{key:#06x}")
        table = sysfs.pkeys(name, 1, tmp_path)
        return partitions.offer(table, options.get("index"), options.get("preferred"), name)

    ours, theirs = offer("near", near), offer("far", far)
    keys = partitions.agree([*ours], [*theirs]), partitions.agree([*theirs], [*ours])
    assert (ours.get(keys[0]), theirs.get(keys[1])) == indexes


def test_an_empty_partition_index_is_refused_with_those_that_exist():
    with pytest.raises(ConfigurationError, match=r"index 1\.\s+.*0 \(0x7fff\), 2 \(0x8001\)"):
        partitions.offer({0: 0x7FFF, 1: 0x8000, 2: 0x8001}, 1, None, "mlx5_0 port 1")


@pytest.mark.parametrize("verb", ["write", "send"])
def test_a_large_ring_keeps_within_mlx5s_send_queue(verb):
    """It has 32,768 blocks, and a request that can hold 236 bytes inline takes seven."""
    assert all(7 * sends <= 32768 for sends, _ in Layout(verb, 30_000, 8, 1).depths)
