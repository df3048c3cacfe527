"""The cases of `broadcast`. The writer takes the server's seat, and each reader a client's."""

import struct

from lanebench.bench.engine.case import MAX_LINKS, Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.workload import Input, Spec
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.errors import ConfigurationError, InapplicableError, UsageError
from lanebench.settings import COUNT, TIME, Role, Setting

#: A reader's receipt for a message: the reader's number, and when it had the message.
RECEIPT = struct.Struct("<2Q")
#: The key in `phases_ns` of the writer's CPU time in its sends. Each reader's key is its number.
SENDING = "sending"

# fmt: off
READERS = Setting(
    "readers", COUNT, "For broadcast: reading processes.", "4",
    limits=(1, MAX_LINKS), role=Role.CASE, label="{} reader{s}")
SLOW_READER = Setting[float | None](
    "slow_reader", TIME, "For broadcast: the last reader sleeps this long over each message.",
    limits=(0, 60), role=Role.CASE, key="slow_reader_s", label="one reader {} late")
# fmt: on


class Broadcast(devices.Buffered):
    """An operation is one message. The next is sent when every reader has had it."""

    title = "broadcasts"
    settings = (Case.size_bytes, READERS, SLOW_READER, *devices.SETTINGS)
    defaults = {Case.loop: "python"}
    implied_by = (READERS, SLOW_READER)

    def narrow(self, case: Case) -> Case:
        if case.clients > 1:
            raise UsageError("a broadcast has readers, and no --clients.", "Use --readers.")
        return super().narrow(case).replace(clients=case[READERS], server_threads=1)

    def settle(self, case: Case, given: Input) -> Case:
        return case.replace(depth=1, rate=None, think_time_s=0)

    def describe(self, case: Case) -> Spec:
        spec = Spec(
            message_bytes=max(case.size_bytes, RECEIPT.size),
            marker_bytes=0 if case.size_bytes else 1,
            memory_flags="--size or --readers",
            all_take_part=True,
            manners=(Manner.IN_PLACE,),
            hidden_stages={"codec": "a broadcast counts any serialising as copy"},
        )
        return devices.with_buffers(case, spec)

    def is_about_latency(self, case: Case) -> bool:
        return True

    def check(self, case: Case) -> None:
        if case.is_null:
            raise InapplicableError("a broadcast needs processes, and null has one.", "Use shm.")
        super().check(case)
        if case.loop != "python":
            raise ConfigurationError(
                "broadcast measures the library's publisher, which is called from Python.",
                "Leave out --loop native.",
            )
        if (dawdle_s := case.get(SLOW_READER) or 0) >= case.timeout_s:
            cause = f"--slow-reader is {dawdle_s:g} s, and --timeout is {case.timeout_s:g} s."
            raise ConfigurationError(cause, "Raise --timeout.")
