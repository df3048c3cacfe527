"""An entry: a key that a workload adds to the record, such as the facts about a user's file.

The engine's types keep these in a dict named `own`. In JSON they stand beside the other keys.
"""

import enum
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, cast

_T = TypeVar("_T")


class Holder(enum.Flag):
    """The parts of a record that can have entries."""

    RESULT = enum.auto()
    #: A result takes such an entry from its middle trial.
    TRIAL = enum.auto()
    CLUSTER = enum.auto()


class Owner(Protocol):
    @property
    def own(self) -> dict[str, Any]: ...


@dataclass(frozen=True, eq=False)
class Entry(Generic[_T]):
    key: str
    #: A stored value is checked against this when the record is read.
    type: type[_T]
    holder: Holder = Holder.RESULT
    #: Whether summary.csv has a column for each of its fields.
    in_csv: bool = False
    #: If it describes the user's file, it has a `digest`. These of its fields stand in for that in
    #: a record that has none.
    file_counts: tuple[str, ...] = ()
    #: What the JSON holds where there is no value.
    absent: object = None

    def get(self, owner: Owner | None) -> _T | None:
        return owner.own.get(self.key) if owner else None

    def of(self, owner: Owner) -> _T:
        """The value, for a caller that knows that there is one."""
        return cast(_T, owner.own[self.key])

    def put(self, owner: Owner, value: _T | None) -> None:
        owner.own[self.key] = value
