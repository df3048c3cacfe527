"""The settings that describe a service: a reply of its own, and work before it."""

from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from lanebench.bench.engine.case import MAX_SIZE_BYTES, Case
from lanebench.errors import UsageError
from lanebench.settings import SIZE, Kind, Role, Setting
from lanebench.units import parse_time

_LONGEST_WORK_S = 60
#: One exponential time in 500 million is over this many means.
_MOST_MEANS = 20


class ServerTime(NamedTuple):
    mean_ns: int
    exponential: bool

    @classmethod
    def read(cls, text: str) -> "ServerTime":
        shape, colon, time = text.rpartition(":")
        if colon and shape.strip().lower() != "exp":
            raise UsageError(
                f"cannot read {text!r:.60} as a server time.",
                "Write 50us for a fixed time, or exp:50us for an exponential one with that mean.",
            )
        time_s = parse_time(time)
        if time_s and time[-1].isdigit():  # it would be seconds, which few services take
            raise UsageError(f"the time {time!r} has no unit.", f"Write {text}us or {text}ms.")
        if time_s > _LONGEST_WORK_S:
            raise UsageError(f"{text} is out of range.", f"Use 0 to {_LONGEST_WORK_S} s.")
        return cls(round(time_s * 1e9), bool(colon))

    @classmethod
    def of(cls, case: Case) -> "ServerTime":
        text = case.get(SERVER_TIME)
        return cls.read(text or "0")

    @property
    def longest_s(self) -> float:
        return self.mean_ns * (_MOST_MEANS if self.exponential else 1) / 1e9

    def __str__(self) -> str:
        """One spelling for each, so that records match."""
        scale, unit = (10**6, "ms") if self.mean_ns >= 10**6 else (10**3, "us")
        return f"{'exp:' * self.exponential}{Decimal(self.mean_ns) / scale}{unit}"


# fmt: off
REPLY_SIZE = Setting(
    "reply_size", replace(SIZE, parse=Case.size_bytes.kind.parse),
    "For pingpong: the size of a reply. [an echo]",
    limits=(0, MAX_SIZE_BYTES), role=Role.CASE, key="reply_size_bytes", label="reply {}")
SERVER_TIME = Setting(
    "server_time", Kind("TIME", str, lambda text: str(ServerTime.read(text))),
    "For pingpong: work on each request, like 50us or exp:50us.", role=Role.CASE)
# fmt: on
