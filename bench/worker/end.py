"""The calls that the driver makes on a worker, in the order that it makes them."""

import mmap
import os
import re
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from lanebench.bench import lanes, numa, workloads
from lanebench.bench.case import MODEL, STORAGE, Case
from lanebench.bench.limits import Disturbance, read_text
from lanebench.bench.worker.client import Client, Storage
from lanebench.bench.worker.server import Server
from lanebench.bench.workloads.base import Pass
from lanebench.native.core import ffi, lib
from lanebench.transports import registry
from lanebench.transports.base import Report
from lanebench.transports.channel import Channel
from lanebench.transports.wire import Frame

_FLOOR_LIMIT_NS = 200_000_000
_LEAST_FLOOR_BLOCKS = 8


class Runner(Protocol):
    def run(self, plan: Pass) -> list[Frame]:
        """One measurement for each client or server thread."""


class End:
    def __init__(self, cpus: list[int], descriptors: list[int]) -> None:
        self._cpus, self._descriptors = cpus, descriptors
        self._open = ExitStack()
        self._channels: list[Channel] = []
        self._facts: dict[str, Any] = {}
        self._binding: numa.Binding | None = None
        self._runner: Runner

    def prepare(
        self, case: Frame, role: str, index: int, secret: str | None, host: str, port: int
    ) -> str | None:
        """Do all the slow set-up. A server listens on `host`, and returns its address."""
        self._case, self._role, self._index = Case.from_json(case), role, index
        self._secret = secret
        self._workload = workloads.load(self._case.workload)
        self._data = self._take_memory(mmap.PROT_READ) if self._descriptors else memoryview(b"")
        if role == "server" or not lanes.has_server(self._case):
            self._workload.check_server(self._case)
            self._binding = numa.Binding(self._case, self._cpus[0])
            with self._binding.allocating():
                self._service = self._workload.service(self._case)
            if store := self._service.store:
                self._binding.hold("table", store.rows)
            self._facts |= self._service.facts
        if self._case.layer == STORAGE:
            self._runner = Storage(self._case, self._service, self._data, tuple(self._cpus))
            return None
        self._transport = registry.load(self._case.transport)
        self._options = lanes.options_for(self._case, secret)
        if self._case.layer == MODEL and role == "client":
            from lanebench.bench.worker.model import Trainer

            self._trainer = Trainer(self._case, index, self._data)
        elif role == "client":
            self._script = self._workload.script(self._case, index, self._data)
        if role == "client" and lanes.has_server(self._case):
            return None
        self._transport.check(self._options)
        address = self._transport.fresh_address(host, port)
        self._listener = self._open.enter_context(self._transport.listen(address, self._options))
        return self._listener.address

    def connect(self, address: str | None) -> None:
        case = self._case
        if case.layer != STORAGE and self._role == "server":
            self._runner = self._accept()
        elif case.layer != STORAGE:
            channel = self._keep(self._transport.connect(address or "", self._options))
            if case.layer == MODEL:
                self._runner = self._trainer.over(channel)
            else:
                inline = None if lanes.has_server(case) else self._accept()
                self._runner = Client(case, self._script, channel, inline)
        self._disturbance = Disturbance.read(self._cpus)

    def floor(self) -> float | None:
        """The bare round trip between this CPU and the other end's. The client leads."""
        lines = ffi.from_buffer(self._take_memory(mmap.PROT_READ | mmap.PROT_WRITE))
        until_ns = time.monotonic_ns() + _FLOOR_LIMIT_NS
        if self._role == "server":
            lib.floor_follow(lines, until_ns)
            return None
        times_ns = ffi.new("double[]", lib.FLOOR_BLOCKS)
        blocks = lib.floor_lead(lines, times_ns, until_ns)
        return sorted(times_ns[0:blocks])[blocks // 2] if blocks >= _LEAST_FLOOR_BLOCKS else None

    def run(self, name: str, duration_s: float | None, count: int | None) -> list[Frame]:
        return self._runner.run(Pass(name, duration_s, count))

    def report(self) -> Frame:
        reports = [channel._report() for channel in self._channels] or [Report()]
        warnings = Disturbance.read(self._cpus).warnings_since(self._disturbance)
        peak = re.search(r"VmHWM:\s*(\d+)", read_text(Path("/proc/self/status")))
        pages, misplaced = self._binding.report() if self._binding else ({}, [])
        warnings += misplaced
        return {
            "cpus": self._cpus,
            "facts": self._facts | pages,
            "lane": dict(reports[0].facts),
            "warnings": [*warnings, *(each for report in reports for each in report.warnings)],
            "emulated": reports[0].emulated,
            "link_bytes_per_s": reports[0].link_bytes_per_s,
            "clock_cost_ns": lib.clock_cost_ns(),
            "peak_rss_bytes": int(peak[1]) * 1024 if peak else None,
        }

    def close(self) -> None:
        self._open.close()

    def _keep(self, channel: Channel) -> Channel:
        self._channels.append(self._open.enter_context(channel))
        return channel

    def _accept(self) -> Server:
        assert self._binding
        with self._binding.allocating():
            channels = [self._keep(self._listener.accept()) for _ in range(self._case.clients)]
        for channel in channels:
            self._binding.hold("ring", channel._memory)
        return Server(self._case, self._service, channels, tuple(self._cpus))

    def _take_memory(self, protection: int) -> memoryview:
        """Map what came with this call."""
        descriptor = self._descriptors.pop()
        try:
            return memoryview(mmap.mmap(descriptor, 0, prot=protection))
        finally:
            os.close(descriptor)
