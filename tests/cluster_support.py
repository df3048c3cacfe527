"""Running `lanebench cluster` under a real mpiexec."""

import subprocess

from support import LANEBENCH, require, saved

from benchmarks import byteps

QUICK = "--repeat 1 -n 3 --warmup 1ms --timeout 60s"


def command(ranks, flags, out):
    require(byteps.find_mpiexec(), "there is no mpiexec")
    words = [*LANEBENCH, "cluster", *flags.split(), "--out", str(out)]
    return [byteps.find_mpiexec(), "-n", str(ranks), *words]


def finish(words):
    done = subprocess.run(words, capture_output=True, text=True, timeout=240)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def measure(ranks, flags, out):
    done = finish(command(ranks, f"{flags} {QUICK}", out))
    assert done.returncode == 0, done.stderr
    results = saved(out)["results"]
    assert {result["status"] for result in results} == {"ok"}
    return results, done
