"""Which results of two records are the same case, and how their hosts differ."""

import functools
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record.types import Facts, Record, Result
from lanebench.settings import Role

_HOST_FACTS = (
    *("name", "cpu_model", "cpu_vendor", "cpu_family", "cpu_model_number", "cpu_stepping"),
    *("cpu_implementer", "cpu_part", "machine", "kernel", "virtual", "emulated", "memory_bytes"),
    *("page_bytes", "huge_pages", "governors", "cpu_quota", "clock.source", "clock.step_ns"),
    *("l3_bytes", "allowed_cpus", "python", "lanebench", "topology.cores"),
    *("topology.threads_per_core", "topology.nodes", "topology.isolated", "topology.rdma_nodes"),
)
_ABSENT = object()


def match(
    old: Record, new: Record
) -> tuple[list[tuple[Result, Result]], list[Result], list[Result]]:
    """The pairs, in NEW's order; what only OLD has; and what only NEW has.

    Those that agree in everything are paired first, so that each finds its own.
    """
    given = {*old.given, *new.given}
    derived = {each.key for each in catalogue.with_role(Role.DERIVED | Role.REVISED)}
    held = [{key for each in side.results for key in each.case.values} for side in (old, new)]
    # A plug-in that is not installed cannot say what its new setting's default is.
    unknown = (held[0] ^ held[1]) - catalogue.of_cases().keys()
    unset = (derived | unknown) - given
    olds, news = dict(enumerate(old.results)), dict(enumerate(new.results))
    pairs: dict[int, tuple[Result, Result]] = {}
    for ignored, portable in (((), False), (unset, False), ((), True), (unset, True)):
        waiting: dict[object, list[int]] = {}
        for place, result in reversed(olds.items()):
            waiting.setdefault(_identity(result, ignored, portable), []).append(place)
        for place, result in list(news.items()):
            if found := waiting.get(_identity(result, ignored, portable)):
                pairs[place] = olds.pop(found.pop()), news.pop(place)
    return [pairs[place] for place in sorted(pairs)], list(olds.values()), list(news.values())


@functools.cache
def _defaults() -> dict[str, object]:
    """A version that lacks a setting is taken to have behaved as its default does."""
    declared = catalogue.of_cases().values()
    return {each.key: each.read(each.default)[0] for each in declared if each.default is not None}


def _identity(result: Result, ignored: Collection[str], portable: bool) -> object:
    """If `portable`, without what has other names and numbers on another host."""
    known, defaults, settings = catalogue.of_cases(), _defaults(), {}
    for key, value in result.case.values.items():
        role = known[key].role if key in known else Role.LANE
        skipped = Role.UNMATCHED in role or (portable and Role.LOCAL in role) or key in ignored
        if not skipped and value not in (defaults.get(key), ()):
            settings[key] = PurePath(str(value)).name if portable and Role.FILE in role else value
    where = (
        result.emulated,
        result.placement,
        result.placement_detail,
        bool(result.case.get(Case.peer)),
    )
    limits = frozenset(result.capacity.limits_ns.items()) if result.capacity else None
    return frozenset(settings.items()), where, result.headline, limits


def host_differences(old: Record, new: Record) -> Iterator[tuple[str, Any, Any]]:
    """The fact, OLD's value and NEW's. A fact that one version did not record has not changed."""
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
