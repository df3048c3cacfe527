"""A training step under `fifo` and `priority`, beside a calculation of the same schedule.

Two workers and two servers have network namespaces on shaped links, as in byteps.py. The model's
gradients take about twice as long to send as backward takes to make them, so the order matters.
"""

from benchmarks import byteps
from benchmarks.harness import Bench, Target
from lanebench.errors import require_extra
from lanebench.units import format_time

#: What TCP leaves of a link: 1,448 bytes in a frame of 1,514.
_PAYLOAD_BITS_PER_S = byteps.LINK_BITS_PER_S * 1448 // 1514
_WORK = (
    "--workers 2 --servers 2 --layer-sizes 4x256KiB,4x768KiB --forward-time 25ms "
    "--backward-time 20ms --schedule fifo,priority --partition-size 16KiB --count 3 "
    f"--link-bandwidth {_PAYLOAD_BITS_PER_S}bit/s"
)


def run(bench: Bench) -> None:
    require_extra("mpi4py", "mpi", "the comparison of schedules")
    with byteps.shaped_hosts(4, byteps.LINK_BITS_PER_S) as hosts:
        results = byteps.measure(hosts, f"{_WORK} --repeat {bench.rounds}")
    for result in results:
        steps_s = result["cluster"]["step_s"], result["cluster"]["predicted_step_s"]
        bench.report(
            f"a step under {result['schedule']} / its calculation",
            steps_s[0] / steps_s[1],
            Target(0.9, 1.1),
            " against ".join(format_time(each * 1e9) for each in steps_s),
        )
