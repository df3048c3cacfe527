"""Whether the engines' paths are named rightly, one command ranks them all, and none outlives a
lost peer."""

import itertools
import signal
import tempfile
from pathlib import Path

from benchmarks._faults import strike
from benchmarks.harness import Bench, Target
from benchmarks.kvcache import write_trace
from lanebench.bench.engine.analysis.findings import findings
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry

_ENGINES = ("ucx", "libfabric", "nixl", "mooncake")
_SHARED_MEMORY = {"sysv", "posix", "cma", "knem", "xpmem"}
_FAULTS = {signal.SIGKILL: "peer_lost", signal.SIGSTOP: "timeout"}


def _paths(bench: Bench) -> None:
    variants = ["sm:UCX_TLS=sm,self", "tcp:UCX_TLS=tcp"]
    found = bench.record(transport="ucx", size="8,1MiB", variant=variants, repeat=1).results
    forced = ["tcp:MC_FORCE_TCP=1", "again:MC_FORCE_TCP=1"]
    puts = bench.record(transport="mooncake", workload="put", size="1MiB", variant=forced, repeat=1)
    found += puts.results[:1]
    named = [(each.case.transport, each.case.values["variant"], each.path) for each in found]
    wrong = sum(path not in (_SHARED_MEMORY if it == "sm" else {"tcp"}) for _, it, path in named)
    detail = "; ".join(f"{lane} under {variant}: {path}" for lane, variant, path in named)
    bench.report("paths that are named wrongly", wrong, Target(most=0), detail)


def _ranking(bench: Bench, folder: Path) -> None:
    record = bench.record(
        transport=("shm", *_ENGINES),
        trace=write_trace(folder, 4),
        bytes_per_token="8KiB",
        time_column="none",
        pool_size="256MiB",
        loop="python",
        repeat=5,
    )
    ranking = " ".join(each.text for each in findings(record, ("ranking",)))
    measured = sum(each.ok for each in record.results) if ranking else 0
    bench.report("lanes that one replay of a Mooncake trace ranks", measured, Target(5), ranking)


def _faults(bench: Bench) -> None:
    wrong = []
    for engine, number in itertools.product(_ENGINES, _FAULTS):
        with tempfile.TemporaryDirectory() as folder:
            after = strike(Path(folder), engine, "put", "server", number)
        if after.status != _FAULTS[number] or after.left:
            wrong.append(f"{engine} after {number.name}: {after}")
    name = f"of {2 * len(_ENGINES)} lost peers, those that are misreported or leave something"
    bench.report(name, len(wrong), Target(most=0), "; ".join(wrong))


def run(bench: Bench) -> None:
    for engine in _ENGINES:
        registry.load(engine).check(Options())
    _paths(bench)
    with tempfile.TemporaryDirectory() as folder:
        _ranking(bench, Path(folder))
    _faults(bench)
