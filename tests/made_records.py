"""Records made from formulas, whose truth is known: shapes of run that two cores cannot produce."""

import json
import statistics

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.entries import Holder
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.figures import Latency, all_figures
from lanebench.bench.engine.record.own import entries
from lanebench.bench.engine.record.types import Band, Record, Result, Trial
from lanebench.bench.engine.workload import by_latency

#: Each transport's fixed cost in ns, and its cost for a byte. uds overtakes tcp at about 9 KiB.
COSTS = {"shm": (200, 0.05), "tcp": (6000, 0.5), "uds": (9000, 0.17)}
LOOKUP = {"workload": "lookup", "store": "dense", "rows": 10**6, "value_size_bytes": 512}
LOOKUP |= {"batch": 500, "dist": "uniform", "read_ratio": 1.0, "size_bytes": 256000}
OPS_IN_A_TRIAL, ROUNDS = 2000, 4
_CASE = {"layer": "transport", "transport": "shm", "workload": "pingpong", "size_bytes": 64}
_CASE |= {"wait": "spin", "loop": "native", "payload": "copy", "depth": 1, "slots": 2}
_CASE |= {"think_time_s": 0.0, "inject_s": 0.0, "clients": 1, "server_threads": 1}
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Result)}
_OWN = entries(Holder.RESULT)


def _blank(keys):
    """`keys` are settings and fields of a Result, which may be written as in JSON."""
    keys = {"cpus": (0, 1), "placement": "shared-l3"} | keys
    fields = {
        key: msgspec.convert(value, _TYPES[key], from_attributes=True)
        for key, value in keys.items()
        if key in _TYPES
    }
    fields["own"] = {
        key: msgspec.convert(keys.pop(key), _OWN[key].type, from_attributes=True)
        for key in keys.keys() & _OWN.keys()
    }
    ends = zip(("client_cpus", "server_cpus"), fields["cpus"], strict=True)
    settings = {end: (cpu,) for end, cpu in ends if cpu is not None}
    settings |= {key: value for key, value in keys.items() if key not in _TYPES}
    return Case(_CASE | settings), fields


def _figures(case, time_ns, floor_ns):
    batch = case.values.get("batch")
    return {
        "latency_ns": Latency(*(time_ns * factor for factor in (1, 1, 1.8, 5, 40))),
        "ops_per_s": 1e9 / time_ns,
        "bytes_per_s": case.size_bytes * 1e9 / time_ns,
        "keys_per_s": batch and batch * 1e9 / time_ns,
        "cpu_ns_per_op": 2 * time_ns,
        "floor_ns": floor_ns,
    }


def _intervals(parts):
    found = {}
    for figure in all_figures().values():
        values = [figure.of(part) or 0 for part in parts]
        found[figure.interval_key] = stats.interval(values, statistics.median(values))
    return found


def banded(bands, ops=OPS_IN_A_TRIAL, first_number=0, intervals=True, **keys):
    """`bands` gives each floor's time in each trial, None where it was not met; headline first.

    The bands of one trial take its rounds in turn.
    """
    case, fields = _blank(keys)
    parts, found = [], []
    for band, (floor_ns, times_ns) in enumerate(bands.items()):
        own = []
        for number, time_ns in enumerate(times_ns):
            if time_ns is not None:
                part = Trial(**_figures(case, time_ns, floor_ns), ops=ops, band=band)
                part.number, part.window_s = first_number + number, ops * time_ns / 1e9
                block = time_ns if by_latency(case) else part.ops_per_s
                part.blocks = [block if at == floor_ns else None for at in sorted(bands)] * ROUNDS
                own.append(part)
        middle = _figures(case, statistics.median(t.latency_ns.p50 for t in own), floor_ns)
        found.append((middle, own, _intervals(own) if intervals else {}))
        parts += own
    figures, own, ci95 = found[0]
    time_ns = figures["latency_ns"].p50
    firsts = {part.number: part for part in reversed(parts)}
    made = Result(case=case, **figures, samples=ops * len(own), stopped_by="repeat")
    made.trials = [firsts[number] for number in sorted(firsts)]
    made.set_aside_trials = [part for part in parts if firsts[part.number] is not part]
    made.bands = [
        Band(
            floor_ns=middle["floor_ns"],
            share=len(own) / len(parts),
            latency_ns=middle["latency_ns"],
            ops_per_s=middle["ops_per_s"],
            ci95=ci95,
        )
        for middle, own, ci95 in found
    ]
    stages = {"queue": 0, "slot": 0.1 * time_ns, "sync": 0.6 * time_ns, "copy": 0.3 * time_ns}
    made.stages_ns = fields.get("stages_ns") or type(made.stages_ns)(**stages)
    made.ci95 = ci95 | {f"{k}_ns": (0.95 * v, 1.05 * v) for k, v in made.stages_ns.known().items()}
    return msgspec.structs.replace(made, **fields)


