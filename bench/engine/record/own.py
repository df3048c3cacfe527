"""Moves the workloads' entries between the `own` of a type and the flat keys of its JSON."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from lanebench.bench.engine.entries import Entry, Holder
from lanebench.bench.engine.record.figures import Number, all_figures
from lanebench.bench.engine.workload import gathered
from lanebench.errors import UsageError

_Plain = dict[str, Any]


@functools.cache
def entries(holder: Holder) -> Mapping[str, Entry[Any]]:
    """Every workload's entries for this part of a record, by key. Their figures count as such."""
    paths = (each.path for each in all_figures().values() if each.is_own)
    figures = [Entry(path, Number, Holder.RESULT | Holder.TRIAL) for path in paths]
    declared = (*gathered("result", "ENTRIES"), *figures)
    return {each.key: each for each in declared if holder in each.holder}


def spread(result: _Plain) -> _Plain:
    """A result as JSON holds it. Every result has the keys of every workload."""

    def flat(plain: _Plain, holder: Holder) -> _Plain:
        own: _Plain = plain.pop("own")
        return plain | {key: each.absent for key, each in entries(holder).items()} | own

    return _each_part(result, flat)


def fold(result: _Plain) -> _Plain:
    """The reverse of `spread`. Raises UsageError if an entry has the wrong type."""

    def folded(plain: _Plain, holder: Holder) -> _Plain:
        known, own = entries(holder), {}
        for key in (key for key in known if plain.get(key) is not None):
            try:
                own[key] = msgspec.convert(plain[key], known[key].type)
            except msgspec.ValidationError as error:
                raise UsageError(f"{key}: {error}") from None
        return {key: value for key, value in plain.items() if key not in known} | {"own": own}

    return _each_part(result, folded)


def _each_part(result: _Plain, change: Callable[[_Plain, Holder], _Plain]) -> _Plain:
    """A part of the wrong shape is left as it is, for the reader to report."""

    def changed(part: object, holder: Holder) -> object:
        return change(part, holder) if isinstance(part, dict) else part

    result = change(result, Holder.RESULT)
    for key in ("trials", "set_aside_trials"):
        if isinstance(result.get(key), list):
            result[key] = [changed(trial, Holder.TRIAL) for trial in result[key]]
    return result | {"cluster": changed(result.get("cluster"), Holder.CLUSTER)}
