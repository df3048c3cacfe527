import pytest

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.line_rate import doubts
from lanebench.bench.engine.record.types import Result, Saving

STREAM = {"layer": "transport", "workload": "stream", "depth": 1, "clients": 1, "peer": "far"}


@pytest.mark.parametrize(
    ("changes", "rate", "link", "saving", "codes"),
    [
        ({}, 12e9, 12.5e9, (0.01, None), []),
        ({}, 24e9, 12.5e9, (0.01, None), ["above_line_rate"]),
        ({"peer": None}, 24e9, 12.5e9, (0.5, None), []),
        ({}, 9e9, 50e9, (0.8, (0.7, 0.9)), ["copy_bound"]),
        ({}, 9e9, None, (0.8, None), ["copy_bound"]),
        ({}, 9e9, 50e9, (0.3, (-0.1, 0.7)), []),
        ({}, 9e9, 50e9, (0.02, None), []),
        ({}, 48e9, 50e9, (0.3, None), []),
        ({"workload": "pingpong"}, 9e9, 50e9, (0.8, None), []),
    ],
)
def test_a_rate_is_held_against_the_links(changes, rate, link, saving, codes):
    savings = [Saving("--payload inplace", *saving)]
    result = Result(case=Case(STREAM | changes), bytes_per_s=rate, savings=savings)
    assert [code for code, _ in doubts(result, link)] == codes


def test_each_direction_has_the_whole_link():
    ways = {"to_server_bytes_per_s": 12e9, "to_client_bytes_per_s": 11e9}
    result = Result(case=Case(STREAM), bytes_per_s=23e9, **ways)
    assert [len(list(doubts(result, link))) for link in (12.5e9, 11.5e9)] == [0, 1]
