"""The cases of `links`: for each ordered pair of ranks, a small round trip and a stream."""

from dataclasses import replace

from lanebench.bench.engine.case import CLUSTER, WORKERS, Case
from lanebench.bench.engine.workload import Input, Seating, Spec, Workload, load
from lanebench.errors import ConfigurationError, UsageError

ROUND_TRIP_BYTES = 8
_USUAL_DURATION_S = 0.1


class Links(Workload):
    title = "the links"
    settings = (Case.size_bytes,)
    defaults = {Case.size_bytes: "64KiB"}
    cluster_settings = (replace(Case.size_bytes, help="For links: a streamed message. [64KiB]"),)
    seating = Seating.IN_PAIRS

    def settle(self, case: Case, given: Input) -> Case:
        if not case.size_bytes:
            raise UsageError("links cannot find a bandwidth with empty messages.", "Raise --size.")
        case = load("stream").settle(case.replace(depth=1), given)
        if case.duration_s is None and case.count is None:
            case = case.replace(duration_s=_USUAL_DURATION_S)
        # The second look at what stands out does what more trials would, in far less time.
        return case.replace(repeat=case.repeat or 1)

    def describe(self, case: Case) -> Spec:
        return Spec(message_bytes=max(case.size_bytes, ROUND_TRIP_BYTES))

    def check(self, case: Case) -> None:
        if (case.get(WORKERS) or 0) < 2:
            raise ConfigurationError(
                "links needs two ranks or more.",
                "Try: mpiexec -n 4 lanebench cluster --workload links",
            )


def legs(case: Case) -> list[Case]:
    """The round trip and the stream of a pair. `case` has the pair's lane and CPUs."""
    found = []
    for name, size_bytes in (("pingpong", ROUND_TRIP_BYTES), ("stream", case.size_bytes)):
        workload = load(name)
        own = [each for each in workload.settings if each.key not in case.values]
        leg = case.replace(
            **{each.key: each.value_in({}) for each in own},
            **{each.key: None for each in CLUSTER},
            workload=name,
            size_bytes=size_bytes,
            # A card moves every byte either way, and one core's copies would hide a fast link.
            payload="inplace" if case.transport == "rdma" else "copy",
        )
        found.append(workload.settle(leg, Input()))
    return found
