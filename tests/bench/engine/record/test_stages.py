"""The arithmetic of removal, on blocks that are made up."""

import pytest
from made_blocks import OPS, block, result_of

from lanebench.bench.engine.analysis import advice
from lanebench.bench.engine.passes import Manner


def trial(full_ns=5000, empty_ns=1000, lag_ns=0, serve_ns=0, floors=(), **others_ns):
    stamps = {"client": {"slot": 30}, "server": {"slot": 10, "serve": serve_ns}}
    return [
        block(Manner.HEADLINE, 0, full_ns, floors, lag_ns),
        block(Manner.EMPTY, 0, empty_ns, floors, lag_ns // 2),
        # Stamps slow a pass, and a store that writes to a shared slot looks slower than it is.
        block(Manner.EMPTY_STAMPED, 0, 3 * empty_ns, floors, **stamps),
        block(Manner.STAMPED, 0, 2 * full_ns, floors, server={"serve": 9 * serve_ns}),
        block(Manner.STORE, 0, empty_ns + serve_ns, floors, **stamps),
        *(block(Manner[name], 0, time_ns, floors) for name, time_ns in others_ns.items()),
    ]


def stages(*trials, **settings):
    return result_of(trials, **settings).stages_ns.known()


def test_each_stage_is_what_leaving_it_out_saves():
    assert stages(trial()) == {"queue": 0, "slot": 40, "sync": 960, "copy": 4000}


def test_the_store_is_timed_apart_from_the_lane():
    found = stages(trial(serve_ns=2500), workload="lookup", layer="ps", rows=10)
    assert (found["serve"], found["copy"]) == (2500, 1500)


@pytest.mark.parametrize(("serve_ns", "bound"), [(3400, False), (3600, True)])
@pytest.mark.parametrize("lag_ns", [0, 50_000])
def test_a_store_that_takes_most_of_the_time_is_named_however_long_the_queue(
    serve_ns, bound, lag_ns
):
    blocks = trial(serve_ns=serve_ns, lag_ns=lag_ns)
    result = result_of([blocks], workload="lookup", layer="ps", rows=10, rate=10)
    assert result.stages_ns.queue == lag_ns
    assert ("store_bound" in [each.code for each in result.warnings]) == bound


def test_a_paced_requests_wait_is_queue_and_no_other_stage():
    assert stages(trial(lag_ns=700), rate=10) == stages(trial()) | {"queue": 700}


def test_waiting_behind_other_clients_is_queue():
    found = stages(trial(full_ns=9000, ALONE=5000), clients=2)
    assert found == stages(trial()) | {"queue": 4000}


def test_the_wire_is_computed_where_its_rate_is_known():
    known = result_of([trial()], link=4e9, peer="127.0.0.1")
    assert (known.stages_ns.wire, known.stages_ns.copy) == (500, 3500)
    assert "computed" in known.stage_notes["wire"]
    unknown = result_of([trial()], peer="127.0.0.1")
    assert (unknown.stages_ns.wire, unknown.stages_ns.copy) == (None, 4000)
    assert "copy includes" in unknown.stage_notes["wire"]


def test_a_stage_lost_in_the_noise_is_marked_and_its_interval_is_not_cut_at_zero():
    result = result_of([trial(full_ns=1000 + noise) for noise in (-30, -10, 25)])
    assert (result.stages_ns.copy, result.below_resolution) == (0, ["copy"])
    assert result.ci95["copy_ns"][0] < -10 and result.ci95["copy_ns"][1] > 25


def test_advice_is_measured():
    (saving,) = result_of([trial(IN_PLACE=2950)], transport="shm").savings
    assert (saving.change, saving.share) == ("--payload inplace", pytest.approx(0.41))


def test_a_queue_is_not_taken_for_what_copies_cost():
    blocks = trial(full_ns=90_000, ALONE=5000, IN_PLACE=4000)
    (saving,) = result_of([blocks], transport="shm", rate="1k", depth=8).savings
    assert saving.share == pytest.approx(0.2)


def test_blocks_of_two_bands_are_subtracted_only_as_a_last_resort_and_with_a_warning():
    near = trial(floors=(100, 100))
    mixed = near[:1] + trial(empty_ns=4000, floors=(500, 500))[1:]
    assert stages(near, mixed, mixed) == stages(near)
    assert [each.code for each in result_of([mixed]).warnings] == ["floor_moved"]


def test_server_time_is_taken_off_each_block_as_it_was_spent_there():
    blocks = trial(full_ns=5000 + 50_000, empty_ns=1000 + 40_000, ALONE=5000 + 70_000)
    blocks[0] = block(Manner.HEADLINE, 0, 5000 + 50_000 + 9000)
    for place, work_ns in ((0, 50_000), (1, 40_000), (-1, 70_000)):
        blocks[place].servers[0].work_ns = work_ns * OPS
    found = stages(blocks, rate="5k", server_time="exp:50us")
    assert found == stages(trial()) | {"serve": 50_000, "queue": 9000}


BUSY = {"warnings": [("busy_cpu", "indexer took a share of CPU 0.")], "wait": "spin"}
SLICE_NS = 3_000_000


def interrupted(blocks, ends=("clients",)):
    """The same blocks, but that one operation of each waited for another process's time slice."""
    for each in blocks:
        asked = each.clients[0]
        time_ns = asked.latency.sum_ns / OPS
        asked.latency = block(each.manner, 0, time_ns, stall_ns=SLICE_NS).asked.latency
        asked.window_ns += SLICE_NS
        for end in ends:
            getattr(each, end)[0].waited_ns = SLICE_NS
    return blocks


@pytest.mark.parametrize("ends", [["clients"], ["servers"], ["clients", "servers"]])
def test_time_that_others_took_is_a_line_of_its_own_and_in_no_stage(ends):
    blocks = trial()
    interrupted([each for each in blocks if each.manner is not Manner.EMPTY], ends)
    result = result_of([blocks], **BUSY)
    assert result.stages_ns.known() == pytest.approx(stages(trial()), rel=0.01)
    assert result.others_ns == pytest.approx(SLICE_NS / OPS, rel=0.01)
    assert sum(advice.split(result).values()) == pytest.approx(result.latency_ns.mean, rel=0.01)
    assert advice.shares(result)["others"] == pytest.approx(30 / 35, rel=0.01)
    assert result.server_stages_ns.known() == {} and result.trials[0].warnings == ["busy_cpu"]


def test_a_lanes_own_stall_stays_in_its_stage():
    own = result_of([interrupted(trial()[:1], ends=()) + trial()[1:]], **BUSY)
    assert (own.others_ns, own.stages_ns.copy) == (0, 4000 + SLICE_NS / OPS)
    # With no other process about, a wait for a CPU is for the run's own ends.
    alone = result_of([interrupted(trial()[:1]) + trial()[1:]])
    assert (alone.others_ns, alone.stages_ns.copy) == (0, own.stages_ns.copy)


@pytest.mark.parametrize(
    ("settings", "hidden"),
    [
        ({"wait": "block"}, ["sync", "copy"]),
        ({"workload": "stream"}, ["queue", "slot", "sync", "copy"]),
        ({"rate": 10}, ["queue"]),
    ],
)
def test_a_stage_that_others_hide_is_null_with_the_reason(settings, hidden):
    blocks = interrupted(trial())
    blocks[0].clients[0].lag_ns = 700 * ("rate" in settings)
    result = result_of([blocks], **BUSY | settings)
    assert advice.hidden(result) == hidden
    assert set(advice.hidden(result)).isdisjoint(result.stages_ns.known())
    assert result.others_ns > 0 and not advice.shares(result)


def test_an_operation_longer_than_a_time_slice_has_no_uninterrupted_time():
    blocks = trial(full_ns=8e6)
    blocks[0].clients[0].waited_ns = 4_000_000 * OPS
    result = result_of([blocks], **BUSY)
    assert (advice.hidden(result), result.others_ns) == (["copy"], 4e6)


def test_an_interruption_that_fell_between_two_stamps_is_not_believed():
    def lookups(hit_rounds):
        blocks = [each for each in trial(serve_ns=2500) if each.manner is not Manner.STORE]
        for number in range(3):
            serve_ns = 2500 + SLICE_NS / OPS * (number < hit_rounds)
            blocks += interrupted([block(Manner.STORE, number, 3500, server={"serve": serve_ns})])
        return result_of([blocks], workload="lookup", layer="ps", rows=10, **BUSY)

    assert lookups(hit_rounds=2).stages_ns.serve == 2500
    assert advice.hidden(lookups(hit_rounds=3)) == ["copy", "serve"]


@pytest.mark.parametrize("times_ns", [(10, 400, 30), (9000, 30_000, 4000)])
def test_a_saving_and_its_interval_lie_between_nothing_and_everything(times_ns):
    (saving,) = result_of([trial(IN_PLACE=each) for each in times_ns], transport="shm").savings
    assert 0 <= saving.ci95[0] <= saving.share <= saving.ci95[1] <= 1
