"""What a store is (native/workloads/store.h)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from lanebench.bench.engine.layers import MODEL, PS, STORAGE, Layer
from lanebench.bench.workloads.embeddings.tables import Group
from lanebench.errors import LanebenchError
from lanebench.settings import Setting


class Store:
    """Rows of one size. Its settings come to its methods by keyword, if they have a value."""

    settings: ClassVar[tuple[Setting[Any], ...]] = ()
    #: Whether row n has the key `mix(n)`, in place of n.
    sparse_keys: ClassVar[bool] = False
    #: Whether it works in threads of its own, which would disturb other cases.
    has_threads: ClassVar[bool] = False
    #: Where it really runs.
    layers: ClassVar[tuple[Layer, ...]] = (STORAGE, PS, MODEL)
    #: The layers at which a runner of its own looks rows up, in the process that holds them.
    #: Each is a file of this workload's folder and a class, like "gather:TensorGatherer".
    runners: ClassVar[Mapping[Layer, str]] = {}
    #: A `struct store *`.
    pointer: Any
    #: The values, if they lie in one block of memory.
    rows: memoryview | None = None
    #: Why it refused a request, if that was not for an unknown key.
    failure: LanebenchError | None = None

    @classmethod
    def check(cls, value_bytes: int, **settings: Any) -> None:
        """Raise UnavailableError if this host lacks something that the store needs, and
        ConfigurationError if it cannot have such rows or settings."""

    @classmethod
    def memory_bytes(cls, rows: int, value_bytes: int, **settings: Any) -> int:
        """Of the host."""
        return rows * value_bytes

    @classmethod
    def stocked(cls, groups: Sequence[Group], **settings: Any) -> "Stock":
        """The groups' tables, with every row as `row_fill` makes it."""
        stores = [cls(group.rows, group.value_bytes, **settings) for group in groups]
        return Stock(stores, groups)

    def __init__(self, rows: int, value_bytes: int, **settings: Any) -> None:
        pass

    def facts(self) -> dict[str, Any]:
        """Its index, allocator and page size, for the record."""
        return {}


@dataclass(frozen=True)
class Stock:
    """All the tables of a case: a store for each group, or one that takes them all."""

    stores: Sequence[Store]
    groups: Sequence[Group]

    @property
    def rows(self) -> memoryview | None:
        return self._largest().rows

    @property
    def failure(self) -> LanebenchError | None:
        return next((store.failure for store in self.stores if store.failure), None)

    def facts(self) -> dict[str, Any]:
        sizes = {
            "tables": sum(len(group.tables) for group in self.groups),
            "table_bytes": sum(group.rows * group.value_bytes for group in self.groups),
        }
        return dict.fromkeys(("index", "allocator", "page_bytes")) | self._largest().facts() | sizes

    def _largest(self) -> Store:
        pairs = zip(self.stores, self.groups, strict=False)
        return max(pairs, key=lambda pair: pair[1].rows * pair[1].value_bytes)[0]
