"""Which results of several records are the same case, and how their hosts differ."""

import functools
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.entries import Holder
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record.own import entries
from lanebench.bench.engine.record.types import Facts, Record, Result
from lanebench.settings import Role

#: The results that one case has in the runs of one side.
Series = list[Result]
#: A fact about a host, OLD's value and NEW's.
Difference = tuple[str, Any, Any]

_HOST_FACTS = (
    *("name", "cpu_model", "cpu_vendor", "cpu_family", "cpu_model_number", "cpu_stepping"),
    *("cpu_implementer", "cpu_part", "machine", "kernel", "virtual", "emulated", "memory_bytes"),
    *("page_bytes", "huge_pages", "governors", "cpu_quota", "clock.source", "clock.step_ns"),
    *("l3_bytes", "allowed_cpus", "python", "lanebench", "topology.cores"),
    *("topology.threads_per_core", "topology.nodes", "topology.isolated", "topology.rdma_nodes"),
)
_ABSENT = object()


def match(
    old: Sequence[Record], new: Sequence[Record]
) -> tuple[list[tuple[Series, Series]], list[Series], list[Series]]:
    """The cases that both sides have, in NEW's order; what only OLD has; and what only NEW has."""
    given = {key for record in (*old, *new) for key in record.given}

    def gathered(records: Sequence[Record]) -> list[Series]:
        found: list[Series] = []
        for record in records:
            pairs, _, fresh = _pair(found, [[each] for each in record.results], given)
            for series, latest in pairs:
                series += latest
            found += fresh
        return found

    return _pair(gathered(old), gathered(new), given)


def differ_by_input(old: Result, new: Result) -> bool:
    """Whether they have the same settings, but were made from different key or trace files."""
    files = {each.key for each in catalogue.with_role(Role.FILE | Role.DERIVED | Role.REVISED)}
    return _identity(old, files, True) == _identity(new, files, True) and not _same_input(old, new)


def _pair(
    old: Sequence[Series], new: Sequence[Series], given: Collection[str]
) -> tuple[list[tuple[Series, Series]], list[Series], list[Series]]:
    """Those that agree in everything are paired first, so that each finds its own."""
    derived = {each.key for each in catalogue.with_role(Role.DERIVED | Role.REVISED)}
    held = [{key for each in side for key in each[0].case.values} for side in (old, new)]
    # A plug-in that is not installed cannot say what its new setting's default is.
    unknown = (held[0] ^ held[1]) - catalogue.of_cases().keys()
    unset = (derived | unknown).difference(given)
    olds, news = dict(enumerate(old)), dict(enumerate(new))
    pairs: dict[int, tuple[Series, Series]] = {}
    for ignored, portable in (((), False), (unset, False), ((), True), (unset, True)):
        waiting: dict[object, list[int]] = {}
        for place, series in olds.items():
            waiting.setdefault(_identity(series[0], ignored, portable), []).append(place)
        for place, series in list(news.items()):
            alike = waiting.get(_identity(series[0], ignored, portable), [])
            found = (it for it in alike if it in olds and _same_input(olds[it][0], series[0]))
            if (first := next(found, None)) is not None:
                pairs[place] = olds.pop(first), news.pop(place)
    return [pairs[place] for place in sorted(pairs)], list(olds.values()), list(news.values())


def _same_input(one: Result, other: Result) -> bool:
    """Whether they read the same keys and the same trace, under whatever name.

    A record without digests has only the files' names and the counts of what they held.
    """

    def files(result: Result) -> list[tuple[object, tuple[str, ...]]]:
        described = (each for each in entries(Holder.RESULT).values() if each.file_counts)
        return [(facts, each.file_counts) for each in described if (facts := each.get(result))]

    def digests(result: Result) -> list[str | None]:
        return [getattr(facts, "digest", None) for facts, _ in files(result)]

    def outline(result: Result) -> object:
        paths = map(result.case.get, catalogue.with_role(Role.FILE))
        counts = [getattr(facts, name) for facts, names in files(result) for name in names]
        return [PurePath(str(path)).name for path in paths], counts

    if all(own and all(own) for own in map(digests, (one, other))):
        return digests(one) == digests(other)
    return outline(one) == outline(other)


@functools.cache
def _defaults() -> dict[str, object]:
    """A version that lacks a setting is taken to have behaved as its default does."""
    declared = catalogue.of_cases().values()
    return {each.key: each.read(each.default)[0] for each in declared if each.default is not None}


@functools.cache
def _unmatched(portable: bool) -> frozenset[str]:
    roles = Role.UNMATCHED | Role.READING
    if portable:
        roles |= Role.LOCAL | Role.FILE
    return frozenset(each.key for each in catalogue.with_role(roles))


def _identity(result: Result, ignored: Collection[str], portable: bool) -> object:
    """Its settings. If `portable`, those that may differ on another host are left out."""
    skipped, defaults = _unmatched(portable).union(ignored), _defaults()
    settings = {
        key: value
        for key, value in result.case.values.items()
        if key not in skipped and value not in (defaults.get(key), ())
    }
    where = (
        result.emulated,
        result.placement,
        result.placement_detail,
        bool(result.case.get(Case.peer)),
    )
    limits = frozenset(result.capacity.limits_ns.items()) if result.capacity else None
    return frozenset(settings.items()), where, result.headline, limits


def host_differences(old: Sequence[Record], new: Sequence[Record]) -> list[Difference]:
    """Each fact in which a run of one side differs from the first run of the other."""
    pairs = [*((old[0], each) for each in new), *((each, new[0]) for each in old)]
    return list({repr(it): it for pair in pairs for it in _differences(*pair)}.values())


def _differences(old: Record, new: Record) -> Iterator[Difference]:
    """A fact that one version did not record has not changed."""
    for prefix, *hosts in zip(("", "peer "), old.hosts, new.hosts, strict=False):
        for fact in _HOST_FACTS:
            before, after = (_fact(host, fact) for host in hosts)
            if before != after and _ABSENT not in (before, after):
                yield prefix + fact, before, after


def _fact(host: Facts, path: str) -> Any:
    value: Any = host
    for key in path.split("."):
        value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value
