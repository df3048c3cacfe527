"""A pass: one stretch of a case's requests, made as the user asked or with something changed."""

import enum

import msgspec

from lanebench.native.bindings import lib


class Manner(enum.Enum):
    #: Every byte depends on its message's number, and is checked.
    WARMUP = "warmup"
    #: The case as it is.
    HEADLINE = "headline"
    #: A trace that keeps to its own times.
    TIMED = "timed"
    #: With a read of the clock at each stage's boundary.
    STAMPED = "stamped"
    #: With payloads written and read in their slots; and if paced, at depth 1.
    IN_PLACE = "in-place"
    # From here on nothing waits behind another request: one client sends, and if paced, at depth 1.
    ALONE = "alone"
    #: No rows travel, and the store's work on a buffer of the server's own is stamped.
    STORE = "store"
    #: No message has over a word, and the store is idle.
    EMPTY = "empty"
    EMPTY_STAMPED = "empty-stamped"

    @property
    def thorough(self) -> bool:
        return self is Manner.WARMUP

    @property
    def stamped(self) -> bool:
        return self in (Manner.STAMPED, Manner.STORE, Manner.EMPTY_STAMPED)

    @property
    def tunes(self) -> bool:
        """Whether a lane can time its own copies."""
        return not (self.stamped or self.omit or self is Manner.IN_PLACE)

    @property
    def alone(self) -> bool:
        return self is Manner.ALONE or bool(self.omit)

    @property
    def omit(self) -> int:
        """An `enum omit` of native/workloads/workload.h."""
        empty = self in (Manner.EMPTY, Manner.EMPTY_STAMPED)
        return int(lib.OMIT_ALL if empty else lib.OMIT_PAYLOAD if self is Manner.STORE else 0)


class Pass(msgspec.Struct, frozen=True):
    """It ends at the time or the count, whichever comes first, but never before one request."""

    manner: Manner
    duration_s: float | None
    count: int | None = None
    #: Whether it only warms up, and so may stop anywhere.
    untimed: bool = False
    #: Seeds its random arrivals and server times. Lanes that take turns share it.
    luck: int = 0
    #: As the case's cast says.
    shares_copies: bool = False
    #: In a search, the value of the workload's `knob`; with 0 it goes as fast as it can.
    load: float | None = None
    #: What a workload's own procedure tells its own ends.
    told: dict[str, float] = {}
