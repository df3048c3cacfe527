"""kvcache on shm beside a plain stream over as much memory, and its memory as a trace grows."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import Bench, Rival, Target
from lanebench.units import MIB, format_bandwidth

_POOL_MIB, _TOKENS, _BLOCK_TOKENS = 256, 2048, 512


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _speed(bench, write_trace(Path(folder), 4))
        _memory(bench, Path(folder))


def write_trace(folder: Path, requests: int) -> Path:
    """In Mooncake's form, with no block twice. A request is 256 MiB at the default token."""
    blocks = _TOKENS // _BLOCK_TOKENS
    with (path := folder / f"{requests}.jsonl").open("w") as file:
        for n in range(requests):
            sizes = {"timestamp": n, "input_length": _TOKENS, "output_length": 1}
            print(
                json.dumps(sizes | {"hash_ids": [*range(n * blocks, (n + 1) * blocks)]}), file=file
            )
    return path


def _settings(trace: Path, access: str | None) -> dict[str, object]:
    shape = {"fragment": "4KiB", "coalesce": "1MiB", "pool_size": _POOL_MIB * MIB}
    return {"workload": "kvcache", "trace": trace, "time_column": "none", "access": access, **shape}


def _speed(bench: Bench, trace: Path) -> None:
    def stream() -> float:
        """Its slots are the memory that it goes through."""
        result = bench.result(workload="stream", size="1MiB", slots=_POOL_MIB, duration="100ms")
        return float(result["bytes_per_s"])

    for access in ("one-sided", "rpc"):
        with bench.kept_awake():
            bench.compare(
                f"kvcache by {access}, 4 KiB fragments joined to 1 MiB",
                format_bandwidth,
                lambda: bench.result(**_settings(trace, access))["bytes_per_s"],  # noqa: B023
                [Rival(f"a 1 MiB stream over {_POOL_MIB} MiB", stream, Target(least=0.7))],
                steady_floor=False,
            )


def _memory(bench: Bench, folder: Path) -> None:
    def peak_mib(requests: int) -> float:
        result = bench.result(**_settings(write_trace(folder, requests), "rpc"), count=requests)
        return float(sum(result["peak_rss_bytes"].values()) / MIB)

    short, long = peak_mib(2), peak_mib(32)
    detail = f"{long:.0f} MiB against {short:.0f} MiB, with two pools of {_POOL_MIB} MiB"
    bench.report("peak memory to move 8 GiB / 512 MiB", long / short, Target(most=1.05), detail)
