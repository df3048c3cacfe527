"""Our ucx and libfabric lanes beside each engine's own benchmark, on the same release of it."""

import functools

from benchmarks import ucx
from benchmarks._grid import results
from benchmarks._programs import beside_library, client_output, free_port, pinned
from benchmarks.harness import Bench, Measure, Rival, Target
from lanebench.units import KIB, MIB, format_size, format_time

SIZES = (8, 4 * KIB, 64 * KIB, MIB, 16 * MIB)
#: fi_pingpong has no warm-up, so a run must be long enough to hide its first messages.
_RUN_NS = 200_000_000


def _ucx_perftest_ns(bench: Bench, program: str, size: int, count: int) -> float:
    return 2000 * ucx.perftest(bench, program, "tag_lat", size, count, {})["overall_lat"]


def _fi_pingpong_ns(bench: Bench, program: str, provider: str, size: int, count: int) -> float:
    port = free_port()
    shared = [program, *f"-p {provider} -e rdm -m tagged -S {size} -I {count}".split()]
    output = client_output(
        pinned(bench.cpus[1], *shared, "-B", port),
        pinned(bench.cpus[0], *shared, "-P", port, "127.0.0.1"),
        port,
        isolated=True,
    )
    header, last = (line.split() for line in output.splitlines()[-2:])
    return 2000 * float(last[header.index("usec/xfer")])


def _ours_ns(bench: Bench, **settings: object) -> float:
    return float(results(bench, **settings)[0]["latency_ns"]["mean"])


def _rivals(bench: Bench, name: str, theirs: Measure, size: int) -> list[Rival]:
    """Below 16 KiB we copy each payload in and out, and check it. The null lane does only that."""
    if size >= 16 * KIB:
        return [Rival(name, theirs, Target(most=1.1))]

    def with_checks() -> float:
        return theirs() + _ours_ns(bench, transport="null", size=size)

    plus = Rival(f"{name} plus our copies and checks", with_checks, Target(most=1.1))
    return [Rival(name, theirs, Target()), plus]


def run(bench: Bench) -> None:
    perftest = beside_library("ucx", "ucx_perftest", "libucx-dev ucx-utils")
    pingpong = beside_library("libfabric", "fi_pingpong", "libfabric-dev libfabric-bin")
    lanes = {
        "ucx": ("ucx_perftest", functools.partial(_ucx_perftest_ns, bench, perftest)),
        **{
            f"libfabric {it}": (
                "fi_pingpong",
                functools.partial(_fi_pingpong_ns, bench, pingpong, it),
            )
            for it in ("shm", "tcp")
        },
    }
    for name, (rival, theirs) in lanes.items():
        transport, _, provider = name.partition(" ")
        for size in SIZES:
            lane = {"transport": transport, "size": size} | (
                {"provider": provider} if provider else {}
            )
            ours: Measure = functools.partial(_ours_ns, bench, **lane)
            count = max(int(_RUN_NS / ours()), 30)
            rivals = _rivals(bench, rival, functools.partial(theirs, size, count), size)
            with bench.kept_awake():
                bench.compare(f"{name} round trip, {format_size(size)}", format_time, ours, rivals)
