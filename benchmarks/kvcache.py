"""kvcache on shm beside contiguous transfers from as cold a pool, and its memory over a trace."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import Bench, Measure, Rival, Target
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
    def bytes_per_s(access: str, fragment: str) -> Measure:
        settings = _settings(trace, access) | {"fragment": fragment}
        return lambda: bench.result(**settings)["bytes_per_s"]

    for access in ("one-sided", "rpc"):
        whole = Rival("contiguous, from as large a pool", bytes_per_s(access, "1MiB"), Target(0.8))
        with bench.kept_awake():
            name = f"kvcache by {access}, 4 KiB fragments joined to 1 MiB"
            bench.compare(name, format_bandwidth, bytes_per_s(access, "4KiB"), [whole])


def _memory(bench: Bench, folder: Path) -> None:
    def peak_mib(requests: int) -> float:
        result = bench.result(**_settings(write_trace(folder, requests), "rpc"), count=requests)
        return float(sum(result["peak_rss_bytes"].values()) / MIB)

    short, long = peak_mib(2), peak_mib(32)
    detail = f"{long:.0f} MiB against {short:.0f} MiB, with two pools of {_POOL_MIB} MiB"
    bench.report("peak memory to move 8 GiB / 512 MiB", long / short, Target(most=1.05), detail)
