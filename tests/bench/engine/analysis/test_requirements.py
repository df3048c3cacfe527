import made_records as made
import pytest

from lanebench.bench.engine.analysis.requirements import read_requirements
from lanebench.bench.engine.record.figures import all_figures
from lanebench.bench.engine.record.types import Breach
from lanebench.errors import UsageError


@pytest.mark.parametrize(
    ("text", "figure", "limit"),
    [
        ("bytes_per_s>1.3Gb/s", "bytes_per_s", 1.3e9 / 8),
        ("bytes/s >= 1.3GB/s", "bytes_per_s", 1.3e9),
        ("P99.9<5us", "p999", 5000),
        ("ops>1M/s", "ops_per_s", 1e6),
        ("retention>.5", "retention", 0.5),
    ],
)
def test_limits_are_read_in_their_units(text, figure, limit):
    (found,) = read_requirements(text)
    assert (found.figure, found.limit) == (all_figures()[figure], limit)


@pytest.mark.parametrize("text", ["p99<5", "p98<5us", "p99", "p99=5us", "bytes>1gb/s", ""])
def test_doubtful_limits_are_refused(text):
    with pytest.raises(UsageError, match="--require"):
        read_requirements(text)


def test_a_limit_binds_every_result_that_has_the_figure():
    results = [made.failure(), made.result(1000), made.result(3000)]
    broken, met, absent = (
        r.judge(results) for r in read_requirements(["p50<2us,p50<=3us", "keys>1"])
    )
    assert (broken.met, broken.checked, broken.broken) == (False, 2, [Breach(2, 3000)])
    assert met.met and (absent.met, absent.checked) == (False, 0)
