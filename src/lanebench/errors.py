"""The one exception family, and the result status that each member stands for."""

import errno
from collections.abc import Iterable


class LanebenchError(Exception):
    """A failure whose message gives the cause and, on a second line, the remedy."""

    status = "startup"

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n  {remedy}" if remedy else cause)


class UsageError(LanebenchError, ValueError):
    """Bad input, found before anything started. The command line exits 2."""

    status = "configuration"


class ConfigurationError(LanebenchError, ValueError):
    """Settings that this transport or host cannot honour, such as a message over the limit."""

    status = "configuration"


class ClosedError(LanebenchError, ValueError):
    """A closed channel or listener was used."""


class UnavailableError(LanebenchError):
    """A package, device or program that a lane needs is absent."""

    status = "skipped"


class InapplicableError(UnavailableError):
    """A lane has no way to do what a case asks, whatever is installed."""


class UnreachableError(LanebenchError, ConnectionError):
    """Nothing answered at an address, or it refused us."""

    status = "reachability"


class DeadlineError(LanebenchError, TimeoutError):
    """A wait made no progress within its timeout."""

    status = "timeout"


class OutOfMemoryError(LanebenchError, MemoryError):
    """Memory, shared memory or lockable memory ran short."""

    status = "oom"


class PeerLostError(LanebenchError, ConnectionError):
    """The other end closed or died."""

    status = "peer_lost"


class CorruptError(LanebenchError):
    """A message, frame or segment is not what the protocol allows."""

    status = "corrupt"


_BY_STATUS = {
    kind.status: kind
    for kind in (
        ConfigurationError,
        UnavailableError,
        UnreachableError,
        DeadlineError,
        OutOfMemoryError,
        PeerLostError,
        CorruptError,
    )
}


def from_status(status: str, message: str) -> LanebenchError:
    """Rebuild an error that another process reported."""
    return _BY_STATUS.get(status, LanebenchError)(message)


def explain(error: Exception) -> LanebenchError:
    """Give any exception a status and a message that a user can act on."""
    if isinstance(error, LanebenchError):
        return error
    code = getattr(error, "errno", None)
    if isinstance(error, MemoryError) or code == errno.ENOMEM:
        return OutOfMemoryError("memory ran out.", "Lower --size or --slots, or use smaller tables.")
    if code in (errno.EMFILE, errno.ENFILE):
        return LanebenchError("there are too many open files.", "Raise the limit (ulimit -n 1024).")
    return LanebenchError(
        f"{type(error).__name__}: {error}", "Run `lanebench doctor`; if it is content, report this."
    )


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Looks for an optional package without importing it."""
    import importlib.util

    if importlib.util.find_spec(module) is None:
        raise UnavailableError(
            f"{purpose} needs {module}, which is not installed.",
            f'In the lanebench checkout, run: pip install ".[{extra}]"',
        )


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The remedy for a name that does not exist."""
    import difflib

    names = list(known)
    close = difflib.get_close_matches(wrong, names, 1)
    return f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(names)}."
