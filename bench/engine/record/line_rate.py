"""What a result's rate says when it is held against its link's."""

from collections.abc import Iterator

from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.workload import by_latency
from lanebench.units import format_link_rate

#: Two clocks may disagree a little, and headers make the true limit lower still.
_IMPOSSIBLE = 1.02
#: A lane with this share of the line rate is held by the link.
_FILLED = 0.85
#: Of an operation's time.
_REAL_SAVING = 0.15


def doubts(result: Result, link_bytes_per_s: float | None) -> Iterator[tuple[str, str]]:
    """Of a run between two hosts. The link's rate is None where it is not known."""
    # A link has its rate in each direction.
    ways = filter(None, (result.to_server_bytes_per_s, result.to_client_bytes_per_s))
    case, rate = result.case, max(ways, default=result.bytes_per_s)
    # A program's bytes are those of both directions.
    if not (case.peer and rate) or case.layer.is_program:
        return
    link = f"the link's {format_link_rate(link_bytes_per_s)}" if link_bytes_per_s else "the link"
    if link_bytes_per_s and rate > _IMPOSSIBLE * link_bytes_per_s:
        text = (
            f"the rate is above {link}, so the traffic did not cross it, or the card misreports "
            "its speed. Check that the ends are on two cards, and `ethtool` or `ibstat`."
        )
        yield "above_line_rate", text
    if by_latency(case) or (link_bytes_per_s and rate > _FILLED * link_bytes_per_s):
        return
    for saving in result.savings:
        if saving.share >= _REAL_SAVING and (saving.ci95 is None or saving.ci95[0] > 0):
            text = (
                f"copying payloads in and out sets the rate, and not {link}. "
                f"Use {saving.change} to measure the link."
            )
            yield "copy_bound", text
