"""What the client's clock saw in one pass of a program, and the transport's share of it.

That share is what the transport adds to the median request: the median latency, less the median of
the program's own time within a request. It therefore includes any wait behind other messages.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.workloads.replay.cues import CUE


class Timings:
    """It is given the arrays of a `struct player`, and is valid until that plays again."""

    def __init__(self, script: memoryview, *arrays: Any) -> None:
        cues = np.frombuffer(script, CUE)
        delays_ns, began_ns, done_ns = (np.frombuffer(it, np.int64, len(cues)) for it in arrays)
        is_first, asked = cues["first"] == np.arange(len(cues)), ~cues["from_server"]
        self.rows = int(np.count_nonzero(is_first))
        self.bytes = int(max(cues["size"][marks].sum() for marks in (asked, ~asked)))
        self._lasts = np.flatnonzero(cues["ends_reply"])
        firsts = cues["first"][self._lasts]
        self._began_ns, self._sends_ns = began_ns[firsts], (done_ns - began_ns)[asked]
        #: For each request that had a reply, as are the arrays that follow.
        self.latencies_ns: NDArray[np.int64] = done_ns[self._lasts] - self._began_ns
        self._own_ns, self._sends, self._sizes = (
            np.bincount(cues["first"], each)[firsts]
            for each in (delays_ns * ~is_first, cues["sends"] * ~is_first, cues["size"])
        )

    def transport_ns(self) -> float:
        return float(np.median(self.latencies_ns) - np.median(self._own_ns))

    def costs(self, server_began_ns: memoryview | None) -> dict[str, float]:
        """A call to send, and the journeys each way. Without the server's times they are equal."""
        send_ns = float(np.median(self._sends_ns))
        whole_ns = np.median(self.latencies_ns - self._sends * send_ns) - np.median(self._own_ns)
        back_ns = whole_ns / 2
        if server_began_ns:
            replied_ns = np.frombuffer(server_began_ns, np.int64)[self._lasts] - self._began_ns
            back_ns = np.median(self.latencies_ns) - np.median(replied_ns)
        forth_ns = max(float(whole_ns - back_ns), 0)
        return {"send_ns": send_ns, "forth_ns": forth_ns, "back_ns": max(float(back_ns), 0)}

    def byte_ns(self, journeys_ns: float, send_ns: float, least_bytes: int) -> float:
        """What each byte adds to the other costs, judged by the requests with enough of them."""
        beyond_ns = self.latencies_ns - self._own_ns - self._sends * send_ns - journeys_ns
        bulky = self._sizes > least_bytes
        return max(float(np.median((beyond_ns / self._sizes)[bulky])), 0) if bulky.any() else 0
