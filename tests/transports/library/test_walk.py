"""The promises hold through random sequences of calls, forks, signals and ends. See walk.py."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import kills


def walk(scheme, first_seed, count):
    command = [sys.executable, Path(__file__).with_name("walk.py"), scheme, first_seed, count]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_a_few_walks(scheme):
    walk(scheme, 0, 8)


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("scheme", "count"), [("shm", 300), ("tcp", 200), ("uds", 100), ("grpc", 30)]
)
def test_many_walks(scheme, count):
    walk(scheme, 100, count)


def test_readers_and_writers_that_are_killed_at_random_harm_nobody():
    outcome = kills.kill_at_random(12)
    assert (outcome.torn, outcome.hung) == (0, 0)
    assert outcome.left_bytes <= kills.LASTING_BYTES
