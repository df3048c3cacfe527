"""A random walk through the library's promises. Usage: walk.py SCHEME FIRST_SEED COUNT

Two children of multiprocessing each hold one end of a channel, and do what this process tells
them. It keeps a model of the messages that are under way, and checks every answer against that.
A failure names its seed and lists the steps that led to it.
"""

import asyncio
import contextlib
import gc
import multiprocessing
import operator
import os
import random
import signal
import sys
import time
import warnings
from collections import deque

import numpy as np

import lanebench
import lanebench.aio

#: In items of 8 bytes. They lie on both sides of a cell, of the least block, of a slot, and of the
#: longest copy that asyncio makes on its loop.
COUNTS = (1, 4, 100, 2040, 3000, 40_000, 131_072, 140_000, 600_000)
SENDS = ("send", "reserve", "send_array", "send_arrays")
RECEIVES = {
    "send": ("recv", "recv_into", "receive"),
    "send_array": ("recv_array", "receive_array"),
    "send_arrays": ("recv_arrays", "receive_arrays"),
}
STEPS, PATIENCE_S = 120, 120


class Interrupt(Exception):
    pass


def name_of(items):
    """A message is its name, repeated."""
    assert items.min() == items.max(), "a message is torn"
    return int(items[0]), len(items)


class Actor:
    def __init__(self, channel):
        self.channel, self.kept, self.bystanders, self.armed = channel, [], [], False
        signal.signal(signal.SIGALRM, self._interrupt)

    def _interrupt(self, *_):
        if self.armed:
            self.armed = False
            raise Interrupt

    def _call(self, name, arguments, trouble, amount):
        """Returns a list of the call's result, which is empty if the call did not return. C code
        fills that list, so not even a signal in the instant of the return can lose the result."""
        results = []
        with contextlib.suppress(TimeoutError, Interrupt, asyncio.CancelledError):
            if trouble == "cancel":
                asyncio.run(self._cancelled(name, arguments, amount % 4, results))
                return results
            call = operator.methodcaller(name, *arguments)
            calls = map(call, [self.channel])
            if name.startswith(("receive", "reserve")):
                self.block = call(self.channel)
                calls = map(operator.methodcaller("__enter__"), [self.block])
            self.armed = trouble == "signal"
            signal.setitimer(signal.ITIMER_REAL, self.armed * 1e-6 * 2**amount)
            try:
                results.extend(calls)
            finally:
                self.armed = False
        return results

    async def _cancelled(self, name, arguments, turns, results):
        task = asyncio.ensure_future(getattr(lanebench.aio.Channel(self.channel), name)(*arguments))
        for _ in range(turns):
            await asyncio.sleep(0)
        if turns < 3:
            task.cancel()
        results.append(await task)

    def send(self, how, name, count, keep, *trouble):
        items = np.full(count, name)
        given = {"reserve": items.nbytes, "send_arrays": {"items": items}}.get(how, items)
        if not (results := self._call(how, (given, 0), *trouble)):
            return False
        if how == "reserve":
            (written := np.frombuffer(results.pop(), int))[:] = name
            written = written if keep else None
            self.block.__exit__(None, None, None)
            if keep:
                written[:] = -name
                self.kept.append((written, (-name, count)))
        return True

    def receive(self, how, keep, echo, *trouble):
        buffer = np.empty(max(COUNTS) if how == "recv_into" else 0, int)
        if not (results := self._call(how, (buffer, 0) if len(buffer) else (0,), *trouble)):
            return None
        [got], echoed = results, False
        items = buffer[: got // 8] if len(buffer) else got["items"] if "arrays" in how else got
        name = name_of(items := np.frombuffer(items, int) if "array" not in how else items)
        if how.startswith("receive"):
            if echo and "arrays" not in how:
                send = self.channel.send_array if "array" in how else self.channel.send
                with contextlib.suppress(TimeoutError):
                    echoed = not send(got, 0)
            self.block.__exit__(None, None, None)
        if keep:
            self.kept.append((items, name))
        return name, echoed

    def identify(self):
        """Takes the next message, of any kind, and returns its name. Its last item says that,
        but for the zeros that follow named arrays."""
        with contextlib.suppress(TimeoutError):
            return int(np.trim_zeros(np.frombuffer(self.channel.recv(0), int)[-8:], "b")[-1])

    def push(self):
        """Any call moves the rest of a long message on."""
        lanebench.wait([self.channel], 0)

    def check(self, drop=0):
        for items, name in self.kept:
            assert name_of(items) == name, "a kept array has changed"
        del self.kept[:drop]

    def fork_a_bystander(self, keeps):
        """It closes its copy of the channel. It drops its arrays, or checks them at the end."""
        reading, writing = os.pipe()
        if child := os.fork():
            os.close(reading)
            self.bystanders.append((child, writing))
            return
        try:
            os.close(writing)
            self.channel.close()
            self.check(0 if keeps else len(self.kept))
            os.read(reading, 1)
            self.check()
            os._exit(0)
        finally:
            os._exit(1)

    def dismiss_bystanders(self):
        while self.bystanders:
            child, writing = self.bystanders.pop()
            os.write(writing, b"!")
            os.close(writing)
            assert os.waitpid(child, 0)[1] == 0, "a child's kept array has changed"

    def hand_over_to_a_child(self):
        self.dismiss_bystanders()
        reading, writing = os.pipe()
        if os.fork():
            os.read(reading, 1)
            self.channel.close()
            self.kept.clear()
            os._exit(0)
        self.push()
        os.write(writing, b"!")
        os.close(reading), os.close(writing)

    def pid(self):
        return os.getpid()

    def end(self, how):
        """Returns whether it was told that something may not arrive."""
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always", RuntimeWarning)
            if how == "close":
                self.channel.close()
            else:
                cycle = [self.channel]
                cycle.append(cycle)
                self.channel = self.block = cycle = None
                gc.collect()
        return any("may not" in str(each.message) for each in told)


def act(pipe, url, slots):
    global actor  # It outlives this function, so only the end of the process closes its channel.
    if slots is ...:
        actor = Actor(lanebench.connect(url, wait="block"))
    else:
        with lanebench.listen(url, slots=slots, wait="block") as listener:
            pipe.send(listener.url)
            actor = Actor(listener.accept())
    while command := pipe.recv():
        try:
            pipe.send(getattr(actor, command[0])(*command[1:]))
        except Exception as error:
            if not isinstance(error, ConnectionError):
                sys.excepthook(*sys.exc_info())
            pipe.send(error)


class End:
    """What the model knows of one end. `owed` lists what it is yet to receive."""

    def __init__(self, log, *arguments):
        self.log, self.owed = log, deque()
        self.pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=act, args=(theirs, *arguments))
        self.process.start()
        self.pid = self.process.pid

    def tell(self, *command):
        self.log.append((self.process.name, command))
        self.pipe.send(command)

    def answer(self):
        assert self.pipe.poll(PATIENCE_S), "a call has hung"
        self.log.append(answer := self.pipe.recv())
        if isinstance(answer, Exception):
            raise answer
        return answer

    def __call__(self, *command):
        self.tell(*command)
        return self.answer()


