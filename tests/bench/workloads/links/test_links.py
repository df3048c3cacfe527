"""Rounds, suspects and their report, on made-up links whose truth is known."""

import itertools

import pytest
from support import lanebench

from lanebench.bench.engine.analysis import compare
from lanebench.bench.engine.analysis.requirements import read_requirements
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.figures import Latency
from lanebench.bench.engine.record.types import ClusterFacts, Record, Result
from lanebench.bench.engine.record.writing import RecordFolder
from lanebench.bench.workloads.links import suspects as links
from lanebench.bench.workloads.links.pairs import ClusterPair, suspects_of
from lanebench.bench.workloads.links.procedure import rounds

DEAD = {"status": "timeout", "message": "=<b>silence", "bytes_per_s": None, "latency_ns": Latency()}
HALF, LATE = {"bytes_per_s": 5e8}, {"latency_ns": Latency(p50=9000)}


def pair(ranks, **changed):
    usual = {"latency_ns": Latency(p50=3000), "bytes_per_s": 1e9 + 1e6 * sum(ranks), "ops_per_s": 9}
    return ClusterPair(ranks, **usual | {"lane": "tcp", "same_host": False} | changed)


def measured_links(count, faults, hosts=None, slack_ns=0):
    every = itertools.permutations(range(count), 2)
    pairs = [
        pair(each, **{"measured": 1 + (each in faults)} | faults.get(each, {})) for each in every
    ]
    settings = {"layer": "transport", "workload": "links", "transport": "tcp", "size_bytes": 65536}
    result = Result(case=Case(settings | {"depth": 1, "clients": 1}), stopped_by="repeat")
    shape = {"workers": count, "servers": 0, "colocate": False, "connections": 1, "links": []}
    result.cluster = ClusterFacts(**shape, transport="tcp", ipc=True)
    links.conclude(result, [pairs], hosts or list(map(str, range(count))), slack_ns)
    return result


def named(*arguments, **options):
    suspects = suspects_of(measured_links(*arguments, **options).cluster)
    return [(each.kind, each.ranks, each.figure, each.way) for each in suspects]


def touching(count, ranks, fault, ends=(0, 1)):
    every = itertools.permutations(range(count), 2)
    return {each: fault for each in every if any(each[end] in ranks for end in ends)}


@pytest.mark.parametrize("count", [2, 3, 4, 7, 8, 33])
def test_rounds_hold_every_ordered_pair_once_and_no_rank_twice(count):
    found = list(rounds(count))
    assert sorted(itertools.chain(*found)) == list(itertools.permutations(range(count), 2))
    assert all(len(set(itertools.chain(*each))) == 2 * len(each) for each in found)
    assert len(found) == 2 * (count - 1 + count % 2)


@pytest.mark.parametrize("count", [3, 4, 8])
def test_a_link_or_a_host_is_named_and_its_neighbours_are_not(count):
    assert named(count, {}) == []
    assert named(count, {(2, 1): HALF}) == [("link", [2, 1], "bytes_per_s", None)]
    assert [each[0] for each in named(count, {(2, 1): HALF, (1, 2): HALF})] == ["link", "link"]
    both = "sending and receiving"
    assert named(count, touching(count, [1], HALF)) == [("host", [1], "bytes_per_s", both)]
    assert named(count, touching(count, [1], DEAD, [1])) == [("host", [1], None, "receiving")]


def test_faults_are_told_apart():
    faults = touching(8, [3], HALF, [0]) | {(0, 5): LATE, (6, 7): DEAD}
    assert named(8, faults) == [
        ("host", [3], "bytes_per_s", "sending"),
        ("link", [0, 5], "p50", None),
        ("link", [6, 7], None, None),
    ]
    assert named(8, {(0, 5): LATE}, slack_ns=links.SCHEDULER_NS) == []


def test_links_are_held_against_their_like_and_a_host_has_all_its_ranks():
    within = {"same_host": True, "lane": "shm", "bytes_per_s": 2e10}
    inner = {(rank, rank ^ 1): within for rank in range(12)}
    hosts = [str(rank // 2) for rank in range(12)]
    assert named(12, inner, hosts) == []
    assert [each[:2] for each in named(12, touching(12, [2, 3], HALF) | inner, hosts)] == [
        ("host", [2, 3])
    ]


def test_nothing_is_named_on_one_measurement_and_only_wrong_bytes_are_never_forgiven():
    assert named(4, {(0, 1): HALF | {"measured": 1}}) == []
    healthy = pair((0, 1))
    assert links.better_of(pair((0, 1), **HALF | LATE), healthy) == pair((0, 1), measured=2)
    flaky = links.better_of(pair((0, 1), **DEAD), healthy)
    assert flaky.ok and flaky.message
    assert not links.better_of(pair((0, 1), **DEAD | {"status": "corrupt"}), healthy).ok


def test_limits_and_compare_bind_every_link():
    healthy, slow, dead = (measured_links(4, {(1, 2): fault}) for fault in ({}, HALF, DEAD))
    (limit,) = read_requirements("bytes_per_s>900MB/s")
    assert [limit.judge([each]).met for each in (healthy, slow, dead)] == [True, False, False]
    (change,) = compare.compare([Record(results=[healthy])], [Record(results=[dead])]).changes
    assert change.verdict == compare.WORSE
    assert measured_links(2, {(0, 1): DEAD, (1, 0): DEAD}).status == "timeout"


@pytest.mark.parametrize(("count", "suffix"), [(8, "md"), (8, "html"), (100, "txt")])
def test_the_report_has_the_matrix_the_suspects_and_the_cause(tmp_path, count, suffix):
    record = Record(results=[measured_links(count, {(1, 2): HALF, (3, 4): DEAD})], complete=True)
    RecordFolder(tmp_path).save(record)
    out = tmp_path / f"a.{suffix}"
    assert lanebench("report", tmp_path, "--output", out).returncode == 0
    text = out.read_text()
    assert "the link from rank 1 to rank 2 stands out" in text
    assert "rank 3 to rank 4 is dead" in text and "silence" in text
    assert {"md": "| 500! |", "html": "<title>1,2: 500 MB/s</title>", "txt": "█"}[suffix] in text
    assert suffix == "txt" or "=<b>" not in text
    rows = (tmp_path / "links.csv").read_text().splitlines()
    assert len(rows) == 1 + count * (count - 1)
    assert sum(",'=<b>silence," in row for row in rows) == 1
