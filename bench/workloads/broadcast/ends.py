"""The ends of `broadcast`. The writer sends as the library's publisher does, and keeps the time."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import Buffer, Connection, Post, Runner, wrong_payload
from lanebench.bench.engine.workload import spec_of
from lanebench.bench.workloads.broadcast.workload import RECEIPT, SENDING, SLOW_READER
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.native.bindings import ffi, lib
from lanebench.transports.interface import instruments

_TAG_BYTES = 8


class _Payloads:
    """The messages of one pass. Each has a tag at both ends, and in a warm-up in every byte."""

    def __init__(self, case: Case, plan: Pass, first: int) -> None:
        self.size_bytes = min(case.size_bytes, _TAG_BYTES) if plan.manner.omit else case.size_bytes
        self._whole = plan.manner.thorough or self.size_bytes < 2 * _TAG_BYTES
        self._seed = runners.tag_seed(case) + first

    def write(self, view: memoryview, number: int) -> None:
        tag = (self._seed + number) % 2**64
        if self._whole:
            lib.payload_fill(ffi.from_buffer(view), len(view), tag)
        else:
            view[:_TAG_BYTES] = view[-_TAG_BYTES:] = tag.to_bytes(_TAG_BYTES, "little")

    def check(self, view: memoryview, number: int) -> None:
        tag = (self._seed + number) % 2**64
        if self._whole:
            right = lib.payload_is_whole(ffi.from_buffer(view), len(view), tag)
        else:
            right = view[:_TAG_BYTES] == view[-_TAG_BYTES:] == tag.to_bytes(_TAG_BYTES, "little")
        if not right or len(view) != self.size_bytes:
            raise wrong_payload()


class _End(Runner):
    def __init__(self, post: Post) -> None:
        super().__init__(post)
        spec = spec_of(self.case)
        self._buffer = Buffer(spec.message_bytes, self.case.seed).view
        self._marker = bytes(spec.marker_bytes)
        #: How many messages the earlier passes had.
        self._done = 0


class Writer(_End):
    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        self._fan, self._latency = instruments.writer_for(self.channels), Recorder()

    def run(self, plan: Pass) -> Turn:
        payloads = _Payloads(self.case, plan, self._done)
        count, duration_ns = runners.limits_of(plan)
        in_place, sums_ns = runners.in_place(self.case, plan), Counter[str]()
        for channel in self.channels:
            channel.recv(math.inf)
        for channel in self.channels:
            channel.send(self._marker)
        instruments.set_probe(self._fan, probe := runners.probe_for(self.case, plan, client=True))
        cpu_start_ns, start_ns = time.process_time_ns(), time.monotonic_ns()
        ops, now_ns = 0, start_ns
        while not ops or (ops < count and now_ns - start_ns < duration_ns):
            sent_ns, cpu_ns = self._send(payloads, ops, in_place)
            arrivals_ns = dict(self._receipts())
            if len(arrivals_ns) != len(self.channels):
                raise wrong_payload()
            lib.histogram_add(self._latency.pointer, max(max(arrivals_ns.values()) - sent_ns, 0))
            sums_ns[SENDING] += cpu_ns
            for reader, arrival_ns in arrivals_ns.items():
                sums_ns[str(reader)] += arrival_ns - sent_ns
            if probe:
                probe.mark("wait")
            ops, now_ns = ops + 1, time.monotonic_ns()
        measurement = Measurement(
            requests=ops * len(self.channels),
            cpu_ns=time.process_time_ns() - cpu_start_ns,
            ops=ops,
            bytes=ops * self.case.size_bytes,
            start_ns=start_ns,
            window_ns=now_ns - start_ns,
            latency=self._latency.take(),
            phases_ns=dict(sums_ns),
        )
        instruments.set_probe(self._fan, None)
        self._done += ops
        for channel in self.channels:
            channel.send(self._marker)
        return Turn([runners.stamped(measurement, probe)])

    def _send(self, payloads: _Payloads, number: int, in_place: bool) -> tuple[int, int]:
        """Returns when the send began, and the CPU time that it took."""
        message = self._buffer[: payloads.size_bytes]
        if not in_place:
            payloads.write(message, number)
        cpu_start_ns, sent_ns = time.process_time_ns(), time.monotonic_ns()
        if in_place:
            with self._fan.reserve(len(message)) as slot:
                payloads.write(slot, number)
        else:
            self._fan.send(message)
        return sent_ns, time.process_time_ns() - cpu_start_ns

    def _receipts(self) -> Iterator[tuple[int, int]]:
        """Each reader's number, and when it had the message by the writer's clock.

        Another host has another clock, so there the time is when the receipt arrives.
        """
        waiting = list(self.channels)
        while waiting:
            ready = waiting[:]
            if self.case.peer and waiting[1:]:
                ready = instruments.wait_any(waiting, self.case.timeout_s) or ready
            for channel in ready:
                if len(receipt := channel.recv()) != RECEIPT.size:
                    raise wrong_payload()
                reader, arrival_ns = RECEIPT.unpack(receipt)
                waiting.remove(channel)
                yield reader, time.monotonic_ns() if self.case.peer else arrival_ns


class Reader(_End):
    """It waits for the writer without a limit of its own, as a server waits for its clients."""

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._number, is_last = post.index, post.index == self.case.clients - 1
        self._dawdle_s = (self.case.get(SLOW_READER) or 0) * is_last

    def run(self, plan: Pass) -> Turn:
        payloads, (channel,) = _Payloads(self.case, plan, self._done), self.channels
        in_place, served = runners.in_place(self.case, plan), Measurement(requests=0)
        self.meet(self._marker)
        # The readers copy to their devices at the same time, so the first speaks for them all.
        stamps = spec_of(self.case).on_device and not self._number
        self.set_probe(probe := runners.probe_for(self.case, plan, False) if stamps else None)
        cpu_start_ns = time.process_time_ns()
        while True:
            if in_place:
                with channel.receive(math.inf) as view:
                    arrival_ns = self._take(view, payloads, served)
            else:
                size_bytes = channel.recv_into(self._buffer, math.inf)
                arrival_ns = self._take(self._buffer[:size_bytes], payloads, served)
            if arrival_ns is None:
                break
            if self._dawdle_s and not plan.untimed:
                time.sleep(self._dawdle_s)
                served.work_ns += (late_ns := time.monotonic_ns() - arrival_ns)
                arrival_ns += late_ns
            channel.send(RECEIPT.pack(self._number, arrival_ns))
        self._done += served.requests
        served.cpu_ns = time.process_time_ns() - cpu_start_ns
        self.set_probe(None)
        return Turn([], [runners.stamped(served, probe)])

    def _take(self, view: memoryview, payloads: _Payloads, served: Measurement) -> int | None:
        """Check a message, and return when it arrived. None if it is the end of the pass."""
        arrival_ns = time.monotonic_ns()
        if len(view) == len(self._marker):
            return None
        payloads.check(view, served.requests)
        served.requests += 1
        return arrival_ns


def client(post: Post) -> Runner:
    if not devices.uses_torch(post.case):
        return Reader(post)
    from lanebench.bench.workloads.shared.devices.messages import BufferedEnd

    return BufferedEnd(post, Reader(post), is_client=True, received_bytes=post.case.size_bytes)


def server(post: Post) -> Runner:
    if not devices.uses_torch(post.case):
        return Writer(post)
    from lanebench.bench.workloads.shared.devices.messages import BufferedEnd

    size_bytes = post.case.size_bytes
    return BufferedEnd(post, Writer(post), is_client=False, sent_bytes=size_bytes, fans_out=True)
