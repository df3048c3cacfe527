"""What `links` adds to a result, and its own table, links.csv."""

from collections.abc import Mapping

import msgspec

from lanebench.bench.engine.record import recording
from lanebench.bench.engine.record.recording import Row
from lanebench.bench.engine.record.types import Result
from lanebench.bench.workloads.links.pairs import PAIRS, SUSPECTS, pairs_of

ENTRIES = (PAIRS, SUSPECTS)


class Recording(recording.Recording):
    def dead_links(self, result: Result) -> int:
        return sum(not each.ok for each in pairs_of(result.cluster))

    def tables(self, result: Result) -> Mapping[str, list[Row]]:
        rows = []
        for plain in msgspec.to_builtins(pairs_of(result.cluster)):
            row = dict(zip(("from_rank", "to_rank"), plain.pop("ranks"), strict=True))
            row |= {f"latency_{key}_ns": value for key, value in plain.pop("latency_ns").items()}
            rows.append(row | {"size_bytes": result.case.size_bytes} | plain)
        return {"links.csv": rows} if rows else {}
