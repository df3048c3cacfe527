"""A bare loop on the calls that our nixl and mooncake lanes make, with nothing of lanebench's.

Usage: _bare_engine.py ENGINE get|put SIZE CLIENT_CPU OWNER_CPU. It prints the mean time in ns.
"""

import ctypes
import importlib
import mmap
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

_WARM_UP_S, _RUN_S, _LIMIT_S = 0.05, 0.2, 60


def _buffer(size: int) -> tuple[mmap.mmap, int]:
    """On huge pages if it is large, as the lanes' memory is."""
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.write(b"x" * size)
    return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _start(engine: str, name: str, address: int, size: int, cpu: int) -> tuple[Any, Any]:
    """The engine, and what its peer needs to reach it. Only the calling thread is pinned."""
    if engine == "nixl":
        nixl = importlib.import_module("nixl_cu12")
        agent = nixl.nixl_agent(name, nixl.nixl_agent_config(enable_prog_thread=False))
        agent.register_memory([(address, size, 0, "")], "DRAM")
        card = agent.get_agent_metadata()
    else:
        agent = importlib.import_module("mooncake.engine").TransferEngine()
        assert not agent.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
        assert not agent.register_memory(address, size)
        card = f"127.0.0.1:{agent.get_rpc_port()}"
    os.sched_setaffinity(0, [cpu])
    return agent, card


def _own(engine: str, size: int, cpu: int, pipe: Connection) -> None:
    _memory, address = _buffer(size)
    agent, card = _start(engine, "owner", address, size, cpu)
    pipe.send((card, address))
    end = time.monotonic() + _LIMIT_S
    while engine == "nixl" and time.monotonic() < end:
        agent.get_new_notifs()
    time.sleep(max(end - time.monotonic(), 0))


def _transfer(
    engine: str, agent: Any, card: Any, put: bool, near: int, far: int, size: int
) -> Callable[[], None]:
    if engine == "mooncake":
        submit = agent.batch_transfer_async_write if put else agent.batch_transfer_async_read

        def batch() -> None:
            assert not agent.get_batch_transfer_status([submit(card, [near], [far], [size])])

        return batch
    lists = [agent.get_xfer_descs([(address, size, 0)], "DRAM") for address in (near, far)]
    request = agent.initialize_xfer(
        "WRITE" if put else "READ", *lists, agent.add_remote_agent(card)
    )

    def post() -> None:
        state = agent.transfer(request)
        while state == "PROC":
            state = agent.check_xfer_state(request)
        assert state == "DONE"

    return post


def _mean_ns(transfer: Callable[[], None], duration_s: float) -> float:
    count, start_ns = 0, time.monotonic_ns()
    while (spent_ns := time.monotonic_ns() - start_ns) < duration_s * 1e9:
        transfer()
        count += 1
    return spent_ns / count


def main(engine: str, workload: str, size: int, client_cpu: int, owner_cpu: int) -> None:
    os.environ.setdefault("MC_LOG_LEVEL", "ERROR")
    ours, theirs = multiprocessing.Pipe()
    owner = multiprocessing.Process(target=_own, args=(engine, size, owner_cpu, theirs))
    owner.start()
    try:
        _memory, near = _buffer(size)
        agent, _ = _start(engine, "client", near, size, client_cpu)
        assert ours.poll(_LIMIT_S)
        card, far = ours.recv()
        transfer = _transfer(engine, agent, card, workload == "put", near, far, size)
        _mean_ns(transfer, _WARM_UP_S)
        print(_mean_ns(transfer, _RUN_S), flush=True)
    finally:
        owner.kill()
    os._exit(0)  # an engine whose peer has gone is slow to close


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
