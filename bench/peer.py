"""The driver's connection to `lanebench serve`, which starts workers and relays to them."""

import time

from lanebench import __version__
from lanebench.bench.case import DEFAULT_PORT, Case
from lanebench.bench.control import Control
from lanebench.bench.workers import gather
from lanebench.errors import LanebenchError
from lanebench.transports.addresses import Address, join_host_port, split_host_port
from lanebench.transports.doorway import knock
from lanebench.transports.wire import Frame, wait_for

PROTOCOL = f"lanebench {__version__}"
#: How long to go on trying while nothing listens, for a server started at the same moment.
_PATIENCE_S = 2.0


class Peer(Control):
    def __init__(self, name: str, token: str | None, timeout_s: float) -> None:
        host, port = split_host_port(name, DEFAULT_PORT)
        address = Address(f"lanebench serve at {join_host_port(host, port)}", (host, port))
        hello = {"timeout_s": timeout_s}
        wire = knock(address, PROTOCOL, token, hello, timeout_s, min(_PATIENCE_S, timeout_s))
        super().__init__(wire, timeout_s)
        try:
            self.facts: Frame = gather([self])[0]
        except BaseException:
            wire.close()
            raise
        self.host: str = wire.socket.getpeername()[0]
        self.open = True

    def start(self, case: Case) -> None:
        """Have a worker prepare this case. Until `stop`, calls go to that worker."""
        self.send({"call": "start", "case": case.to_json()})

    def stop(self) -> None:
        """End the worker, and skip what it had still to say. If that fails, the peer is lost."""
        deadline = time.monotonic() + self.silence_s
        try:
            self.send({"call": "stop"})
            while time.monotonic() < min(deadline, self.heard_at + self.silence_s):
                try:
                    if self.poll() == {"stopped": True}:
                        return
                except LanebenchError:
                    if self.wire.ended:
                        break
                wait_for([self.wire], deadline, longest_s=0.1)
        except LanebenchError:
            pass
        self.close()

    def close(self) -> None:
        self.open = False
        self.wire.close()
