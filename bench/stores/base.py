"""What a store is (native/store.h)."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar


class Store(ABC):
    #: Whether row n has the key `mix(n)`, in place of n.
    sparse_keys: ClassVar[bool] = False
    #: A `struct store *`.
    pointer: Any
    #: The values, if they lie in one block of memory.
    rows: memoryview | None = None

    @classmethod
    def check(cls) -> None:
        """Raise UnavailableError if this host lacks something that the store needs."""

    @classmethod
    @abstractmethod
    def memory_bytes(cls, rows: int, value_bytes: int) -> int: ...

    @abstractmethod
    def __init__(self, rows: int, value_bytes: int) -> None:
        """Fill every row as `row_fill` does."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Its index, allocator and page size, for the record."""
