"""Records made from formulas, for views: shapes of run that two cores cannot produce."""

import statistics

from lanebench.bench import results, stats
from lanebench.bench.case import Case

#: Each transport's fixed cost in ns, and its cost for a byte. uds overtakes tcp at about 9 KiB.
COSTS = {"shm": (200, 0.05), "tcp": (6000, 0.5), "uds": (9000, 0.17)}
LOOKUP = {"workload": "lookup", "store": "dense", "rows": 10**6, "value_size_bytes": 512}
LOOKUP |= {"batch": 500, "dist": "uniform", "read_ratio": 1.0, "size_bytes": 256000}
_BLANK = results.blank(Case(size_bytes=64, wait="spin"), "shared-l3", False) | {"cpus": [0, 1]}


def result(time_ns=1000.0, trials=5, **keys):
    """One whose operations take `time_ns`, give or take 2% between trials."""
    made = _BLANK | {"repeat": trials} | keys
    times_ns = [time_ns * (1 + 0.01 * (n % 5 - min(trials, 5) // 2)) for n in range(trials)]
    interval = stats.median_interval(times_ns)
    time_ns = statistics.median(times_ns)
    tail = {"mean": 1, "p50": 1, "p99": 1.8, "p999": 5, "max": 40}
    figures = {
        "latency_ns": {name: time_ns * factor for name, factor in tail.items()},
        "ops_per_s": 1e9 / time_ns,
        "bytes_per_s": made["size_bytes"] * 1e9 / time_ns,
        "keys_per_s": made["batch"] and made["batch"] * 1e9 / time_ns,
        "cpu_ns_per_op": 2 * time_ns,
        "floor_ns": 100,
        "stages_ns": {"slot": 0.1 * time_ns, "sync": 0.6 * time_ns, "copy": 0.3 * time_ns},
        "ci95": {"p50_ns": interval and [interval.low, interval.high]},
        "trials": [{"latency_ns": {"p50": each}, "ops_per_s": 1e9 / each} for each in times_ns],
    }
    return made | figures | keys


def failure(status="timeout", message="no reply in 10 s.\n  Raise --timeout.", **keys):
    return _BLANK | {"status": status, "message": message} | keys


def record(found, **keys):
    host = {"name": "made", "allowed_cpus": "0-1", "clock": {"cost_ns": 20}}
    return {
        "schema": 1,
        "goal": None,
        "command": "lanebench run --transport shm,tcp",
        "hosts": [host],
        "warnings": [],
        "results": list(found),
    } | keys


def sizes(trials=5, **keys):
    return [
        result(fixed + each * 4**power, trials, transport=name, size_bytes=4**power, **keys)
        for power in range(2, 11)
        for name, (fixed, each) in COSTS.items()
    ]


def layers():
    stages_ns = {"slot": 500, "sync": 4000, "copy": 6500, "serve": 39000}
    phases_ms = {"prepare": 0.1, "lookup": 0.2, "pooling": 0.1, "dense": 0.3, "backward": 0.8}
    model = {"phases_ms": phases_ms | {"update": 0.5}, "device": "cpu"}
    model |= {"read_rows_per_s": 2.5e6, "write_rows_per_s": 1e6}
    ps = {"layer": "ps-network", "retention_of": "storage-only"} | LOOKUP
    top = {"layer": "pytorch-model", "retention_of": "ps-network", "loop": "python"} | LOOKUP
    return [
        result(43000, layer="storage-only", transport="none", **LOOKUP),
        result(50000, retention=0.86, stages_ns=stages_ns, **ps),
        result(172000, transport="tcp", retention=0.25, **ps),
        result(2e6, retention=0.025, model=model, **top),
    ]


def loads():
    """tcp can carry 100,000 requests a second."""
    return [
        result(
            time_ns / max(1 - rate / most, 0.002),
            transport=name,
            rate=rate,
            ops_per_s=min(rate, most),
        )
        for rate in (10_000, 50_000, 90_000, 200_000)
        for name, time_ns, most in (("shm", 300, 3e6), ("tcp", 8000, 1e5))
    ]


def sweep(cpus, trials=3):
    """Every pair of two sockets, with SMT and eight threads to an L3."""

    def placed(client, server):
        spans = (("same-cpu", 1, 4000), ("smt", 2, 45), ("shared-l3", 8, 110))
        spans += (("same-numa", cpus // 2, 240), ("cross-socket", cpus, 520))
        name, _, time_ns = next(each for each in spans if client // each[1] == server // each[1])
        time_ns *= 1 + (client * 7 + server * 13) % 11 / 100
        wait = "block" if client == server else "spin"
        return result(time_ns, trials, cpus=[client, server], placement=name, wait=wait)

    return [placed(client, server) for client in range(cpus) for server in range(cpus)]
