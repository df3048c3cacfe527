"""The cases of `pingpong`, which echoes or answers each message, and of `stream`."""

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.workload import Input, Spec
from lanebench.bench.workloads.shared.bidirectional import BIDIRECTIONAL, require_unpaced
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.bench.workloads.shared.service import REPLY_SIZE, SERVER_TIME, ServerTime
from lanebench.errors import ConfigurationError
from lanebench.native.bindings import lib

#: An open loop's requests in flight: enough to keep a distant server busy, yet no more work than
#: it can soon finish when it has fallen behind.
_LEAST_OPEN_DEPTH, _MOST_OPEN_DEPTH, _MOST_QUEUED_NS = 8, 256, 20_000_000


def sizes_of(case: Case) -> tuple[int, int]:
    """The sizes of a ping-pong's request and of its reply."""
    reply_bytes = case.get(REPLY_SIZE)
    return case.size_bytes, case.size_bytes if reply_bytes is None else reply_bytes


def _fitting_slots(case: Case, size_bytes: int) -> int:
    from lanebench.transports.library import registry  # slow, and --help does without it

    slots = min(registry.load(lane).slots_for_stream(size_bytes) for lane in case.lanes)
    return min(slots, devices.MOST_STREAM_SLOTS) if devices.uses_torch(case) else slots


class PingPong(devices.Buffered):
    title = "round trips"
    settings = (Case.size_bytes, REPLY_SIZE, SERVER_TIME, *devices.SETTINGS)
    defaults = {Case.depth: ""}

    def settle(self, case: Case, given: Input) -> Case:
        """A service's users do not wait for each other, so its paced requests do not either."""
        described = (case.get(REPLY_SIZE), case.get(SERVER_TIME)) != (None, None)
        is_open = case.rate and (described or case.arrivals == "poisson") and not case.think_time_s
        if case.depth or not is_open:
            return case.replace(depth=case.depth or 1)
        queued = _MOST_QUEUED_NS // max(ServerTime.of(case).mean_ns, 1)
        depth = min(max(queued, _LEAST_OPEN_DEPTH), _MOST_OPEN_DEPTH)
        slots = case.slots or min(depth, _fitting_slots(case, max(sizes_of(case))))
        return case.replace(depth=depth, slots=slots)

    def describe(self, case: Case) -> Spec:
        spec = Spec(
            message_bytes=max(sizes_of(case)),
            reply_bytes=case.get(REPLY_SIZE),
            marker_bytes=0 if case.size_bytes else 1,
            wire_bytes=sum(sizes_of(case)),
            memory_flags="--size, --reply-size or --slots",
            overlaps=case.depth > 1,
            shares_copies=case.depth == case.clients == 1,
            manners=(Manner.IN_PLACE,),
        )
        return devices.with_buffers(case, spec)

    def is_about_latency(self, case: Case) -> bool:
        return case.depth == case.clients == 1

    def check(self, case: Case) -> None:
        super().check(case)
        if (longest_s := ServerTime.of(case).longest_s * case.clients) >= case.timeout_s:
            raise ConfigurationError(
                f"with --server-time {case[SERVER_TIME]} a reply can take {longest_s:g} s, and "
                f"--timeout is {case.timeout_s:g} s.",
                "Raise --timeout.",
            )


class Stream(devices.Buffered):
    """Under --rate each message is acknowledged, which gives a latency on the client's clock."""

    title = "streams"
    settings = (Case.size_bytes, BIDIRECTIONAL, *devices.SETTINGS)
    implied_by = (BIDIRECTIONAL,)

    def settle(self, case: Case, given: Input) -> Case:
        require_unpaced(case)
        fitting = _fitting_slots(case, case.size_bytes)
        slots = case.slots or (case.depth if case.depth > 1 else fitting)
        return case.replace(
            slots=slots,
            depth=slots if case.rate and case.depth == 1 else case.depth,
            think_time_s=case.think_time_s if case.rate else 0,
        )

    def describe(self, case: Case) -> Spec:
        spec = Spec(
            message_bytes=max(case.size_bytes, int(lib.ACK_BYTES)),
            marker_bytes=0 if case.size_bytes else 1,
            wire_bytes=case.size_bytes,
            # Between hosts an unpaced stream has no latency to lose by sleeping in its gaps, and
            # spinning there takes CPU time from the kernel's network work, or a software device's.
            usual_wait="adaptive" if case.peer and not case.rate else "spin",
            overlaps=True,
            shares_copies=case.clients == 1 and not (case.rate or case.get(BIDIRECTIONAL)),
            manners=() if case.get(BIDIRECTIONAL) else (Manner.IN_PLACE,),
        )
        return devices.with_buffers(case, spec)
