from dataclasses import astuple

import made_records as made
import pytest

from lanebench.bench.workloads.embeddings import estimate
from lanebench.bench.workloads.shared import traffic
from lanebench.errors import UsageError
from lanebench.units import parse_bandwidth


@pytest.mark.parametrize(
    "text", ["100Gb/s", "100 Gbps", "100gbps", "100gbit", "12.5GB/s", "12500MBps", "12.5e9"]
)
def test_bandwidth(text):
    assert parse_bandwidth(text) == 12.5e9


@pytest.mark.parametrize("text", ["100", "100G", "100gb/s", "100GBPS", "0Gb/s", "-1GB/s", "fast"])
def test_doubtful_bandwidth(text):
    with pytest.raises(UsageError):
        parse_bandwidth(text)


@pytest.mark.parametrize(
    ("workers", "servers", "times_s"),
    [
        (1, 0, (None, 0, 0)),
        (1, 1, (1, 0, 0)),
        (2, 1, (2, 1, 1)),
        (2, 2, (1, 1, 1)),
        (4, 0, (None, 1.5, 1.5)),
        (4, 2, (2, 1.5, 1.2)),
        (4, 9, (1, 1.5, 1)),
        (4000, 4000, (1, 1.9995, 1)),
    ],
)
def test_cluster_times(workers, servers, times_s):
    assert astuple(traffic.cluster(workers, servers, 10**9, 1e9))[:3] == pytest.approx(times_s)


@pytest.mark.parametrize(
    ("gbits", "count"), [(10, 1), (24, 1), (25, 2), (40, 3), (50, 3), (100, 6)]
)
def test_server_instances(gbits, count):
    link = parse_bandwidth(f"{gbits}Gb/s")
    assert traffic.cluster(2, 2, 1, link).server_instances == count
    assert traffic.cluster(2, 2, 1, link, "rdma").server_instances == 1


def test_one_worker_needs_no_server():
    assert "no server" in traffic.cluster_advice(1, 1, traffic.cluster(1, 1, 1, 1e9))[0]


def test_a_record_without_lookups():
    with pytest.raises(UsageError, match="--value-size 512"):
        estimate.against(
            made.record([made.result()]), estimate.table(1, 1, 512, estimate.Hardware())
        )
