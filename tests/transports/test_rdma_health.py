"""Link facts and counters from sysfs trees, and memlock against a real kernel."""

import pytest
from lab_support import output, python, shared_lab

from lanebench.transports.rdma import health, sysfs


def card(root, files):
    for name, text in files.items():
        path = root / "class/infiniband/mlx5_0" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("layer", "rate", "bits_per_s"),
    [
        ("InfiniBand", "200 Gb/sec (4X HDR)", 200e9),
        ("InfiniBand", "40 Gb/sec (4X QDR)", 32e9),
        ("InfiniBand", "40 Gb/sec (4X FDR10)", 40e9),
        ("InfiniBand", "10 Gb/sec (4X)", 8e9),
        ("Ethernet", "40 Gb/sec (4X QDR)", 40e9),
        ("Ethernet", "", None),
    ],
)
def test_rate_is_what_the_link_carries(tmp_path, layer, rate, bits_per_s):
    card(tmp_path, {"ports/1/rate": rate, "ports/1/link_layer": layer, "device/numa_node": -1})
    assert sysfs.link("mlx5_0", 1, tmp_path) == sysfs.PortFacts(False, bits_per_s)


@pytest.mark.parametrize(
    ("width", "speed", "warning"),
    [(16, 8, None), (8, 8, "63 Gb/s of its 100"), (8, 16, None), (8, "Unknown", "8 of its 16")],
)
def test_a_narrow_slot(tmp_path, width, speed, warning):
    files = {"ports/1/rate": "100 Gb/sec (4X EDR)", "device/numa_node": 1}
    files |= {"device/current_link_width": width, "device/max_link_width": 16}
    card(tmp_path, files | {"device/current_link_speed": f"{speed}.0 GT/s PCIe"})
    facts = sysfs.link("mlx5_0", 1, tmp_path)
    assert (facts.pcie_width, facts.numa_node) == (width, 1)
    warnings = health.link_warnings("mlx5_0", facts)
    assert [warning in message for _, message in warnings] == ([True] if warning else [])


def test_only_rises_that_matter_warn(tmp_path):
    def read(**values):
        card(tmp_path, {f"ports/1/hw_counters/{name}": value for name, value in values.items()})
        return health.counters("mlx5_0", 1, tmp_path)

    card(tmp_path, {"ports/1/counters/port_rcv_errors": "N/A (no PMA)"})
    before = read(
        packet_seq_err=5, out_of_buffer=9, np_cnp_sent=0, port_xmit_wait=0, symbol_error=4
    )
    after = read(packet_seq_err=8, np_cnp_sent=2, port_xmit_wait=70, symbol_error=0, lifespan=10)
    risen = health.rises(before, after)
    assert risen == {
        "packet_seq_err": 3,
        "out_of_buffer": 0,
        "np_cnp_sent": 2,
        "port_xmit_wait": 70,
    }
    warnings = dict(health.counter_warnings("mlx5_0", risen))
    assert list(warnings) == ["rdma-retransmit", "rdma-congestion"]
    assert "packet_seq_err +3" in warnings["rdma-retransmit"]


@pytest.mark.parametrize(("user", "fits"), [("nobody", False), (None, True)])
@pytest.mark.lab
def test_memlock_agrees_with_the_kernel(user, fits):
    source = """
        from lanebench.transports.rdma import discovery, health

        domain = discovery.load("pd").PD(discovery.load().Context(name="rxe0"))
        regions = []
        for _ in range(2):
            try:
                health.check_memlock(5 << 20)
            except MemoryError as error:
                print(error)
            try:
                regions.append(discovery.load("mr").MR(domain, 5 << 20, 1))
            except discovery.load("pyverbs_error").PyverbsError:
                pass
        print(len(regions))
    """
    printed = output(shared_lab().guests[0], python(source), user=user)
    if fits:
        assert printed == "2\n"
    else:
        assert printed.startswith("rdma needs to lock 10 MiB")
        assert "on lab0, and memlock there allows 8 MiB" in printed
        assert printed.endswith("memlock=-1).\n1\n")
