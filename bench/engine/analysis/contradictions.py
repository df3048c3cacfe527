"""Where the floors of a sweep contradict the classes that sysfs claims for its pairs.

No floor is known beforehand: a pair is judged by the other pairs, and by its own other bands.
"""

import statistics
from collections.abc import Iterator, Sequence

from lanebench.bench.engine.analysis import names, ranking
from lanebench.bench.engine.record.types import Result
from lanebench.bench.host.topology import PLACEMENTS
from lanebench.units import format_time

#: Nearest first.
_CLAIMS = [name for name in PLACEMENTS if name != "unknown"]
#: Honest pairs of one class differ by less than this factor, even across a large mesh of cores.
_OTHER_DISTANCE = 2
#: The classes that promise one distance. Sockets can be one hop apart, or two.
_CLOSE = ("smt", "shared-l3")
#: A floor is like another's from this share of it.
_ALIKE = 0.9
#: A band with less of a pair's blocks may be a disturbed probe.
_REAL_SHARE = 0.1
_MOST_NAMED = 4


def contradictions(group: Sequence[Result]) -> list[str]:
    """Sentences, of results that differ only in where they ran."""
    pairs = [each for each in group if each.floor_ns and each.placement in _CLAIMS]
    pairs.sort(key=lambda each: _CLAIMS.index(each.placement or ""))
    classes, found = ranking.grouped(pairs, ["placement"]), []
    for place, members in enumerate(classes):
        said: set[int] = set()
        for odd, reason in _signs(members, classes[place + 1 :]):
            if odd := [each for each in odd if id(each) not in said]:
                said.update(map(id, odd))
                cpus = list(dict.fromkeys("{}:{}".format(*each.cpus) for each in odd))
                floors_ns = [floor_ns for each in odd for floor_ns in _bands_ns(each)]
                span = dict.fromkeys(map(format_time, (min(floors_ns), max(floors_ns))))
                found.append(
                    f"sysfs calls CPUs {names.listed(cpus, _MOST_NAMED)} {odd[0].placement}, but "
                    f"the floor was {' to '.join(span)}, {reason}."
                )
    advice = "A host that moves virtual CPUs does this, and pinning then does not fix the distance."
    return [*found, advice] if found else []


def _signs(
    members: Sequence[Result], further: Sequence[Sequence[Result]]
) -> Iterator[tuple[list[Result], str]]:
    """The pairs of one class that are out of place by each sign, with the reason."""
    claimed, usual_ns = members[0].placement, _usual_ns(members)

    def above(limit_ns: float) -> list[Result]:
        return [each for each in members if _floor_ns(each) > limit_ns]

    moved = [m for m in members if max(_bands_ns(m)) > _OTHER_DISTANCE * min(_bands_ns(m))]
    yield moved, "changing during the run"
    for others in further:
        other, other_ns = others[0].placement, _usual_ns(others)
        # Classes within a socket can honestly be alike, as on a mesh that is split into nodes.
        unlike = claimed == "smt" or (claimed in _CLOSE and other == "cross-socket")
        odd = above(other_ns * (_ALIKE if unlike else _OTHER_DISTANCE))
        yield odd, f"against {format_time(other_ns)} for {other}, which should be further"
    odd = [each for each in members if _floor_ns(each) * _OTHER_DISTANCE < usual_ns]
    odd += above(_OTHER_DISTANCE * usual_ns) if claimed in _CLOSE else []
    yield odd, f"against {format_time(usual_ns)} for others of that class"


def _floor_ns(result: Result) -> float:
    return result.floor_ns or 0


def _usual_ns(results: Sequence[Result]) -> float:
    return statistics.median_low(map(_floor_ns, results))


def _bands_ns(result: Result) -> list[float]:
    real = (band.floor_ns for band in result.bands if band.share >= _REAL_SHARE)
    return [_floor_ns(result), *filter(None, real)]
