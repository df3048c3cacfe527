"""Whether `cluster --workload links` names the bad link or host among eight, and nothing else.

Each rank has a network namespace on a shaped link, as in byteps.py. Every round is three runs: all
healthy, one link at half the rate, and one host at half the rate.
"""

import random
from typing import Any

from benchmarks import byteps
from benchmarks.harness import Bench, Target
from lanebench.errors import require_extra

_HOSTS, _BITS_PER_S = 8, 200_000_000


def run(bench: Bench) -> None:
    require_extra("mpi4py", "mpi", "the check of links")
    chance, misses = random.Random(1), dict[str, list[Any]]()
    for _ in range(bench.rounds):
        one, other = chance.sample(range(_HOSTS), 2)
        faults = {
            "nothing named when all is healthy": [],
            "a link at half the rate named": [("link", [one, other])],
            "a host at half the rate named": [("host", [one])],
        }
        for name, expected in faults.items():
            named = _named(expected)
            misses.setdefault(name, []).extend([(expected, named)] * (named != expected))
    for name, wrong in misses.items():
        right = bench.rounds - len(wrong)
        detail = "".join(f"; {named} in place of {expected}" for expected, named in wrong)
        bench.report(name, right / bench.rounds, Target(1), f"{right} of {bench.rounds}{detail}")


def _named(faults: list[tuple[str, list[int]]]) -> list[tuple[str, list[int]]]:
    slow = {ranks[0]: _BITS_PER_S // 2 for kind, ranks in faults if kind == "host"}
    with byteps.shaped_hosts(_HOSTS, _BITS_PER_S, slow) as hosts:
        for sender, receiver in (ranks for kind, ranks in faults if kind == "link"):
            byteps.slow_link(hosts[sender], receiver, _BITS_PER_S, _BITS_PER_S // 2)
        (result,) = byteps.measure(hosts, "--workload links")
    return [(each["kind"], each["ranks"]) for each in result["cluster"]["suspects"]]
