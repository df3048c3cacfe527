import random

from lanebench.bench.compare import compare


def record(rng, factor=1, floors=(105, 450)):
    trials = [
        {"floor_ns": floor, "latency_ns": {"p50": factor * (50 + 1.3 * floor) * rng.gauss(1, 0.05)}}
        for floor in rng.choices(floors, k=12)
    ]
    case = {"layer": "transport", "workload": "pingpong", "depth": 1, "status": "ok"}
    return {"results": [case | {"trials": trials, "inject_s": factor}]}


def test_moving_floors_raise_no_alarm_and_hide_no_doubling():
    rng = random.Random(1)

    def alarms(factor):
        pairs = [(record(rng), record(rng, factor)) for _ in range(200)]
        return sum(compare(*pair).changes[0].exceeds(0.05) for pair in pairs)

    assert alarms(1) <= 2
    assert alarms(2) >= 196


def test_a_higher_floor_alone_is_no_regression():
    rng = random.Random(2)
    (change,) = compare(record(rng, floors=[105]), record(rng, floors=[450])).changes
    assert change.slowdown.value > 3 and change.verdict == "cannot tell"
