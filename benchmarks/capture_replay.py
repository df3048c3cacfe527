"""The replay of four real servers beside their captures, and its prediction beside their real gain.

PostgreSQL was kept unseen: its saving was neither measured nor predicted while the replay was made.
"""

import statistics
from pathlib import Path

from benchmarks._servers import Server, each_server
from benchmarks.harness import Bench, Target
from lanebench.bench.engine.record.types import Result
from lanebench.bench.workloads.replay.result import PREDICTION, closeness
from lanebench.units import format_time

_REQUESTS, _REQUESTS_IN_A_TURN, _TURNS = 10_000, 1000, 5
#: A prediction may miss by this share of the real saving, or by this time if that is more.
_SHARE, _TIME_NS = 0.3, 2000


def run(bench: Bench) -> None:
    for server in each_server(bench):
        for connections in (1, 16):
            _measure(bench, server, connections)


def _measure(bench: Bench, server: Server, connections: int) -> None:
    """Each round captures, replays and measures anew, so that all three see the same host."""
    ratios, predicted_ns, real_ns, details = [], [], [], []
    for _ in range(bench.rounds):
        trace, client = server.captured(connections, _REQUESTS)
        unix, own = _replayed(bench, trace)
        ratios.append(closeness(own) or 0)
        times_ns = own.latency_ns.p50 or 0, PREDICTION.of(own).captured_ns, client.p50_ns
        details.append(
            "replayed {}, captured {}, by the client's clock {}".format(*map(format_time, times_ns))
        )
        predicted_ns.append(PREDICTION.of(unix).saving_ns)
        real_ns += [_real_saving_ns(server, turn) for turn in range(_TURNS * (connections == 1))]
    middle = ratios.index(statistics.median_low(ratios))
    name = f"{server.name} on {connections} connections: the replay's p50 / the captured"
    bench.report(name, ratios[middle], Target(0.8, 1.25), details[middle])
    if real_ns:
        predicted, real = statistics.median(predicted_ns), statistics.median(real_ns)
        error = abs(predicted - real) / max(_SHARE * abs(real), _TIME_NS)
        name = f"{server.name}: the error of the saving from a Unix socket / (30% or 2 µs)"
        detail = f"predicted {predicted / 1000:.1f} µs, real {real / 1000:.1f} µs"
        bench.report(name, error, Target(most=1), detail)


def _replayed(bench: Bench, trace: Path) -> list[Result]:
    return bench.record(trace=str(trace), transport="uds,tcp", repeat=1).results


def _real_saving_ns(server: Server, turn: int) -> float:
    order = (False, True) if turn % 2 else (True, False)
    p50_ns = {unix: server.ask(1, _REQUESTS_IN_A_TURN, unix).p50_ns for unix in order}
    return p50_ns[False] - p50_ns[True]
