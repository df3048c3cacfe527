"""The real command line, which sends a signal at a chosen step of its second case.

Usage: fault_driver.py VICTIM SIGNAL PHASE ARGUMENTS... It prints its workers' ids on stderr.
"""

import os
import signal
import sys
import threading

from lanebench.bench import ranking, trial
from lanebench.tools.cli import main

victim, number, phase = sys.argv.pop(1), signal.Signals[sys.argv.pop(1)], sys.argv.pop(1)
real_call, real_run = trial._Trial._call, trial._Trial.run
ranking.FLOOR_TOLERANCE = float("inf")


def strike(this, delay_s=0):
    workers = {"server": this._servers, "client": this._clients}
    pids = [worker._process.pid for each in workers.values() for worker in each]
    print("workers", *pids, file=sys.stderr, flush=True)
    target = os.getpid() if victim == "driver" else workers[victim][0]._process.pid
    if delay_s:
        threading.Timer(delay_s, os.kill, [target, number]).start()
    else:
        os.kill(target, number)


def run(this):
    if this._case.size_bytes == 9 and phase == "start-up":
        strike(this)
    return real_run(this)


def call(this, workers, name, /, *rest, **arguments):
    if this._case.size_bytes == 9:
        if phase == "shutdown" and name == "report":
            strike(this)
        elif arguments.get("name") == phase:
            arguments["duration_s"] = 200
            strike(this, 0.1)
    return real_call(this, workers, name, *rest, **arguments)


trial._Trial.run, trial._Trial._call = run, call
main()
