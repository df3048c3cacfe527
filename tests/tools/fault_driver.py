"""The real command line, which sends a signal at a chosen step of its second case, in trial two.

Usage: fault_driver.py VICTIM SIGNAL PHASE ARGUMENTS... It prints its workers' ids on stderr.
"""

import os
import signal
import sys

import msgspec

from lanebench.bench.engine.plan.batches import process_of
from lanebench.bench.engine.run import trial, workers
from lanebench.tools.cli import main

victim, number, phase = sys.argv.pop(1), signal.Signals[sys.argv.pop(1)], sys.argv.pop(1)
real_call, real_gather, real_run = trial.Trial._call, trial.gather, trial.Trial.run
trials, struck = [], []


def run(this, *search):
    if any(each.case.size_bytes == 9 for each in this.played):
        trials.append(this)
    real_run(this, *search)


def strike(this, each):
    pids = {it.handle: it.child.pid for it in this._launcher._processes}
    print("workers", *pids.values(), file=sys.stderr, flush=True)
    seats = {seat.role: this._handles[process_of(each.case, seat)] for seat in each.cast.seats}
    struck.append(True)
    os.kill(os.getpid() if victim == "driver" else pids[seats[victim]], number)


def call(this, each, calls, *rest):
    first = next(iter(calls.values()))
    step = first.plan.manner.value if hasattr(first, "plan") else type(first).__name__.lower()
    trial.gather = real_gather
    if len(trials) == 2 and each.case.size_bytes == 9 and step == phase and not struck:
        if hasattr(first, "plan"):  # it is then struck while it has the call, which never ends
            endless = msgspec.structs.replace(first.plan, duration_s=200)
            calls = dict.fromkeys(calls, msgspec.structs.replace(first, plan=endless))
            trial.gather = lambda *arguments: strike(this, each) or workers.gather(*arguments)
        else:
            strike(this, each)
    return real_call(this, each, calls, *rest)


trial.Trial.run, trial.Trial._call = run, call
main()
