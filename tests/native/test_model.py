"""Checks the models of the ring and of the pool with Spin."""

import re
import shutil
import subprocess

import pytest
from support import ROOT, require


def verify(folder, *switches, model="ring.pml"):
    require(shutil.which("spin"), "needs the model checker spin")
    shutil.copy(ROOT / "tests/native" / model, folder)
    for command in (
        ["spin", *(f"-D{name}" for name in switches), "-a", model],
        ["cc", "-w", "-DSAFETY", "-o", "pan", "pan.c"],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return subprocess.run(["./pan"], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize("switches", ["BY_FUTEX", "BY_SOCKET", "BY_FUTEX MORTAL"])
def test_nothing_is_lost_or_repeated_and_no_wake_up_is_missed(tmp_path, switches):
    output = verify(tmp_path, *switches.split())
    assert "errors: 0" in output
    assert "too small" not in output and "not completed" not in output
    assert len(re.findall(r"\(0 of \d+ states\)", output)) == 2  # every line was reached


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("NO_SECOND_CHECK", "pan:1: invalid end state"),
        ("NO_FENCED_CHECK", "pan:1: invalid end state"),
        ("FLUSH_KEEPS_BATCH", "pan:1: invalid end state"),
        ("HEADER_FIRST", "pan:1: assertion violated"),
        ("NO_STREAM_FENCE", "pan:1: assertion violated"),
        ("DELIVER_BEGUN", "pan:1: assertion violated"),
    ],
)
def test_the_model_fails_when_the_protocol_is_broken(tmp_path, fault, complaint):
    assert complaint in verify(tmp_path, fault)


def test_a_block_is_whole_while_it_is_held_and_free_in_the_end(tmp_path):
    output = verify(tmp_path, model="pool.pml")
    assert "errors: 0" in output
    assert "too small" not in output and "not completed" not in output
    assert len(re.findall(r"\(0 of \d+ states\)", output)) == 4  # every line was reached


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("NOTE_FIRST", "pan:1: invalid end state"),
        ("NO_VACATE", "pan:1: invalid end state"),
        ("LETS_GO_EARLY", "pan:1: assertion violated"),
        ("TRIM_WITHOUT_TAKING", "pan:1: assertion violated"),
    ],
)
def test_the_pools_model_fails_when_the_protocol_is_broken(tmp_path, fault, complaint):
    assert complaint in verify(tmp_path, fault, model="pool.pml")
