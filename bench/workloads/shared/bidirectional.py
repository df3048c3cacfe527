"""--bidirectional, which a stream and the one-sided transfers take."""

from lanebench.bench.engine.case import Case
from lanebench.errors import UsageError
from lanebench.settings import SWITCH, Role, Setting

BIDIRECTIONAL = Setting(
    "bidirectional",
    SWITCH,
    "Stream, put or get both ways at once.",
    "off",
    role=Role.CASE,
    many=False,
    label=lambda both: "both ways" if both else "one way",
)


def require_unpaced(case: Case) -> None:
    if case.get(BIDIRECTIONAL) and case.rate:
        raise UsageError(
            "--bidirectional runs flat out, and so has no --rate.",
            "Leave one out. For paced messages both ways, use --workload pingpong.",
        )
