"""The rdma transport over real verbs, in the lab."""

import os
import re
import sys
from pathlib import Path

import pytest
from lab_support import output, python, shared_lab
from support import ROOT

pytestmark = pytest.mark.lab

IN_GUEST = Path(__file__).with_name("rdma_in_guest.py")
#: Folders of another pyverbs and of its libibverbs, as PYVERBS_FOLDER:LIBRARY_FOLDER.
OTHER_PYVERBS = os.environ.get("LANEBENCH_TEST_PYVERBS")
#: What `make test` runs in each guest: two verbs, both data paths, and regions on two queue pairs.
CORE = ("write_native", "read_python or (TwoQueuePairs and (gathered or swap_happens))")

ECHO = """
    import lanebench
    listeners = [
        lanebench.listen(f"rdma://lab1:{port}?loop={loop}", max_message_bytes=8 << 20, slots=2)
        for port, loop in ((7001, "native"), (7002, "python"))
    ]
    for _ in range(3):
        for listener in listeners:
            with listener.accept(timeout=200) as channel:
                while (message := channel.recv()) != b"end":
                    channel.send(message)
                channel.send(channel._report().facts["data_path"].encode())
"""
ASK = """
    import random, lanebench
    from concurrent.futures import ThreadPoolExecutor
    pool = random.Random(1).randbytes((8 << 20) + 100)
    sizes = [0, 1, 235, 236, 237, 4095, 4096, 4097, 65537, 8 << 20, *range(0, 4000, 100)]
    messages = [pool[n : n + size] for n, size in enumerate(sizes)]
    for verb in ("write", "send", "read"):
        for port, loop in ((7001, "python"), (7002, "native")):
            url = f"rdma://lab1:{port}?verb={verb}&loop={loop}"
            with lanebench.connect(url, timeout=200) as channel, ThreadPoolExecutor(1) as sender:
                sent = sender.submit(lambda: list(map(channel.send, [*messages, b"end"])))
                assert all(channel.recv() == message for message in messages)
                far, facts = channel.recv().decode(), channel._report().facts
                print(facts["verb"], facts["data_path"], far, facts["gid"], facts["loopback"])
"""


def start_suite(guest, selection, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
    command += ["--durations", "8"]
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return guest.start([*command, IN_GUEST, "-k", selection], cwd=ROOT, env=environment)


def passed(job):
    done = job.wait(1700)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
    return int(re.search(r"(\d+) passed", done.stdout)[1])


@pytest.mark.timeout(900)
def test_the_core_of_the_conformance_suite_on_each_data_path():
    near, far = shared_lab().guests
    with start_suite(near, CORE[0]) as first, start_suite(far, CORE[1]) as second:
        assert min(passed(first), passed(second)) >= 30


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_the_rest_of_the_suite_on_every_verb_and_data_path():
    near, far = shared_lab().guests
    half, rest = "write_python or read_native or send_python", f"not ({' or '.join(CORE)})"
    with (
        start_suite(near, f"{rest} and ({half})") as first,
        start_suite(far, f"{rest} and not ({half})") as second,
    ):
        assert min(passed(first), passed(second)) >= 3 * 30


@pytest.mark.full
def test_the_two_data_paths_talk_to_each_other_between_nodes():
    near, far = shared_lab().guests
    with far.start(python(ECHO)) as server:
        lines = output(near, python(ASK), timeout_s=280).splitlines()
        assert server.wait().returncode == 0, server.stderr
    assert lines == [
        f"{verb} {paths} {near.address} False"
        for verb in ("write", "send", "read")
        for paths in ("pyverbs native", "native pyverbs")
    ]


@pytest.mark.full
def test_a_sender_that_exits_at_once_still_delivers_what_must_be_pulled():
    sender = """
        import lanebench
        with lanebench.connect("rdma://lab1:7003?verb=read") as channel:
            channel.send(b"x" * 100_000)
        print("closed", flush=True)
    """
    receiver = """
        import lanebench, os, sys, time
        with lanebench.listen("rdma://lab1:7003") as listener, listener.accept() as channel:
            while not os.path.exists(sys.argv[1]):
                time.sleep(0.1)
            print(len(channel.recv()))
    """
    near, far = shared_lab().guests
    with far.start(python(receiver, "/tmp/pull-now")) as late, near.start(python(sender)) as early:
        early.wait_for("closed")
        far.run("touch /tmp/pull-now")
        assert (late.wait().stdout, early.wait().returncode) == ("100000\n", 0)


if OTHER_PYVERBS:

    @pytest.mark.timeout(900)
    def test_another_pyverbs():
        package, library = OTHER_PYVERBS.split(":")
        environment = {"PYTHONPATH": package, "LD_LIBRARY_PATH": library}
        guest = shared_lab().guests[0]
        where = python("import pyverbs; print(pyverbs.__file__)")
        assert output(guest, where, env=environment).startswith(package)
        with start_suite(guest, "test", **environment) as job:
            assert passed(job) >= 6 * 17
