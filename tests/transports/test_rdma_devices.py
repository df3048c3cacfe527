"""Ranking and refusal on tables, and the same code against Soft-RoCE."""

import ipaddress
import json
from dataclasses import replace

import pytest
from lab_support import output, python, shared_lab

from lanebench.errors import ConfigurationError, UnavailableError
from lanebench.transports.rdma import sysfs
from lanebench.transports.rdma.choice import Paths, Wishes
from lanebench.transports.rdma.devices import (
    ETHERNET,
    IB,
    INFINIBAND,
    ROCE_V1,
    ROCE_V2,
    Device,
    Gid,
    Port,
    mtu_enum,
)


def choose(devices, local_address=None, **wishes):
    return Paths(devices, Wishes(**wishes), sysfs.route(local_address)).choose()


def table(*entries):
    return tuple(
        Gid(index, str(ipaddress.IPv6Address(value)), kind)
        for index, (value, kind) in enumerate(entries)
    )


def roce(*addresses, name="mlx5_0", kinds=(ROCE_V1, ROCE_V2)):
    gids = table(*((address, kind) for address in addresses for kind in kinds))
    return Device(name, "IB", (Port(1, "active", ETHERNET, 1024, gids),))


def with_port(device, **changes):
    return replace(device, ports=(replace(device.ports[0], **changes),))


ROCE = roce("fe80::1", "fd00::1", "::ffff:10.0.0.1", "::ffff:10.1.0.1")
IB_GIDS = table(("fe80::2:c903:1:1", IB), ("fe80::", IB), ("fec0::5", IB))
FABRIC = Device("ibp1", "IB", (Port(1, "active", INFINIBAND, 4096, IB_GIDS, lid=7),))
EFA = replace(FABRIC, name="rdmap0", transport="unspecified", vendor_id=0x1D0F)


@pytest.mark.parametrize(
    ("device", "options", "index", "why"),
    [
        (ROCE, {}, 5, "RoCE v2, 10.0.0.1"),
        (ROCE, {"local_address": "127.0.0.1"}, 5, "best routable"),
        (ROCE, {"local_address": "10.1.0.1"}, 7, "route to the peer"),
        (ROCE, {"local_address": "::ffff:10.1.0.1"}, 7, "route to the peer"),
        (ROCE, {"local_address": "fd00::1"}, 3, "route to the peer"),
        (ROCE, {"gid_index": 0}, 0, "as asked"),
        (roce("fe80::1", "::", "fd00::1"), {}, 5, "best routable"),
        (roce("::ffff:169.254.0.1", "fd00::1"), {}, 3, "best routable"),
        (roce("fe80::1", "::ffff:10.0.0.1", kinds=[ROCE_V1]), {}, 1, "RoCE v1"),
        (roce("::", "fe80::1"), {}, 3, "link-local"),
        (FABRIC, {}, 0, "LID (7)"),
    ],
)
def test_gid_ranking(device, options, index, why):
    choice = choose([device], **options)
    assert choice.gid.index == index
    assert why in choice.reason


def test_only_plain_infiniband_goes_without_a_global_route():
    devices = (ROCE, FABRIC, with_port(FABRIC, grh_required=True))
    assert [choose([device]).is_global for device in devices] == [True, False, True]


def test_the_route_to_the_peer_picks_the_device():
    devices = [EFA, with_port(ROCE, state="down"), FABRIC, roce("::ffff:10.2.0.1", name="mlx5_1")]
    assert choose(devices).device is FABRIC
    assert choose(devices, local_address="10.2.0.1").device.name == "mlx5_1"
    assert choose(devices, local_address="10.2.0.1", device="ibp1").device is FABRIC


def test_a_second_port_serves_when_the_first_is_down():
    (port,) = FABRIC.ports
    device = replace(FABRIC, ports=(replace(port, state="down"), replace(port, number=2)))
    assert choose([device]).port.number == 2
    with pytest.raises(ConfigurationError, match="ibp1 port 1 is down"):
        choose([device], port=1)


def test_mtu():
    assert choose([FABRIC]).mtu_bytes == 4096
    assert choose([FABRIC], mtu_bytes=512).mtu_bytes == 512
    assert (mtu_enum(256), mtu_enum(4096)) == (1, 5)


@pytest.mark.parametrize(
    ("device", "message"),
    [
        (EFA, "rdmap0 is an AWS EFA, which has no RC"),
        (replace(ROCE, transport="iWARP"), "mlx5_0 is an iWARP"),
        (replace(ROCE, transport="usNIC"), "mlx5_0 has no RC"),
        (with_port(ROCE, state="down"), "mlx5_0 port 1 is down"),
        (with_port(FABRIC, state="init"), "subnet manager"),
        (roce("::"), "has no GID"),
        (Device("mlx5_2", "IB", (), fault="denied"), "mlx5_2 cannot be queried: denied"),
    ],
)
def test_refusal_by_name(device, message):
    with pytest.raises(UnavailableError, match=message):
        choose([device])
    with pytest.raises(ConfigurationError, match=message):
        choose([device, replace(ROCE, name="good")], device=device.name)


@pytest.mark.parametrize(
    ("device", "options", "message"),
    [
        (ROCE, {"device": "mlx9"}, "one of: mlx5_0"),
        (ROCE, {"port": 0}, "no port 0"),
        (ROCE, {"gid_index": 99}, r"GID index 99 .*GID 5 \(RoCE v2, 10.0.0.1\)"),
        (FABRIC, {"gid_index": 1}, "GID index 1 is empty"),
        (ROCE, {"mtu_bytes": 1500}, "not an RDMA MTU"),
        (ROCE, {"mtu_bytes": 4096}, "active MTU of 1024"),
    ],
)
def test_wrong_overrides(device, options, message):
    with pytest.raises(ConfigurationError, match=message):
        choose([device], **options)


def test_no_device():
    with pytest.raises(UnavailableError, match="no RDMA device"):
        choose([])


@pytest.mark.lab
def test_soft_roce():
    guest = shared_lab().guests[1]
    source = """
        import json, subprocess
        from lanebench.transports.rdma import devices, discovery, health, sysfs
        from lanebench.transports.rdma.choice import Paths, Wishes

        def seen(**options):
            try:
                choice = Paths(devices.describe(), Wishes(**options), sysfs.Route()).choose()
            except Exception as error:
                return str(error)
            return [choice.device.name, str(choice.gid), choice.mtu_bytes]

        def sh(line):
            subprocess.run(line, shell=True, check=True)

        facts = {"default": seen(), "gid": seen(gid_index=9), "lab": health.in_lab()}
        facts["rc"] = discovery.enums().IBV_QPT_RC
        facts["counters"] = list(health.counters("rxe0", 1))
        sh("ip link add spare type dummy && rdma link add soft type rxe netdev spare")
        try:
            facts["down"] = seen(device="soft")
            facts["link"] = vars(sysfs.link("soft", 1))
        finally:
            sh("rdma link delete soft; ip link delete spare")
        print(json.dumps(facts))
    """
    facts = json.loads(output(guest, python(source)))
    assert facts["default"] == ["rxe0", f"GID 1 (RoCE v2, {guest.address})", 4096]
    assert "GID index 9 is empty" in facts["gid"]
    assert "soft port 1 is down" in facts["down"]
    assert (facts["lab"], facts["rc"]) == (True, 2)
    assert (facts["link"]["emulated"], facts["link"]["rate_bits_per_s"]) == (True, None)
    assert {"rcvd_rnr_err", "completer_retry_err"} <= set(facts["counters"])
