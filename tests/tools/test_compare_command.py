import json

import made_records as made
import pytest
from support import lanebench, measure

GATE = ("--fail-over", "5%")


def compared(folder, old, new, *flags, **new_keys):
    paths = made.saved(folder / "old.json", old), made.saved(folder / "new.json", new, **new_keys)
    return lanebench("compare", *paths, *flags)


def sized(*times_ns, **keys):
    return [made.result(each, size_bytes=64 << n, **keys) for n, each in enumerate(times_ns)]


def test_each_case_gets_its_verdict_and_a_regression_exits_3(tmp_path):
    old, new = sized(1000, 1000, 1000), sized(500, 1005, 2000, inject="copy", duration_s=9)
    done = compared(tmp_path, old, new, *GATE, "--json")
    found = json.loads(done.stdout)
    changes = found["comparisons"]
    assert (done.returncode, found["passed"], found["fail_over"]) == (3, False, 0.05)
    assert [each["verdict"] for each in changes] == ["better", "cannot tell", "worse"]
    assert changes[2].pop("interval")[0] < changes[2].pop("at_least") < 2
    assert changes[2].pop("ci95")[1] > changes[2].pop("ratio") == pytest.approx(2)
    assert changes[2] == {
        **{"noise": "allowance", "gate": "over the limit"},
        **{"case": "shm, pingpong 256 B", "layer": "transport", "transport": "shm", "depth": 1},
        **{"workload": "pingpong", "loop": "native", "wait": "spin", "size_bytes": 256},
        **{"cpus": [0, 1], "figure": "p50_ns", "old": 1000, "new": 2000, "note": None},
        **{"time_ratio": pytest.approx(2), "verdict": "worse", "regression": True},
    }
    assert compared(tmp_path, old, new).returncode == 0
    assert compared(tmp_path, old, new, "--fail-over", "150%").returncode == 0


def test_a_case_that_now_fails_is_a_regression(tmp_path):
    done = compared(tmp_path, sized(1000), [made.failure()], *GATE)
    assert done.returncode == 3 and "ends in timeout" in done.stdout


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (sized(500_000, 500_000, trials=1), "fewer than 3 trials"),
        (sized(1000), "128 B: missing in NEW"),
        (sized(1000, 1000, floor_ns=500), "the CPUs at different distances"),
    ],
)
def test_a_gate_that_cannot_judge_exits_2_and_says_why(tmp_path, new, reason):
    done = compared(tmp_path, sized(1000, 1000), new, *GATE, "--json")
    assert done.returncode == 2 and reason in done.stderr
    assert json.loads(done.stdout)["not_judged"]


def test_it_lists_what_differs_and_what_has_no_match(tmp_path):
    old = made.saved(tmp_path / "old", sized(1000, 1000), hosts=[{"kernel": "6", "cpu_family": 25}])
    new = made.saved(tmp_path / "new", sized(1000), hosts=[{"kernel": "7.1", "cpu_family": 26}])
    done = lanebench("compare", old, new)
    said = ("Only in OLD", "128 B", "kernel", "7.1", "The CPU changed (cpu_family 25 to 26)")
    assert done.returncode == 0 and all(words in done.stdout for words in said)


def test_markdown_for_a_pull_request_keeps_text_as_text(tmp_path):
    hosts, output = [{"name": "<b>|@all\n# x"}], tmp_path / "pr" / "comment.md"
    flags = (*GATE, "--on", "p50,p99", "--on", "cpu", "--output", output)
    done = compared(tmp_path, sized(1000), sized(2000), *flags, hosts=hosts)
    text = output.read_text()
    assert done.returncode == 3 and "Regression" in done.stdout
    assert "| shm, pingpong 64 B (p99) | 1.8 µs | 3.6 µs | 2 × |" in text and "(cpu)" in text
    assert r"| name | made | &lt;b&gt;\|\@all \# x |" in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--fail-over", "5"], "5%"),
        (["--on", "p98"], "there is no figure 'p98'"),
        (["--on", "keys"], "no case has the figure"),
        (["--format", "md", "--json"], "both go to standard output"),
    ],
)
def test_bad_flags(tmp_path, flags, words):
    done = compared(tmp_path, sized(1000), sized(1000), *flags)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_a_record_is_never_overwritten(tmp_path):
    done = compared(tmp_path, sized(1000), sized(1000), "--output", tmp_path / "old.json")
    assert done.returncode == 2 and "results" in json.loads((tmp_path / "old.json").read_text())


def test_clusters_of_different_shapes_are_not_compared(tmp_path):
    done = compared(tmp_path, sized(1000, servers=2), sized(2000, servers=1))
    assert done.returncode == 2 and "no case in common" in done.stderr


def said(done):
    return " ".join(done.stdout.split())


def test_folders_of_runs_show_what_one_run_a_side_cannot(tmp_path):
    for number, time_ns in enumerate((1000, 1010, 990)):
        (run := tmp_path / "old" / str(number)).mkdir(parents=True)
        made.saved(run / "run.json", sized(time_ns), started=f"2026-01-0{number + 1}")
        (tmp_path / "new").mkdir(exist_ok=True)
        made.saved(tmp_path / "new" / f"{number}.json", sized(1.2 * time_ns), started="2026-02-01")
    (tmp_path / "old" / "latest").symlink_to(run)
    (tmp_path / "old" / "notes.txt").write_text("Before the change.")
    done = lanebench("compare", tmp_path / "old", tmp_path / "new", *GATE)
    assert done.returncode == 3 and "3 runs of OLD, 3 runs of NEW" in said(done)
    assert "Alternate them" in said(done)
    done = lanebench("compare", run, tmp_path / "new" / "2.json", *GATE)
    assert done.returncode == 0 and "Cannot tell whether" in said(done)
    assert "five runs a side" in said(done) and "--variant" in said(done)


def test_a_folder_with_no_run_is_refused(tmp_path):
    done = lanebench("compare", tmp_path, tmp_path)
    assert done.returncode == 2 and "no folder in it has one" in " ".join(done.stderr.split())


@pytest.mark.parametrize("form", ["table", "md", "json"])
def test_both_sides_warnings_are_shown_and_a_doubted_figure_is_not_judged(tmp_path, form):
    old = sized(1000, warnings=[{"code": "inplace", "message": "untouched"}])
    new = sized(60_000, warnings=[{"code": "busy_cpu", "message": "indexer took a share"}])
    host = [{"code": "governor", "message": "powersave"}]
    done = compared(tmp_path, old, new, *GATE, "--format", form, warnings=host)
    assert done.returncode == 2 and "Regression" not in done.stdout
    assert all(words in said(done) for words in ("untouched", "indexer took a share", "powersave"))


def test_the_ratio_of_a_rate_reads_as_its_columns_do(tmp_path):
    done = compared(tmp_path, *(sized(ns, workload="stream") for ns in (1000, 4000)), *GATE)
    assert "0.25 × OLD's, and at most 0.3" in said(done) and "250 k ops/s 0.25 ×" in said(done)


def test_runs_of_a_trace_that_was_edited_in_place_do_not_match(tmp_path):
    for name, rows in (("old", "8\n16\n"), ("new", "16\n8\n")):
        (trace := tmp_path / "trace.csv").write_text(f"size\n{rows}")
        measure(trace=trace, transport="uds", out=tmp_path / name)
    done = lanebench("compare", tmp_path / "old", tmp_path / "new")
    assert done.returncode == 2 and "trace files differ" in " ".join(done.stderr.split())
