"""--variant and --fail-over, with real processes. No test here asserts how fast anything is: a
variant is made slower by a delay that is far above the round trip."""

import json
import os
import sys

import pytest
from support import QUICK, TOKEN, flags, lanebench, plan_of, saved, serving

from lanebench import __version__, run
from lanebench.bench.engine.plan import batches

SMALL = QUICK | {"transport": "uds", "size": 64, "duration": "5ms"}


def variants(*texts):
    return [f"--variant={text}" for text in texts]


def fake_python(folder, script):
    (path := folder / "python").write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def logging_python(folder):
    """It notes the role and the variable MARK of each worker that it becomes."""
    note = f'case "$3" in *worker) echo "$5 $MARK" >> {folder}/started;; esac'
    return fake_python(folder, f'{note}; exec {sys.executable} "$@"')


def test_cases_are_paired_and_stay_in_one_batch_even_if_a_flag_changes_the_question():
    words = ["a:", "b:--payload inplace -s 8 --wait=block"]
    with pytest.raises(ValueError, match=r"b has 1 case.s. and a has 2"):
        plan_of(transport="shm", size="8,64", variant=words)
    plan = plan_of(transport="shm,uds", size="8,32MiB", variant=["a", "b:--payload inplace"])
    assert [(each.variant, each.payload) for each in plan.cases[:2]] == [
        ("a", "copy"),
        ("b", "inplace"),
    ]
    split = list(batches.split(plan.site, plan.cases, plan.question_of))
    assert len(split) > 1 and len(plan.baselines) == 4
    for case, first in plan.baselines.items():
        assert (case.transport, case.size_bytes) == (first.transport, first.size_bytes)
        assert any(case in batch and first in batch for batch in split)


def test_a_variant_can_read_another_file_and_its_flags_keep_their_commas(tmp_path):
    for name, size in (("a", 8), ("b b", 16)):
        (tmp_path / f"{name}.csv").write_text(f"size_bytes\n{size}\n")
    words = [
        f"a:--trace {tmp_path}/a.csv",
        f"b:UCX_TLS=sm,self --trace '{tmp_path}/b b.csv' --cpus 0,0",
    ]
    plan = plan_of(transport="uds", variant=words)
    assert [each.size_bytes for each in plan.cases] == [8, 16]
    assert plan.cases[1].server_cpus == plan.cases[1].client_cpus == (0,)
    assert plan.site.given.command_line("run").count("--variant") == 2


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"variant": ["a", "a:"]}, "two variants are named a"),
        ({"variant": ["v1/bin/python"]}, "does not start with a short name"),
        ({"variant": ["a:--wiat block"]}, "--variant a: there is no flag --wiat"),
        ({"variant": ["a:--wait"]}, "--wait has no value"),
        ({"variant": ["a:--wait sometimes"]}, "--variant a: --wait"),
        ({"variant": ["a:--repeat 3"]}, "for the whole run"),
        ({"variant": ["a:--workload stream"]}, "for the whole run"),
        ({"variant": ["a:'FOO=1"]}, "Close each quote"),
        ({"variant": ["a:no/such/python"]}, "no/such/python is no Python"),
        ({"variant": [f"a:{sys.prefix}"]}, "Name its Python"),
        ({"variant": ["a"], "fail_over": "3%"}, "needs two variants"),
        ({"variant": ["a", "b"], "fail_over": 3}, "Write it like 5%"),
        ({"variant": ["a", "b"], "on": "speed"}, "--on: there is no figure"),
    ],
)
def test_mistakes_are_named(settings, said):
    with pytest.raises(ValueError, match=said):
        run(**SMALL | settings)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f'exec {sys.executable} -S -I "$@"', "cannot import lanebench: ModuleNotFoundError"),
        ("echo lanebench 0.0.9", f"has lanebench 0.0.9, and this command is of {__version__}"),
        ("true", "does not seem to be a Python"),
    ],
)
def test_a_python_without_this_lanebench_is_refused_before_anything_starts(tmp_path, script, said):
    given = variants("old:", f"new:{fake_python(tmp_path, script)}")
    done = lanebench("run", *flags(**SMALL, out=tmp_path / "run"), *given)
    assert done.returncode == 2 and "--variant new" in done.stderr and said in done.stderr
    assert not (tmp_path / "run").exists()


def test_a_slower_variant_fails_the_gate_and_runs_in_processes_of_its_own(tmp_path):
    python, out = logging_python(tmp_path), tmp_path / "run"
    # The baseline has a delay too, or one wait for a CPU would change its time a hundredfold.
    old, new = f"MARK=1 {python} --inject sync=10ms", f"{python} MARK=2 --inject sync=120ms"
    given = variants(f"old:{old}", f"new:{new}")
    settings = SMALL | {"repeat": 6, "duration": None, "count": 2, "fail_over": "3%", "on": "mean"}
    done = lanebench("run", *flags(**settings, out=out), *given)
    record = saved(out)
    (change,) = record["comparisons"]
    assert done.returncode == 3 and "FAIL  new is slower than old by more than 3%" in done.stdout
    assert [each["variant"] for each in record["results"]] == ["old", "new"]
    assert (change["variant"], change["verdict"], change["gate"]) == (
        "new",
        "worse",
        "over the limit",
    )
    assert 1.03 < change["ci95"][0] <= change["ratio"] <= change["ci95"][1]
    started = sorted((tmp_path / "started").read_text().splitlines())
    assert started == sorted(["client 1", "server 1", "client 2", "server 2"] * 6)
    comment = (out / "comparison.md").read_text()
    assert "FAIL" in comment and "| new |" in comment
    assert "FAIL  new is slower" in lanebench("report", out).stdout


def test_a_gate_that_can_judge_nothing_does_not_pass(tmp_path):
    given = flags(**SMALL, fail_over="3%", out=tmp_path)
    done = lanebench("run", *given, *variants("a", "b"), "--json")
    (change,) = json.loads(done.stdout)["comparisons"]
    assert (done.returncode, change["gate"], change["ratio"]) == (2, "not judged", None)
    assert "The gate cannot judge" in done.stderr and "PASS" not in done.stderr


def test_a_peer_runs_only_what_its_own_user_named(tmp_path):
    def against(server, out):
        given = flags(**SMALL | {"transport": "tcp"}, peer=server.address, out=tmp_path / out)
        words = variants("a:--slots 4", "b:MARK=client")
        return lanebench("run", *given, *words, env=os.environ | {"LANEBENCH_TOKEN": TOKEN})

    with serving() as server:
        done = against(server, "refused")
    assert done.returncode == 2 and "lanebench serve --variant b:WORDS" in done.stderr
    with serving(*variants(f"b:{logging_python(tmp_path)} MARK=peer")) as server:
        assert against(server, "run").returncode == 0
    assert (tmp_path / "started").read_text() == "server peer\n"
