import json
import os
import random
from collections import Counter
from itertools import combinations_with_replacement

import pytest
import sysfs_trees

from lanebench.bench.topology import PLACEMENTS, Topology, format_cpu_list, parse_cpu_list
from lanebench.errors import UsageError


def test_cpu_lists():
    assert parse_cpu_list("8, 0-3,2") == (8, 0, 1, 2, 3)
    assert format_cpu_list([8, 0, 1, 2, 3]) == "0-3,8"


@pytest.mark.parametrize("text", ["", "a", "1,", "-1", "3-1", "0-999999999", "1.5", "²"])
def test_bad_cpu_lists(text):
    with pytest.raises(UsageError):
        parse_cpu_list(text)


def test_this_host_plans_from_the_affinity():
    topology = Topology.read()
    assert set(topology.allowed) == os.sched_getaffinity(0)
    assert set(topology.default_pair()) <= set(topology.allowed)


def test_every_placement(tmp_path):
    topology = Topology.read(sysfs_trees.two_sockets(tmp_path))
    assert tuple(topology.placement(0, cpu) for cpu in (0, 16, 1, 2, 4, 8)) == PLACEMENTS
    assert topology.placement(*topology.default_pair()) == "shared-l3"
    assert (topology.node_of(31), topology.l3_bytes) == (3, 32 << 20)
    described = json.loads(json.dumps(topology.describe()))
    assert described["sockets"] == {"0": "0-7,16-23", "1": "8-15,24-31"}
    assert (described["cores"], len(described["l3_domains"])) == (16, 8)
    assert described["rdma_nodes"] == {"mlx5_0": 2, "mlx5_1": None}


@pytest.mark.parametrize("tree", sysfs_trees.ALL)
def test_representatives_cover_every_class_of_any_allowed_set(tmp_path, tree):
    online, rng = Topology.read(tree(tmp_path)).allowed, random.Random(1)
    for size in (1, 2, 3, 4, len(online) // 2, len(online)):
        topology = Topology.read(tmp_path, rng.sample(online, size))

        def kind(pair, topology=topology):
            return topology.placement(*pair), frozenset(topology.cpu(n).core_type for n in pair)

        every, chosen = set(combinations_with_replacement(topology.allowed, 2)), Counter()
        chosen.update(map(kind, topology.representative_pairs()))
        assert set(topology.representative_pairs()) <= every
        assert set(chosen) == set(map(kind, every))
        assert max(chosen.values()) <= 2


def test_a_host_of_256_threads_needs_a_dozen_pairs(tmp_path):
    topology = Topology.read(sysfs_trees.two_sockets(tmp_path, cores_per_l3=16))
    assert (len(topology.allowed), len(set(topology.representative_pairs()))) == (256, 12)


@pytest.mark.parametrize(
    ("tree", "allowed", "pair"),
    [
        (sysfs_trees.hybrid, None, (2, 4)),
        (sysfs_trees.hybrid, [2, 3, 9], (2, 9)),
        (sysfs_trees.big_little, None, (4, 5)),
        (sysfs_trees.sparse, None, (8, 24)),
        (sysfs_trees.sparse, [8, 9], (8, 9)),
        (sysfs_trees.sparse, [136], (136, 136)),
        (sysfs_trees.offline_and_isolated, None, (6, 7)),
    ],
)
def test_default_pair(tmp_path, tree, allowed, pair):
    assert Topology.read(tree(tmp_path), allowed).default_pair() == pair


def test_unknown_caches_are_not_called_shared(tmp_path):
    topology = Topology.read(sysfs_trees.missing_caches(tmp_path))
    assert (topology.placement(0, 1), topology.l3_bytes) == ("same-numa", None)


def test_offline_and_absent_cpus_are_named(tmp_path):
    topology = Topology.read(sysfs_trees.offline_and_isolated(tmp_path))
    with pytest.raises(UsageError, match=r"CPU 1 is offline.\s+Choose from 0,3-7"):
        topology.placement(0, 1)
    with pytest.raises(UsageError, match="CPU 9 does not exist"):
        topology.node_of(9)


def test_a_folder_that_is_not_sysfs(tmp_path):
    with pytest.raises(UsageError, match="lists no online CPU"):
        Topology.read(tmp_path)
