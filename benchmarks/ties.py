"""How often a run names a winner between two equal lanes."""

import statistics

from benchmarks.harness import Bench, Target
from lanebench.bench.engine.analysis import faster, ranking

_RUNS = 100


def run(bench: Bench) -> None:
    """The lanes differ only in their slots, of which a ping-pong uses one at a time.

    A run stops at its precision, as a default one does, or else after 4 s.
    """
    for transport in ("shm", "uds"):
        verdicts = []
        for _ in range(max((bench.runs or _RUNS) // 2, 1)):
            record = bench.record(transport=transport, size=64, slots="63,64", max_time="4s")
            verdicts.append(ranking.judge(record.results, faster.clock_step_ns(record)))
        leads = [each.lead.value for each in verdicts if each.lead]
        detail = f"{len(verdicts)} runs, of which {len(leads)} could be judged"
        detail += f"; the largest lead was {max(leads, default=1):.3f}"
        winners = statistics.fmean(each.clear for each in verdicts) if leads else None
        name = f"two equal lanes of {transport}: share of runs with a winner"
        bench.report(name, winners, Target(most=0.05), detail)
