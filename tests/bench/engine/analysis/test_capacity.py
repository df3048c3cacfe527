"""What a report says of --rate max, on records that are made up."""

import made_records as made

from lanebench.bench.engine.analysis.compare import WORSE, compare
from lanebench.bench.engine.analysis.requirements import read_requirements
from lanebench.bench.engine.record.figures import Latency
from lanebench.bench.engine.record.types import Capacity, LoadPoint
from lanebench.tools.report import summary


def found(transport, per_s, limit_ns=500_000, **keys):
    result = made.result(time_ns=400_000, transport=transport, search=True, **{"depth": 256} | keys)
    result.capacity_per_s = per_s
    result.ci95["capacity_per_s"] = per_s and (0.958 * per_s, 1.035 * per_s)
    for place, trial in enumerate(result.trials):
        trial.capacity_per_s, trial.blocks = per_s and per_s * (0.98 + place / 100), []
    curve = [LoadPoint(at, Latency(p99=1e5 / (1 - at / 18e3)), 2) for at in (2e3, 8e3, 14e3, 16e3)]
    facts = {"knob": "rate", "unit_per_s": 1, "offered_per_s": per_s or 200, "cpus": 1.98}
    result.capacity = Capacity(limits_ns={"p99": limit_ns}, curve=curve, **facts)
    return result


def judged(results, limits="p99<500us"):
    record = made.record(results)
    record.requirements = [each.judge(results) for each in read_requirements(limits)]
    return record


def answer(record):
    return [line.text for line in summary.answer(record).lines]


def test_each_lane_is_answered_in_a_line_and_the_best_is_named():
    record = judged([found("shm", 14_210), found("tcp", 8000)])
    verdict, first, second, ranking = answer(record)
    assert verdict == "p99<500us is met up to the rates below."
    assert first == "shm holds 14,200/s (13,600 to 14,700) with p99 under 500 µs, on 2.0 CPUs."
    assert second.startswith("tcp holds 8,000/s (7,660 to 8,280)")
    assert "use shm" in ranking and "1.78 ×" in ranking and "14,200/s against 8,000/s" in ranking
    assert record.requirements[0].met


def test_one_lane_that_holds_no_rate_breaks_the_limit():
    record = judged([found("shm", 14_210), found("tcp", None)])
    assert not record.requirements[0].met
    assert answer(record)[0] == "p99<500us is NOT met at any rate by tcp."
    assert (
        answer(record)[2]
        == "tcp holds no rate with p99 under 500 µs: even at 200/s, p99 is 720 µs."
    )


def test_a_capacity_can_be_required():
    record = judged([found("shm", 14_210), found("tcp", 8000)], "p99<500us,capacity>10k")
    assert [each.met for each in record.requirements] == [True, False]
    assert "tcp has 8,000/s" in answer(record)[0]


def test_an_answer_at_depth_1_says_so():
    assert "one request at a time" in answer(judged([found("shm", 14_210, depth=1)]))[1]


def test_capacities_are_compared_only_under_the_same_limit():
    old = judged([found("shm", 14_210)])
    (change,) = compare([old], [judged([found("shm", 9000)])]).changes
    assert (change.figure.name, change.verdict) == ("capacity", WORSE)
    assert not compare([old], [judged([found("shm", 9000, limit_ns=200_000)])]).changes
