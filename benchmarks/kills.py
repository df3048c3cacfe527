"""A broadcast whose readers and writers are killed at random: is anything torn, hung or left?"""

import contextlib
import itertools
import multiprocessing
import os
import random
import sys
import time
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np

import lanebench
from benchmarks.harness import Bench, Target
from lanebench.units import MIB, format_size

#: What a pool may keep for its next small messages.
LASTING_BYTES = 16 * MIB
_KILLS, _READERS, _PATIENCE_S = 1000, 3, 60
_COUNTS = (1, 500, 5000, 50_000, 131_072, 700_000)
_FORK = multiprocessing.get_context("fork")


@dataclass
class Outcome:
    torn: int = 0
    hung: int = 0
    #: The most that a writer's pool kept once all its readers were dead.
    left_bytes: int = 0


def _write(url: str) -> None:
    with lanebench.publish(url, slots=4, wait="block") as writer:
        for number in itertools.count():
            writer.wait_for(readers=1)
            writer.send_array(np.full(random.Random(number).choice(_COUNTS), number))


def _read(url: str, received: Any) -> None:
    """It exits with 0 only if the writer's death ends it, and all that it had was sound."""
    kept: list[tuple[int, Any]] = []
    with contextlib.suppress(ConnectionError):
        reader = lanebench.subscribe(url, wait="block")
        while True:
            with reader.receive_array() as array:
                kept = [*kept[-2:], (kept[-1][0] + 1 if kept else int(array[0]), array)]
            for number, each in kept:
                whole = len(each) == random.Random(number).choice(_COUNTS)
                if not (whole and each.min() == each.max() == number):
                    sys.exit("a message is torn, missing or changed")
            received.value += 1


def _start(target: Any, *arguments: object) -> BaseProcess:
    process = _FORK.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def _pool_bytes(pid: int | None) -> int:
    links = Path(f"/proc/{pid}/fd").iterdir()
    with contextlib.suppress(OSError):
        return max(each.stat().st_blocks * 512 for each in links if "pool" in str(each.readlink()))
    return sys.maxsize


def kill_at_random(kills: int) -> Outcome:
    outcome, rng, url = Outcome(), random.Random(0), f"shm://kills-{os.getpid()}"
    readers: dict[BaseProcess, Any] = {}

    def end(process: BaseProcess) -> None:
        process.kill()
        process.join()
        readers.pop(process, None)
        outcome.torn += (process.exitcode or 0) > 0

    def fill_up() -> None:
        """Every reader must then get another message."""
        while len(readers) < _READERS:
            received = _FORK.RawValue("q")
            readers[_start(_read, url, received)] = received
        deadline = time.monotonic() + _PATIENCE_S
        for process, received in readers.items():
            before = received.value
            while received.value == before and process.is_alive() and time.monotonic() < deadline:
                time.sleep(0.001)
        outcome.hung += time.monotonic() >= deadline

    writer = _start(_write, url)
    try:
        for count in range(1, kills + 1):
            fill_up()
            time.sleep(rng.random() * 0.01)
            if count % 100 == 0 or count == kills:
                for reader in list(readers):
                    end(reader)
                deadline = time.monotonic() + _PATIENCE_S
                while (left := _pool_bytes(writer.pid)) > LASTING_BYTES:
                    if time.monotonic() >= deadline:
                        break
                    time.sleep(0.05)
                outcome.left_bytes = max(outcome.left_bytes, left)
            elif rng.random() < 0.7:
                end(rng.choice(list(readers)))
            else:
                end(writer)
                for reader in list(readers):
                    reader.join(_PATIENCE_S / 2)
                    outcome.hung += reader.is_alive()
                    end(reader)
                writer = _start(_write, url)
    finally:
        for process in (writer, *readers):
            end(process)
    return outcome


def run(bench: Bench) -> None:
    outcome = kill_at_random(kills := bench.runs or _KILLS)
    bench.report(f"{kills} kills: readers with a wrong message", outcome.torn, Target(most=0))
    bench.report(f"{kills} kills: hangs", outcome.hung, Target(most=0))
    bench.report(
        f"{kills} kills: MiB in a writer's pool once its readers are dead",
        outcome.left_bytes / MIB,
        Target(most=LASTING_BYTES / MIB),
        f"a pool keeps up to {format_size(LASTING_BYTES)}, and ends with its last process",
    )
