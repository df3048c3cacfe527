import made_records as made
import pytest

from lanebench.bench.engine.analysis import names


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ("size_bytes", {8191: "8191 B", 8192: "8 KiB", 8193: "8193 B", 1536: "1.5 KiB"}),
        ("value_size_bytes", {2**20: "1 MiB values", 2**20 + 4: "1048580 B values"}),
        ("rate", {1e4: "10k/s", 10001.0: "10.001k/s", 999.9: "0.9999k/s"}),
        ("rows", {10**6: "1M rows", 10**6 + 1: "1.000001M rows"}),
        ("think_time_s", {1e-6: "think 1 µs", 1.001e-6: "think 1.001 µs"}),
        ("read_ratio", {0.5: "50% reads", 0.501: "50.1% reads"}),
        ("cpus", {((0,), (1,)): "CPUs 0,1", ((0, 1), (2,)): "CPUs 0-1 and 2"}),
    ],
)
def test_near_values_get_their_own_names(key, said):
    assert {value: names.say(key, value) for value in said} == said


@pytest.mark.parametrize(
    "other",
    [
        {"size_bytes": 65},
        {"rate": 1000.0},
        {"slots": 64},
        {"emulated": True},
        {"client_cpus": (0, 2)},
        {"a_plug_ins": "fast"},
        {"inject": "copy"},
    ],
)
def test_cases_that_differ_are_named_apart(other):
    assert len(set(names.case_names([made.result(), made.result(**other)]))) == 2


def test_a_name_leaves_out_what_follows_from_the_size():
    results = [made.result(slots=64), made.result(size_bytes=4096, slots=2)]
    assert names.case_names(results) == ["shm, pingpong 64 B", "shm, pingpong 4 KiB"]
