import json

import pytest
from support import ROOT

from lanebench.bench.engine.analysis import doubts, faster
from lanebench.bench.engine.record import reading
from lanebench.bench.engine.record.figures import P50, P99, P999

RELEASED = ROOT / "tests" / "released"


def upgraded(floors_ns=(100, 100, 100), **keys):
    """A result of 0.1.0 whose trials each took twice their floor."""
    stored = json.loads((RELEASED / "0.1.0/run/run.json").read_text())
    first = stored["results"][0]
    trials = [
        first["trials"][1] | {"floor_ns": floor_ns, "latency_ns": {"p50": 2 * floor_ns}, "ops": 900}
        for floor_ns in floors_ns
    ]
    return reading.from_json(stored | {"results": [first | {"trials": trials} | keys]}).results[0]


def test_trials_are_put_in_bands_by_their_floors():
    near, far = upgraded([100] * 9 + [500] * 3), upgraded([100] * 3 + [500] * 9)
    assert [(b.floor_ns, b.share, b.latency_ns.p50) for b in far.bands] == [
        (500, 0.75, 1000),
        (100, 0.25, 200),
    ]
    assert [each.log for each in faster.between(near, far).bands] == [0, 0]


def test_trials_too_scattered_for_any_band_form_one():
    assert [trial.band for trial in upgraded([100, 200, 400]).trials] == [0, 0, 0]


@pytest.mark.parametrize(("p99", "p999", "thin"), [(5, 7, []), (5, 9, [P999]), (9, 9, [P99, P999])])
def test_a_percentile_that_equals_the_maximum_had_too_few_operations(p99, p999, thin):
    result = upgraded(latency_ns={"p50": 2, "p99": p99, "p999": p999, "max": 9})
    assert [each for each in (P50, P99, P999) if doubts.thin(result, each)] == thin


@pytest.mark.parametrize(("version", "method"), [("0.1.0", "stamps"), ("0.2.0", "removal")])
def test_a_result_says_how_its_stages_were_found(version, method):
    assert reading.load(RELEASED / version / "run").results[0].stages_by == method
