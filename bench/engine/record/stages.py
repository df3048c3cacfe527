"""Where one operation's time goes: what it saves to leave each thing out, in paired blocks.

    queue = latency - the time of an operation that waits behind no other
    sync  = the time of an empty operation, less its slot, codec and device
    copy  = what the payload adds to that, less its serve, wire, codec and device

`slot`, `serve`, `codec` and `device` cannot be left out, so they are stamped, in separate blocks.
Server time is counted as it is spent, and taken off each block: it may differ from one to the next.
So is time that others took. Where that cannot be done, a time is NaN, and its stage has no figure.
"""

import math
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.record.figures import STAGES, Figures, Stages
from lanebench.bench.engine.record.others import TIME_SLICE_NS, Taken, taken_from
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.protocol import EndReport, Measurement
from lanebench.bench.engine.workload import spec_of

ByManner = Mapping[Manner, Sequence[Block]]
#: A copy that takes this many empty operations' time hardly depends on what a wake-up costs.
_MANY_WAKES = 10


@dataclass(frozen=True)
class Splitter:
    case: Case
    client: EndReport
    server: EndReport
    local: bool
    #: Whether the server spent server time.
    works: bool = False
    #: Whether others used its CPUs during the trial.
    disturbed: bool = False

    @property
    def serial(self) -> bool:
        """Whether one operation's steps follow each other, once other requests are left out."""
        return bool(self.case.rate) or not spec_of(self.case).overlaps

    def absent(self) -> dict[str, str]:
        """The stages that have no figure, each with the reason."""
        case = self.case
        if reason := spec_of(case).unsplit:
            return dict.fromkeys(STAGES, reason)
        reasons = dict(spec_of(case).hidden_stages)
        if not spec_of(case).on_device:
            reasons["device"] = "its payloads stay in host memory"
        if not case.has_lane:
            stages = ("slot", "sync", "wire", "codec")
            return reasons | dict.fromkeys(stages, "this layer has no transport")
        if not (case.layer.has_store or self.works):
            reasons["serve"] = "this layer has no store"
        if not any(needs.capabilities(lane).codec for lane in case.lanes):
            reasons["codec"] = "this transport does not serialise"
        if self.local or not any(needs.capabilities(lane).crosses_hosts for lane in case.lanes):
            reasons["wire"] = "both ends are on one host"
        elif not self.serial or not case.peer:
            reasons["wire"] = "the ends overlap, so time on the wire is in copy"
        elif self._wire_ns() is None:
            reasons["wire"] = "the link's rate is unknown, so copy includes the wire"
        for lane in case.lanes:
            reasons |= needs.capabilities(lane).hidden_stages
        return reasons

    def notes(self) -> dict[str, str]:
        notes = {"wire": "computed: bytes over the link's rate"}
        for lane in self.case.lanes:
            notes |= needs.capabilities(lane).stage_notes
        return notes | self.absent()

    def time_ns(self, block: Block) -> float:
        """One operation's time, without its wait to be sent, the programs' work or others' time."""
        asked, work_ns, taken = block.asked, _work_ns([block]), self._taken(block)
        if not (taken.exact or taken.slight):
            return math.nan
        if self.serial:
            apart_ns = asked.lag_ns + asked.outside_ns + taken.time_ns * taken.exact
            return (asked.latency.sum_ns - apart_ns) / asked.ops - work_ns
        return asked.window_ns / asked.ops - self.case.think_time_s * 1e9 - work_ns

    def others_ns(self, blocks: Sequence[Block]) -> float:
        """What others took from one operation of these blocks."""
        return sum(self._taken(it).time_ns for it in blocks) / sum(it.asked.ops for it in blocks)

    def split(self, blocks: ByManner) -> dict[str, float]:
        """Each stage's time. Noise can take a small one below zero.

        A stage is left out if a kind of block is missing, and is NaN if others' time hides it.
        """
        full = blocks.get(Manner.ALONE) or blocks[Manner.HEADLINE]
        full_ns = _median(map(self.time_ns, full))
        if not blocks.get(Manner.STAMPED):
            return {}
        store = blocks.get(Manner.STORE) or blocks[Manner.STAMPED]
        has_store = self.case.layer.has_store
        stages = {"serve": self._stamped_ns("serve", store, server=True) if has_store else 0}
        if not self.case.has_lane:
            stages["copy"] = full_ns - stages["serve"]
        elif blocks.get(Manner.EMPTY) and blocks.get(Manner.EMPTY_STAMPED):
            stages |= self._lane_stages(blocks, full, stages["serve"])
        stages["serve"] += _work_ns(blocks[Manner.HEADLINE])
        if (queue_ns := self._queue_ns(blocks, full_ns)) is not None:
            stages["queue"] = math.nan if self._queued_for_others(blocks, queue_ns) else queue_ns
        return {name: time_ns for name, time_ns in stages.items() if name not in self.absent()}

    def time_left(self, blocks: ByManner, manner: Manner) -> float | None:
        """The share of an operation's time that remains when it is played in this manner.

        A paced case is compared without its queue, which grows with the length of a block.
        """
        if not blocks.get(manner):
            return None
        usual = (self.case.rate and blocks.get(Manner.ALONE)) or blocks[Manner.HEADLINE]
        work_ns = _work_ns(usual)

        def left(old_ns: float, new_ns: float) -> float:
            return max(new_ns + work_ns, 1) / max(old_ns + work_ns, 1)

        return None if math.isnan(share := self._paired(usual, blocks[manner], left)) else share

    def add_stamps(self, figures: Figures, blocks: ByManner) -> None:
        """What the pass that is stamped at every boundary shows."""
        for block in [it for it in blocks.get(Manner.STAMPED, ()) if self._taken(it).slight][:1]:
            asked, absent = block.asked, self.absent()
            spent_ns = {
                name: it / asked.ops for name, it in asked.spent_ns.items() if name != "idle"
            }
            stamps = sum(count for name, count in asked.stamps.items() if name != "idle")
            figures.stamped_mean_ns = sum(spent_ns.values())
            figures.stamp_cost_ns = stamps * self.client.clock_cost_ns / asked.ops
            gap_ns = self.time_ns(block) - _median(map(self.time_ns, blocks[Manner.HEADLINE]))
            figures.stamp_gap_ns = None if math.isnan(gap_ns) else gap_ns
            serving = block.answered if block.servers else asked
            figures.server_stages_ns = own_stages(serving, asked.ops, absent)

    def _taken(self, block: Block) -> Taken:
        return taken_from(block, self.serial) if self.disturbed else Taken()

    def _lane_stages(
        self, blocks: ByManner, full: Sequence[Block], serve_ns: float
    ) -> dict[str, float]:
        absent, empty = self.absent(), blocks[Manner.EMPTY_STAMPED]
        payload_ns = self._paired(full, blocks[Manner.EMPTY], lambda whole, bare: whole - bare)
        empty_ns = _median(map(self.time_ns, blocks[Manner.EMPTY]))
        slot_ns = 0 if "slot" in absent else self._stamped_ns("slot", empty, self.serial)
        codec_ns = self._stamped_ns("codec", blocks[Manner.STAMPED], self.serial)
        empty_codec_ns = self._stamped_ns("codec", empty, self.serial)
        wire_ns = 0 if "wire" in absent else self._wire_ns() or 0
        slot_ns = min(slot_ns, empty_ns)
        copy_ns = payload_ns - serve_ns - wire_ns - (codec_ns - empty_codec_ns)
        device_ns = empty_device_ns = 0.0
        if "device" not in absent:
            # Where the two ends' copies overlap, they cannot save more than the time that is left.
            empty_device_ns = min(self._device_ns(empty), empty_ns - slot_ns - empty_codec_ns)
            device_ns = min(self._device_ns(blocks[Manner.STAMPED]), copy_ns + empty_device_ns)
            copy_ns -= device_ns - empty_device_ns
        # A wake-up on a CPU that others keep busy does not cost what it does on an idle one. It is
        # most of a quick empty operation, and a short copy overlaps with it.
        wakes = self.disturbed and self.case.wait != "spin" and empty_ns < TIME_SLICE_NS
        return {
            "slot": slot_ns,
            "sync": math.nan if wakes else empty_ns - slot_ns - empty_codec_ns - empty_device_ns,
            "copy": math.nan if wakes and copy_ns < _MANY_WAKES * empty_ns else copy_ns,
            "wire": wire_ns,
            "codec": codec_ns,
            "device": device_ns,
        }

    def _device_ns(self, blocks: Sequence[Block]) -> float:
        """That of both ends, or if they work at the same time, that of the busier one."""
        both_ns, client_ns = (self._stamped_ns("device", blocks, it) for it in (True, False))
        return both_ns if self.serial else max(client_ns, both_ns - client_ns)

    def _queue_ns(self, blocks: ByManner, full_ns: float) -> float | None:
        for timed in blocks.get(Manner.TIMED, ()):
            return timed.asked.mean_lag_ns
        asked = [block.asked for block in blocks[Manner.HEADLINE]]
        ops = sum(each.ops for each in asked)
        if not asked[0].latency.counts:
            return None
        if self.serial and Manner.ALONE not in blocks:
            return sum(each.lag_ns for each in asked) / ops
        mean_ns = sum(each.latency.sum_ns - each.outside_ns for each in asked) / ops
        return mean_ns - _work_ns(blocks[Manner.HEADLINE]) - full_ns

    def _queued_for_others(self, blocks: ByManner, queue_ns: float) -> bool:
        """Whether others may have made much of the queue: one interruption delays all behind it."""
        queued = blocks.get(Manner.TIMED) or blocks[Manner.HEADLINE]
        waited_ns = _median(it.asked.waited_ns + it.answered.waited_ns for it in queued)
        return self.disturbed and bool(queue_ns) and waited_ns > queue_ns / 4

    def _paired(
        self, ones: Sequence[Block], others: Sequence[Block], of: Callable[[float, float], float]
    ) -> float:
        """The median over the rounds that have both; or if there are none, of the two medians."""
        times = [
            {it.round: time_ns for it in side if not math.isnan(time_ns := self.time_ns(it))}
            for side in (ones, others)
        ]
        if not all(times):
            return math.nan
        pairs = [(time_ns, times[1][n]) for n, time_ns in times[0].items() if n in times[1]]
        medians = [statistics.median(side.values()) for side in times]
        return statistics.median(of(*pair) for pair in pairs or [(medians[0], medians[1])])

    def _stamped_ns(self, stage: str, blocks: Sequence[Block], server: bool) -> float:
        """A stage's time by its stamps, less the one read of the clock that each interval holds.

        Stamps book an interruption to whichever stage it fell in. If others took much from every
        block, the quickest is believed, unless even that one is longer than a whole operation.
        """

        def of(end: Measurement, report: EndReport) -> float:
            return end.spent_ns.get(stage, 0) - end.stamps.get(stage, 0) * report.clock_cost_ns

        found = [
            (it, (of(it.asked, self.client) + server * of(it.answered, self.server)) / it.asked.ops)
            for it in blocks
        ]
        if sound := [time_ns for it, time_ns in found if not time_ns or self._taken(it).slight]:
            return statistics.median(sound)
        return min(
            (time_ns for it, time_ns in found if time_ns <= self.time_ns(it)), default=math.nan
        )

    def _wire_ns(self) -> float | None:
        rates = [end.link_bytes_per_s for end in (self.client, self.server) if end.link_bytes_per_s]
        wire_bytes = spec_of(self.case).wire_bytes
        return wire_bytes / min(rates) * 1e9 if rates and wire_bytes is not None else None


def _median(times_ns: Iterable[float]) -> float:
    """The median of those that are known, or NaN if none is."""
    return statistics.median([each for each in times_ns if not math.isnan(each)] or [math.nan])


def _work_ns(blocks: Sequence[Block]) -> float:
    """The server time of one operation."""
    return sum(it.answered.work_ns for it in blocks) / sum(it.asked.ops for it in blocks)


def own_stages(end: Measurement, ops: int, absent: Collection[str]) -> Stages:
    """One end's stamps. Waiting, and whatever has no stage of its own, is part of sync."""
    stamped = ("slot", "sync", "copy", "serve", "codec", "device")
    spent_ns = {name: 0.0 for name in stamped if name not in absent}
    for name, time_ns in end.spent_ns.items():
        if name != "idle" and (stage := name if name in spent_ns else "sync") in spent_ns:
            spent_ns[stage] += time_ns / ops
    return Stages(**spent_ns)