class Walk:
    def __init__(self, scheme, seed, log):
        self.rng, self.names = random.Random(seed), iter(range(1, 1 << 30))
        self.forks = scheme in ("shm", "uds", "tcp")
        address = f"walk-{os.getpid()}-{seed}" if scheme in ("shm", "uds") else "127.0.0.1:0"
        first = End(log, f"{scheme}://{address}", self.rng.choice([None, 1, 2, 300]))
        self.ends = [first, End(log, first.answer(), ...)]

    def trouble(self, how):
        kinds = [None, "signal"] + ["cancel"] * (not how.startswith(("receive", "reserve")))
        return self.rng.choice(kinds), self.rng.randrange(12)

    def send(self, end, peer):
        how, name, count = self.rng.choice(SENDS), next(self.names), self.rng.choice(COUNTS)
        trouble = self.trouble(how)
        sent = end("send", how, name, count, self.rng.random() < 0.3, *trouble)
        # A send that a signal interrupts while its message is leaving has taken effect.
        if sent or (trouble[0] == "signal" and how != "reserve"):
            peer.owed.append(((name, count), "send" if how == "reserve" else how, sent))

    def receive(self, end, peer, may_echo=True):
        """While it is not known whether the next message was sent, it is read as bytes."""
        _, kind, certain = end.owed[0] if end.owed else (None, "send", True)
        if not certain:
            return self.resolve(end)
        how, echo = self.rng.choice(RECEIVES[kind]), may_echo and self.rng.random() < 0.5
        if answer := end("receive", how, self.rng.random() < 0.5, echo, *self.trouble(how)):
            assert end.owed and answer[0] == end.owed[0][0], f"expected {list(end.owed)[:1]}"
            message = end.owed.popleft()
            if answer[1]:
                peer.owed.append(message)
        return None

    def resolve(self, end):
        if (name := end("identify")) is not None:
            while end.owed[0][0][0] != name:
                assert not end.owed.popleft()[2], "a message is lost"
            end.owed.popleft()

    def step(self):
        end, peer = self.rng.sample(self.ends, 2)
        match self.rng.choices(("send", "receive", "push", "check", "fork"), (8, 10, 4, 2, 1))[0]:
            case "send":
                self.send(end, peer)
            case "receive":
                self.receive(end, peer)
            case "push":
                end("push")
            case "check":
                end("check", self.rng.randrange(3))
            case "fork" if self.forks and self.rng.random() < 0.5:
                end("hand_over_to_a_child")
                end.pid = end("pid")
            case "fork" if self.forks:
                end("fork_a_bystander", self.rng.random() < 0.5)

    def finish(self):
        """One end goes. The other must get all that it sent, or if it is killed the first of it."""
        leaver, stayer = self.rng.sample(self.ends, 2)
        leaver("check")
        leaver("dismiss_bystanders")
        how = self.rng.choice(("close", "drop", "exit", "kill"))
        leaver.log.append(how)
        if how == "kill":
            os.kill(leaver.pid, signal.SIGKILL)
        else:
            leaver.tell(*() if how == "exit" else ("end", how))
        time.sleep(self.rng.choice((0, 0.1)))  # It may be gone before anything is read.
        deadline = time.monotonic() + PATIENCE_S
        with contextlib.suppress(ConnectionError):
            while True:
                self.receive(stayer, leaver, may_echo=False)
                assert time.monotonic() < deadline, "the end of the channel never came"
        excused = how == "kill" or (how != "exit" and leaver.answer())
        assert excused or not any(certain for *_, certain in stayer.owed), "a message is lost"
        stayer("check")
        stayer("dismiss_bystanders")

    def clean_up(self):
        for end in self.ends:
            with contextlib.suppress(ProcessLookupError):
                os.kill(end.pid, signal.SIGKILL)
            end.process.join()
            end.pipe.close()


def main(scheme, first_seed, count):
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        walk = Walk(scheme, seed, log := [])
        try:
            for _ in range(walk.rng.randrange(STEPS)):
                walk.step()
            walk.finish()
        except BaseException:
            print(f"{scheme}, seed {seed}:", *log[-60:], sep="\n", file=sys.stderr)
            raise
        finally:
            walk.clean_up()


if __name__ == "__main__":
    main(*sys.argv[1:])
