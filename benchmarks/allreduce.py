"""Parameter servers beside the real all-reduces, MPI's and gloo's, with four workers.

Each rank has a network namespace on a shaped link, as in byteps.py. In theory four dedicated
servers are 1.5 times as fast as an all-reduce, and co-located ones as fast.
"""

from benchmarks import byteps
from benchmarks.harness import Bench, Target
from lanebench.errors import require_extra
from lanebench.units import format_time

_WORKERS = 4
_WORK = (
    f"--workers {_WORKERS} --workload pushpull,allreduce --collective mpi,gloo --model-size 4MiB "
    f"--partition-size 16KiB --count 2 --link-bandwidth {byteps.LINK_BITS_PER_S}bit/s --timeout 30s"
)


def run(bench: Bench) -> None:
    require_extra("mpi4py", "mpi", "the all-reduce comparison")
    require_extra("torch", "torch", "the all-reduce comparison")
    layouts = {
        "four dedicated servers": (f"--servers {_WORKERS}", 2 * _WORKERS, Target(1.2, 1.8)),
        "co-located servers": ("--colocate", _WORKERS, Target(0.9)),
    }
    for name, (flags, ranks, target) in layouts.items():
        with byteps.shaped_hosts(ranks, byteps.LINK_BITS_PER_S) as hosts:
            results = byteps.measure(hosts, f"{_WORK} {flags} --repeat {min(bench.rounds, 3)}")
        ours_s, *theirs_s = steps_s = [each["cluster"]["step_s"] for each in results]
        detail = ", ".join(
            f"{each['workload']} over {each['transport']} {format_time(step_s * 1e9)}"
            for each, step_s in zip(results, steps_s, strict=True)
        )
        bench.report(
            f"pushpull, {name} / the best all-reduce", min(theirs_s) / ours_s, target, detail
        )
