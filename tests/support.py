"""Helpers that tests in every folder share."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parent.parent
LANEBENCH = [sys.executable, "-m", "lanebench"]
TOKEN = "s3cret-token"


def lanebench(*arguments, timeout=120, **options):
    """Run the real command, and check that it never shows a traceback."""
    command = [*LANEBENCH, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


@contextlib.contextmanager
def serving(*arguments):
    command = [*LANEBENCH, "serve", "--port", "0", *arguments]
    environment = os.environ | {"LANEBENCH_TOKEN": TOKEN}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            process.address = process.stderr.readline().split()[-1]
            yield process
        finally:
            process.kill()


def require(present, reason):
    """Skip for want of a tool; CI installs them all, so there it is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


#: Flags for a run that is only checked, never timed. Blocking keeps it quick on a loaded host.
QUICK = {"repeat": 1, "duration": "20ms", "warmup": "2ms", "wait": "block", "timeout": 60}
ALLOWED = sorted(os.sched_getaffinity(0))
two_cpus = pytest.mark.skipif(len(ALLOWED) < 2, reason="needs two CPUs")


def flags(**settings):
    given = {name: value for name, value in settings.items() if value is not None}
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def measure(**settings):
    """The results of a quick real run, which must all be ok.

    Other tests share its CPUs. Their time is left in the stages, so that no stage comes out null.
    """
    from lanebench import run

    with mock.patch("lanebench.bench.engine.record.trial_bands.SHARED_CPU_CODES", frozenset()):
        results = run(**QUICK | settings)["results"]
    assert results and [each["message"] for each in results] == [None] * len(results)
    return results


def codes(holder):
    return {warning["code"] for warning in holder["warnings"]}


def own_codes(holder):
    """The warnings but for those that a busy or virtual machine can add to any run."""
    return codes(holder) - {"busy_cpu", "steal_time", "throttled"}


def disturbed(result):
    """Whether others took time from it, which can leave a stage null."""
    return bool(codes(result) & {"busy_cpu", "throttled"})


def until(condition, timeout_s=60):
    """Wait for a condition to hold, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.01)
    return value


def with_own_mounts(script, *command):
    """A command line that first runs `script` in a mount namespace of its own."""
    allowed = subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0
    require(allowed, "needs to be root, to mount a small file system")
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh", *map(str, command)]


def saved(folder):
    """The record that a run left there, checked, as JSON."""
    from lanebench.bench.engine.record import reading

    return reading.load(folder).to_json()


def plan_of(sysfs=None, **given):
    from lanebench.bench.engine.plan.given import Given
    from lanebench.bench.engine.plan.product import make_plan
    from lanebench.bench.engine.plan.site import Site

    return make_plan(Site(Given(given), *filter(None, [sysfs])))
