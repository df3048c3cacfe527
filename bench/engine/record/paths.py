"""A result's path: what carried its bytes, for a transport that chooses among several ways."""

from collections.abc import Sequence

from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run.protocol import EndReport
from lanebench.bench.engine.workload import spec_of
from lanebench.errors import ConfigurationError

#: The codes of the warnings that a transport gives about its path.
FALLBACK, CONTRADICTED = "tcp_fallback", "path_contradicted"


def add_path(result: Result, ends: Sequence[EndReport]) -> None:
    """A transport that has only one way says nothing, and its path is its own name."""
    names = [name for end in ends for name in end.path]
    reason = next(filter(None, (end.path_reason for end in ends)), None)
    if not result.case.lanes:
        reason = "the case has no lane of lanebench's"
    if names or not reason:
        own = spec_of(result.case).path
        result.path = "+".join(dict.fromkeys([*(names or result.case.lanes), *own]))
    else:
        result.path_reason = reason


def unexpected(result: Result, expected: Sequence[str]) -> ConfigurationError | None:
    """The error of a lane whose path lacks one of the names that --expect-path gives."""
    if not (expected and result.case.lanes):
        return None
    lane, wanted = result.case.transport, " and ".join(expected)
    if result.path is None:
        cause = f"the path of {lane} is unknown, so it may not be {wanted}: {result.path_reason}."
    elif not {name.lower() for name in expected} <= set(result.path.lower().split("+")):
        cause = f"the path of {lane} was {result.path}, and {wanted} was expected."
    else:
        cause = next((each.message for each in result.warnings if each.code == CONTRADICTED), "")
    remedy = "Check the lane's devices and environment variables, or change --expect-path."
    return ConfigurationError(cause, remedy) if cause else None