def result(time_ns=1000.0, trials=5, floor_ns=100, **keys):
    """One whose operations take `time_ns`, give or take 2% between trials."""
    times_ns = [time_ns * (1 + 0.01 * (n % 5 - min(trials, 5) // 2)) for n in range(trials)]
    return banded({floor_ns: times_ns}, **{"repeat": trials} | keys)


def failure(status="timeout", message="no reply in 10 s.\n  Raise --timeout.", **keys):
    case, fields = _blank(keys)
    return Result(case=case, status=status, message=message, **fields)


def record(found, **keys):
    host = {"name": "made", "allowed_cpus": "0-1", "clock": {"cost_ns": 20}}
    plain = {"command": "lanebench run --transport shm,tcp", "hosts": [host], "complete": True}
    made = msgspec.convert(plain | keys, Record, from_attributes=True)
    made.results = list(found)
    made.planned_cases = made.planned_cases or len(made.results)
    return made


def saved(path, found, **keys):
    path.write_text(json.dumps(record(found, **keys).to_json()))
    return path


def sizes(trials=5, **keys):
    return [
        result(fixed + each * 4**power, trials, transport=name, size_bytes=4**power, **keys)
        for power in range(2, 11)
        for name, (fixed, each) in COSTS.items()
    ]


def layers():
    stages_ns = {"slot": 500, "sync": 4000, "copy": 6500, "serve": 39000}
    phases_ms = {"prepare": 0.1, "lookup": 0.2, "pooling": 0.1, "dense": 0.3, "backward": 0.8}
    model = {"phases_ms": phases_ms | {"update": 0.5}, "step_ms": 2, "device": "cpu", "loss": 0.7}
    model |= {"read_rows_per_s": 2.5e6, "write_rows_per_s": 1e6, "rows_per_step": 500}
    model |= {"batch_size": 20, "sparse_features": 25}
    alone = {"layer": "storage-only", "transport": "none", "wait": None, "slots": None} | LOOKUP
    ps = {"layer": "ps-network", "retention_of": "storage-only"} | LOOKUP
    top = {"layer": "pytorch-model", "retention_of": "ps-network", "loop": "python"} | LOOKUP
    return [
        result(43000, floor_ns=None, stages_ns={"serve": 43000}, **alone),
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
        for rate in (10e3, 50e3, 90e3, 200e3)
        for name, time_ns, most in (("shm", 300, 3e6), ("tcp", 8000, 1e5))
    ]


def sweep(cpus, trials=3):
    """Every pair of two sockets, with SMT and eight threads to an L3."""

    def placed(client, server):
        spans = (("same-cpu", 1, 4000), ("smt", 2, 45), ("shared-l3", 8, 110))
        spans += (("same-numa", cpus // 2, 240), ("cross-socket", cpus, 520))
        name, _, time_ns = next(each for each in spans if client // each[1] == server // each[1])
        time_ns *= 1 + (client * 7 + server * 13) % 11 / 100
        wait, floor_ns = ("block", None) if client == server else ("spin", 0.7 * time_ns)
        place = {"cpus": (client, server), "placement": name, "wait": wait}
        return result(
            time_ns, trials, floor_ns, first_number=(client * cpus + server) * trials, **place
        )

    return [placed(client, server) for client in range(cpus) for server in range(cpus)]
