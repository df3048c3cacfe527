"""Runners in the test's own process, where it can see and spoil their memory."""

import contextlib
import importlib.util
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ALLOWED, QUICK, plan_of, require

from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.workload import spec_of
from lanebench.bench.workloads.embeddings import keys, stock
from lanebench.transports.library import registry


@pytest.fixture(autouse=True)
def fresh_tables():
    stock.stocked.cache_clear()
    keys._pools.clear()


def need(module):
    require(importlib.util.find_spec(module), f"needs {module}")


def planned(**given):
    """The last case of a quick plan, and what its clients get of the user's file."""
    plan = plan_of(**QUICK | {"transport": "shm", "workload": "lookup"} | given)
    return plan.cases[-1], memoryview(plan.input_of(plan.cases[-1]).data)


def case_of(**given):
    return planned(**given)[0]


def end_of(end, case):
    """The runner of the "client" or the "server"."""
    return runners.make(end, runners.Post(case, 0, tuple(ALLOWED), memoryview(b"")))


def script_of(case):
    return end_of("client", case)._sender.script


def holding_of(case):
    return end_of("server", case)._holding


def ends_of(case, data=b""):
    post = runners.Post(case, 0, tuple(ALLOWED), memoryview(data))
    server = runners.make("server", post)
    post.answerer = None if case.has_lane else server
    return runners.make("client", post), server


def play(client, server, manner, count):
    """One pass and its audit, over real shared memory."""
    if not client.case.has_lane:
        return client.run(Pass(manner, None, count)).asked[0]
    shm, options = registry.load("shm"), needs.options_for(client.case, "shm")

    def both(runner, channel):
        with channel:
            runner.attach([runners.Connection(channel, "shm", 0, 1)])
            turn = runner.run(Pass(manner, None, count))
            if spec_of(runner.case).audits:
                runner.audit()
            return turn

    with shm.listen(shm.fresh_address(), options) as listener, ThreadPoolExecutor(1) as pool:
        served = pool.submit(lambda: both(server, listener.accept()))
        with contextlib.ExitStack() as held:
            held.callback(served.exception)
            return both(client, shm.connect(listener.address, options)).asked[0]
