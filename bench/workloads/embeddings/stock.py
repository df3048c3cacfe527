"""The tables that a case's server holds. The cases of one process share equal tables."""

import functools
from typing import Any, NamedTuple

from lanebench.bench.engine.case import SERVERS, Case
from lanebench.bench.workloads.embeddings import stores, tables
from lanebench.bench.workloads.embeddings.settings import ROWS, STORE, VALUE_SIZE
from lanebench.bench.workloads.embeddings.shape import shape_of
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.plug_ins import failure_to_load


class StockList(NamedTuple):
    """What one server is to hold, and in which store."""

    store: str
    groups: tuple[tables.Group, ...]
    #: The store's own settings, as pairs of key and value.
    settings: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, case: Case) -> "StockList":
        groups = shape_of(case).groups
        if servers := case.get(SERVERS):
            groups = tables.grouped([tables.Size(-(-case[ROWS] // servers), case[VALUE_SIZE])])
        own = [each for each in stores.traits(case[STORE]).settings if each.key in case.values]
        return cls(case[STORE], groups, tuple((each.key, case[each]) for each in own))

    def check(self) -> None:
        """Raise if this host cannot hold it."""
        with failure_to_load(f"the store {self.store}"):
            for group in self.groups:
                stores.load(self.store).check(group.value_bytes, **dict(self.settings))
        self.memory_bytes()

    def memory_bytes(self) -> int:
        store, own = stores.traits(self.store), dict(self.settings)
        with failure_to_load(f"the store {self.store}"):
            return sum(store.memory_bytes(it.rows, it.value_bytes, **own) for it in self.groups)


@functools.cache
def stocked(wanted: StockList) -> Stock:
    with failure_to_load(f"the store {wanted.store}"):
        return stores.load(wanted.store).stocked(wanted.groups, **dict(wanted.settings))
