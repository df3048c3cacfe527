"""`stream --bidirectional`: both ends send at once. Its runners are in worker/duplex.py."""

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.workload import Input
from lanebench.bench.workloads.echo import workload as echo
from lanebench.errors import UsageError
from lanebench.settings import SWITCH, Role, Setting

BIDIRECTIONAL = Setting(
    "bidirectional",
    SWITCH,
    "Stream both ways at once.",
    "off",
    role=Role.CASE,
    many=False,
    label=lambda both: "both ways" if both else "one way",
)


class Stream(echo.Stream):
    settings = (*echo.Stream.settings, BIDIRECTIONAL)  # type: ignore[assignment]
    implied_by = (BIDIRECTIONAL,)

    def settle(self, case: Case, given: Input) -> Case:
        if case.get(BIDIRECTIONAL) and case.rate:
            raise UsageError(
                "--bidirectional streams flat out, and so has no --rate.",
                "Leave one out. For paced messages both ways, use --workload pingpong.",
            )
        return super().settle(case, given)

    def runners(self, case: Case) -> tuple[str, str]:
        return ("leader", "follower") if case.get(BIDIRECTIONAL) else super().runners(case)

    def crowded(self, case: Case) -> bool:
        return case.clients > 1 or super().crowded(case)
