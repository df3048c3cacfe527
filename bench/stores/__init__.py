"""Stores by name. Each is a `base.Store`, and is imported only when it is used."""

import pkgutil
from typing import TYPE_CHECKING, cast

from lanebench.errors import UsageError, suggest

if TYPE_CHECKING:
    from lanebench.bench.stores.base import Store

STORES = {"dense": "table:Dense", "hash": "table:Hash", "rocksdb": "rocksdb:RocksDb"}


def load(name: str) -> "type[Store]":
    if name not in STORES:
        raise UsageError(f"there is no store {name!r}.", suggest(name, STORES))
    return cast("type[Store]", pkgutil.resolve_name(f"{__name__}.{STORES[name]}"))
