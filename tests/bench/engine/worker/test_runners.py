"""Runners in this process, so that a test can spoil their memory and see the checks fail."""

import pytest
from runner_support import case_of, ends_of, fresh_tables, play  # noqa: F401

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.errors import CorruptError


@pytest.mark.parametrize(("manner", "byte"), [(Manner.HEADLINE, 0), (Manner.WARMUP, 50)])
def test_a_timed_pass_checks_a_word_of_every_row_and_the_warm_up_every_byte(manner, byte):
    direct, server = ends_of(case_of(layer="storage", rows=10, value_size=100))
    assert direct.run(Pass(manner, None, 1)).asked[0].keys == 500
    server.store.rows[700 + byte] ^= 1
    with pytest.raises(CorruptError):
        direct.run(Pass(manner, None, 1))


def test_an_update_that_was_lost_is_found_by_reading_back():
    direct, server = ends_of(case_of(layer="storage", workload="update", rows=10))
    direct.run(Pass(Manner.HEADLINE, None, 1))
    direct.audit()
    before = bytes(server.store.rows)
    direct.run(Pass(Manner.HEADLINE, None, 1))
    server.store.rows[:] = before
    with pytest.raises(CorruptError, match="what was written"):
        direct.audit()


def test_cases_that_share_a_table_do_not_ask_for_each_others_keys():
    (one, server), (other, same) = (ends_of(case_of(layer="storage", rows=9, seed=1)) for _ in "ab")
    assert server.store is same.store
    one.run(Pass(Manner.HEADLINE, None, 3))
    other.run(Pass(Manner.HEADLINE, None, 2))
    assert other._senders[0].script.struct.skip == 3


@pytest.mark.parametrize("manner", [Manner.WARMUP, Manner.HEADLINE])
@pytest.mark.parametrize(
    "model", [{"model_size": "4KiB"}, {"layer_sizes": "4,1020,3x1KiB", "forward_time": "10us"}]
)
def test_one_wrong_value_inside_a_partition_is_caught(manner, model):
    case = case_of(workload="pushpull", **model)
    assert play(*ends_of(case), manner, 2).server_bytes == {0: 2 * 4096}
    pusher, summer = ends_of(case)
    pusher._kept[0].view.cast("f")[500] += 1
    with pytest.raises(CorruptError):
        play(pusher, summer, manner, 2)


def test_a_router_catches_a_wrong_row():
    router, server = ends_of(case := case_of(rows=1, batch=3).replace(servers=1))
    assert play(router, server, Manner.WARMUP, 2).server_bytes == {0: 2 * 3 * 512}
    server.store.rows[100] ^= 1
    with pytest.raises(CorruptError):
        play(*ends_of(case), Manner.WARMUP, 2)
