from support import plan_of

from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.worker.lead_in import ARRIVAL_S, LAP_S, RETURN_S, LeadIn


def lead_in(**given):
    (case,) = plan_of(**given).cases
    return LeadIn(case)


def test_a_lane_that_tunes_itself_gets_time_to_follow_each_move():
    least_s = lead_in(transport="shm", size="64KiB").least_s
    blocks = [(100, ARRIVAL_S), (105, LAP_S), (420, ARRIVAL_S), (98, RETURN_S), (55, ARRIVAL_S)]
    blocks += [(440, RETURN_S), (None, 0), (410, LAP_S)]
    assert [(floor, least_s(Manner.HEADLINE, floor)) for floor, _ in blocks] == blocks


def test_a_block_in_which_it_cannot_learn_is_no_visit():
    least_s = lead_in(transport="shm", size=64, reply_size="64KiB").least_s
    assert least_s(Manner.WARMUP, 100) == ARRIVAL_S
    for manner in (Manner.EMPTY, Manner.STAMPED, Manner.IN_PLACE):
        assert least_s(manner, 420) == 0
    assert least_s(Manner.HEADLINE, 420) == ARRIVAL_S


def test_others_lose_no_time():
    assert lead_in(transport="shm", size="1KiB").least_s(Manner.HEADLINE, 100) == 0
    assert lead_in(transport="uds", size="64KiB").least_s(Manner.HEADLINE, 100) == 0
