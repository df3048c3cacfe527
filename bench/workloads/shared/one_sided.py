"""Planning the cases in which a client reaches into its server's memory."""

from lanebench.bench.engine.case import Case
from lanebench.errors import InapplicableError
from lanebench.settings import Setting, choice

ACCESS = Setting(
    "access",
    choice("rpc", "one-sided"),
    "rpc asks the server; one-sided reaches into its memory, on a lane with regions.",
    "rpc",
    label="{}",
)


def is_one_sided(case: Case) -> bool:
    return case.get(ACCESS) == "one-sided"


def without_messages(case: Case) -> Case:
    """What says how messages travel has no bearing on a region."""
    return case.replace(verb=None, copy=None)


def has_regions(case: Case) -> bool:
    from lanebench.transports.library import registry  # slow, and --help does without it

    return all(registry.load(lane).capabilities.regions for lane in case.lanes)


def require_regions(case: Case) -> None:
    if not has_regions(case):
        raise InapplicableError(
            f"{case.transport} has no regions: it cannot reach memory without the peer's CPU.",
            "Use --transport shm, rdma, ucx or libfabric.",
        )
