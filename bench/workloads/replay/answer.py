"""The answer for a captured program: what its requests take, and what each transport would save."""

from collections.abc import Iterator, Sequence

import msgspec

from lanebench.bench.engine.analysis import names, ranking
from lanebench.bench.engine.analysis.elements import Line
from lanebench.bench.engine.record.others import SHARED_CPU_CODES
from lanebench.bench.engine.record.types import Record, Result
from lanebench.bench.workloads.replay.result import PREDICTION, Prediction, closeness
from lanebench.units import format_time

#: A saving below this share of a request is not worth a change of transport.
_MATTERS = 0.05
_MOST_ANSWERS = 3
_PLAIN_NAMES = {"uds": "a Unix socket", "tcp": "TCP", "shm": "shared memory", "rdma": "RDMA"}
_WAYS = {"spin": " if each end spins on a core", "adaptive": " if each end spins before it sleeps"}


def lines(record: Record) -> Iterator[Line]:
    predicted = [each for each in record.results if PREDICTION.get(each)]
    groups = ranking.grouped(predicted, ranking.contest_keys())
    differing = names.telling([group[0] for group in groups], ranking.contest_keys())
    for group in groups[:_MOST_ANSWERS]:
        if own := next((each for each in group if PREDICTION.of(each).is_own), None):
            where = ", ".join(names.words(own, differing))
            others = [each for each in group if not PREDICTION.of(each).is_own]
            yield Line(f"With {where}: " * bool(where) + " ".join(_gains(own, others)), "strong")
            yield Line(_fidelity(own))


def saving(prediction: Prediction) -> str:
    """With its interval, if it has one."""
    ends = " to ".join(map(_signed, prediction.ci95 or ()))
    return _signed(prediction.saving_ns) + f" ({ends})" * bool(ends)


def _gains(own: Result, others: Sequence[Result]) -> Iterator[str]:
    captured_ns, transport_ns = PREDICTION.of(own).captured_ns, PREDICTION.of(own).transport_ns
    share = f"of which the transport is {format_time(transport_ns)}"
    if transport_ns > (1 - _MATTERS) * captured_ns:
        share = "and nearly all of that is the transport"
    yield f"Your requests take {format_time(captured_ns)}, {share}."
    if not others:
        return
    # Without an interval, all that is known is that no lane can save more than the transport takes.
    hope_ns = max((PREDICTION.of(each).ci95 or (0, transport_ns))[1] for each in others)
    if hope_ns < _MATTERS * captured_ns:
        most = f"more than {format_time(hope_ns)}" if hope_ns > 0 else "anything"
        yield f"No transport that was tried would save {most}: the gain is too small to matter."
        return
    keys = [key for key in names.telling(others, ranking.lane_keys(others)) if key != "wait"]
    # The smallest change to the program comes first.
    order = sorted(others, key=lambda it: (it.case.wait != "block", it.case.transport != "uds"))
    for result in order:
        yield _gain(result, names.words(result, [key for key in keys if key != "transport"]))
    if not any((PREDICTION.of(each).ci95 or (0, 0))[0] > 0 for each in others):
        yield "No saving is certain yet: more trials (--repeat) would tell."


def _gain(result: Result, settings: Sequence[str]) -> str:
    prediction, transport = PREDICTION.of(result), result.case.transport
    name = _PLAIN_NAMES.get(transport, f"the lane {transport}")
    name = name[0].upper() + name[1:] + f" ({', '.join(settings)})" * bool(settings)
    way = _WAYS.get(result.case.wait or "", "")
    if prediction.saving_ns >= 0:
        return f"{name} would save {saving(prediction)}{way}."
    ends = prediction.ci95 and (-prediction.ci95[1], -prediction.ci95[0])
    cost = msgspec.structs.replace(prediction, saving_ns=-prediction.saving_ns, ci95=ends)
    return f"{name} would cost {saving(cost)} more{way}."


def _fidelity(own: Result) -> str:
    replayed = (
        f"The replay on {own.case.transport}, which stands for {PREDICTION.of(own).endpoint},"
    )
    p50 = format_time(own.latency_ns.p50 or 0)
    said = f"{replayed} takes {p50}: {closeness(own) or 0:.2f} times the captured latency."
    disturbed = any(each.code in SHARED_CPU_CODES for each in own.warnings)
    return said + " It was disturbed by other work, so these figures may be far off." * disturbed


def _signed(time_ns: float) -> str:
    return "-" * (time_ns < 0) + format_time(abs(time_ns))
