"""Names for results, made of the settings in which they differ. No two values share a name."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from lanebench.bench.engine.analysis import ranking
from lanebench.bench.engine.analysis.ranking import value
from lanebench.bench.engine.analysis.wording import terms_of
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record.figures import OPS, Figure
from lanebench.bench.engine.record.types import Result
from lanebench.bench.host.topology import format_cpu_list
from lanebench.settings import Role
from lanebench.units import GIB, KIB, MIB, format_size, printable

#: The settings that results must share to be in one `Scope`.
SCOPE_KEYS = ("layer", "workload", "loop", "payload", "emulated")
#: `null` and a store alone run on one CPU, which is no reason to name these for the other lanes.
_OF_TWO_ENDS = ("cpus", "placement", "wait")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[+-]?\d+)?")


@functools.cache
def size_keys() -> tuple[str, ...]:
    """The settings that `workload_size` already gives."""
    return tuple(each.key for each in catalogue.with_role(Role.SIZE))


def size_name(size_bytes: int) -> str:
    """Exact: 8 KiB, and 8191 B."""
    short = format_size(size_bytes)
    number, unit = short.split()
    exact = Fraction(number) * {"KiB": KIB, "MiB": MIB, "GiB": GIB}.get(unit, 1) == size_bytes
    return short if exact else f"{size_bytes} B"


def say(key: str, it: Any) -> str:
    """One value of a setting or field, as people say it, with every digit that it has."""
    if key == "cpus":
        if not any(it):
            return ""
        client, server = (format_cpu_list(end) or "peer" for end in it)
        return f"CPUs {client}{',' if max(map(len, it)) < 2 else ' and '}{server}"
    if key == "emulated":
        return "emulated" * bool(it)
    if not (setting := catalogue.of_cases().get(key)):
        return str(it) if key in Result.__struct_fields__ else f"{key.replace('_', ' ')} {it}"
    said = setting.say(it)
    if type(it) is int and format_size(it) in said:
        return said.replace(format_size(it), size_name(it))
    if type(it) not in (int, float) or it <= 0 or not (number := _NUMBER.search(said)):
        return said
    if float(number[0]) == it:
        return said
    if not float(number[0]):
        return f"{said} ({it})"
    scale = 10.0 ** round(math.log10(float(number[0]) / it))
    return f"{said[: number.start()]}{it * scale:.15g}{said[number.end() :]}"


def words(result: Result, keys: Iterable[str]) -> list[str]:
    """The values of these settings as people say them. Those that are not set are left out."""
    said = (say(key, it) for key in keys if (it := value(result, key)) is not None)
    return list(filter(None, said))


def varying(results: Sequence[Result], keys: Iterable[str]) -> list[str]:
    """Those of the keys that have more than one value, not counting null."""
    return [key for key in keys if len({value(each, key) for each in results} - {None}) > 1]


def telling(results: Sequence[Result], keys: Iterable[str]) -> list[str]:
    """The keys that a name needs in order to tell these results apart."""
    keys, kinds = list(keys), dict[tuple[bool, bool], list[Result]]()
    for each in results:
        kinds.setdefault((each.case.has_lane, each.case.is_null), []).append(each)
    found = [
        key
        for key in varying(results, keys)
        if key not in _OF_TWO_ENDS or any(varying(kind, [key]) for kind in kinds.values())
    ]
    # What follows from the case, as slots do from its size, is named only if it was asked for.
    derived = {each.key for each in catalogue.with_role(Role.DERIVED) if Role.LANE in each.role}
    if derived.intersection(found):
        alike = ranking.grouped(results, ("transport", *ranking.contest_keys()))
        found = [k for k in found if k not in derived or any(varying(g, [k]) for g in alike)]
    # Some differ only in that one has a setting, such as a rate, and the other has none.
    present = [k for k in keys if len({value(each, k) is None for each in results}) > 1]
    if unset := [key for key in present if key not in found]:
        twins = ranking.grouped(results, ("layer", "transport", "workload", *size_keys(), *found))
        found += [k for k in unset if any(len(ranking.grouped(g, [k])) > 1 for g in twins)]
    if Case.variant.key in found:  # its name stands for all that it changes
        alike = ranking.grouped(results, [Case.variant.key])
        own = [key for key in found if any(ranking.grouped(g, [key])[1:] for g in alike)]
        found = [Case.variant.key, *own]
    return [key for key in keys if key in found]


def lane_name(result: Result, keys: Iterable[str] = ()) -> str:
    if result.case.has_lane:
        name = result.case.transport
        unsaid = ["cpus", "placement"] if result.case.is_null else []
    else:
        name, unsaid = value(result, "store"), ["store"]
    return " ".join([str(name), *words(result, (key for key in keys if key not in unsaid))])


def manner(result: Result) -> str:
    case = result.case
    ways = (
        " from Python" * (case.loop == "python" and "loop" not in case.layer.fixed),
        " with payloads in place" * (case.payload == "inplace"),
        " (emulated)" * result.emulated,
    )
    return "".join(ways)


def ratio(factor: float) -> str:
    """Two decimals, or two digits where those would all be zeros."""
    return f"{factor:.2f}" if factor >= 0.095 else f"{factor:.2g}"


def amount(figure: Figure, number: float) -> str:
    """A figure's value with its unit."""
    counted = f" {figure.name.replace('_per_', '/')}" if figure.unit is OPS.unit else ""
    return figure.unit.format(number) + counted


def one_line(text: object) -> str:
    """Someone's text, without line breaks or anything that a terminal would obey."""
    line = str(text)
    return line if line.isprintable() else printable(" ".join(line.split()))


def workload_size(result: Result) -> str:
    return terms_of(result).size or size_name(result.case.size_bytes or 0)


def case_name(result: Result, keys: Iterable[str]) -> str:
    """The size, and those of these settings that it and the scope do not give."""
    others = (key for key in keys if key not in (*size_keys(), *SCOPE_KEYS))
    return " ".join([workload_size(result), *words(result, others)])


def case_names(results: Sequence[Result]) -> list[str]:
    """Names that tell these results apart."""
    said = ("layer", "workload", *size_keys())
    every = (*ranking.contest_keys(), *ranking.lane_keys(results))
    keys = telling(results, [key for key in every if key not in said])
    keys += varying([each for each in results if each.case.layer.has_store], ["layer"])
    return [
        f"{lane_name(each, keys)}, {each.case.workload} {workload_size(each)}" for each in results
    ]


def listed(names: Sequence[str], most: int = 8) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
