"""Other processes on a pinned CPU. The machine may be busy, so only those made here are judged."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from support import ALLOWED, lanebench, require, two_cpus, until

from lanebench.bench.host.limits import Disturbance
from lanebench.bench.host.load import UNSEEN, Interval, Load, Times

CPU = ALLOWED[-1]
#: In a second thread, as the first one's CPU says nothing about the rest.
SPIN = """if True:
    import os, sys, threading, time
    def spin():
        os.sched_setaffinity(0, [int(sys.argv[1])])
        print(flush=True)
        while time.monotonic() < end:
            pass
    end = time.monotonic() + 60
    threading.Thread(target=spin).start()
"""
WATCH = f"""if True:
    import json, time
    from lanebench.bench.host.limits import Disturbance
    before = Disturbance.read([{CPU}])
    time.sleep(0.2)  # the trial
    print(json.dumps(Disturbance.read([{CPU}]).warnings_since(before)))
"""


@contextlib.contextmanager
def spinning(*words, cpu=CPU):
    command = [sys.executable, "-c", SPIN, str(cpu), *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield f"(pid {process.pid})"
        finally:
            process.kill()


def watch(*prefix):
    """What a child of this process is warned of."""
    command = [*prefix, sys.executable, "-c", WATCH]
    printed = subprocess.check_output(command, text=True, timeout=60)
    return " ".join(message for code, message in json.loads(printed) if code == "busy_cpu")


def test_another_process_is_named_in_the_same_words_each_time():
    def said():
        names, _, rest = watch().partition(" took ")
        return [(name, rest) for name in names.split(" and ") if pid in name]

    with spinning() as pid:
        first, second = (until(said)[0] for _ in range(2))
    assert first == second and first[1].startswith(f"a share of CPU {CPU}")


def test_a_sibling_worker_is_never_blamed_but_another_run_is():
    def seen_from_its_parent():
        before = Disturbance.read([CPU])
        assert pid not in watch()
        return pid in str(Disturbance.read([CPU]).warnings_since(before))

    with spinning("lanebench.bench.engine.worker") as pid:
        until(seen_from_its_parent)


def test_another_ranks_worker_is_not_blamed():
    with spinning() as pid:  # this process stands for that rank, and the shell for the watcher's
        of_a_rank = ["sh", "-c", '"$@"; exit', "sh"]
        until(lambda: pid in watch(*of_a_rank))
        assert pid not in watch("env", f"LANEBENCH_RANKS={os.getpid()}", *of_a_rank)


@two_cpus
def test_a_process_on_another_cpu_is_not_blamed():
    with spinning(cpu=ALLOWED[0]) as elsewhere, spinning() as here:
        assert elsewhere not in until(lambda: here in (said := watch()) and said)


def test_a_process_of_another_container_is_noticed():
    contained = ["unshare", "--pid", "--fork", "--mount-proc"]
    require(subprocess.run([*contained, "true"]).returncode == 0, "needs a PID namespace")
    with spinning() as pid:
        assert pid not in until(lambda: UNSEEN in (said := watch(*contained)) and said)


def test_doctor_names_it():
    with spinning() as pid:
        until(lambda: f"{pid} is busy on CPU {CPU}" in lanebench("doctor").stdout)


@pytest.mark.parametrize(
    ("elapsed_s", "tasks_s", "rest_s", "own_s", "reaped_s", "found"),
    [
        (1, 0, 1, 0, 0, []),
        (1, 1, 0, 0.99, 0, []),
        (0.05, 0.03, 0.02, 0.02, 0, []),  # one tick of rounding
        (1, 0.4, 0.3, 0.4, 0, []),  # waking up is neither idle nor a task
        (1, 0.9, 0.6, 0.4, 0, []),  # the ticks happened to fall on our work
        (1, 1, 0, 0.5, 0.5, []),  # a sibling that has ended
        (1, 1, 0, 0.5, 0, [UNSEEN]),
    ],
)
def test_the_counters_alone(tmp_path, elapsed_s, tasks_s, rest_s, own_s, reaped_s, found):
    before = Load(tmp_path, 0, {3: Times(0, 0, 0)}, {}, 0)
    after = replace(before, at_s=elapsed_s, cpus={3: Times(tasks_s, rest_s, 0)}, reaped_s=reaped_s)
    interval = Interval(before, replace(after, processes_s={os.getpid(): own_s}))
    assert interval.intruders([3]) == found
