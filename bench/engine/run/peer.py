"""The engine's connection to `lanebench serve`, or to a rank, which starts workers there."""

import contextlib
import itertools
import os
import time
from collections.abc import Sequence
from pathlib import Path

from lanebench import __version__
from lanebench.bench import DEFAULT_PORT
from lanebench.bench.engine.run.workers import Handle, Line, gather
from lanebench.errors import LanebenchError, UsageError, from_status
from lanebench.transports.meeting.addresses import (
    Address,
    join_host_port,
    remote_host,
    split_host_port,
)
from lanebench.transports.meeting.doorway import knock
from lanebench.transports.meeting.wire import Frame, wait_for

PROTOCOL = f"lanebench {__version__}, in blocks"
TOKEN_VARIABLE = "LANEBENCH_TOKEN"
#: How long to go on trying while nothing listens, for a server started at the same moment.
_PATIENCE_S = 2.0


def read_token(file: str | os.PathLike[str] | None) -> str | None:
    if file is None:
        return os.environ.get(TOKEN_VARIABLE, "").strip() or None
    try:
        with Path(file).open(encoding="utf-8-sig") as stream:
            token = stream.read(4096).strip()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise UsageError(f"cannot read the token in {file}: {reason}.", "Check the file.") from None
    if not token:
        raise UsageError(f"{file} holds no token.", f"Make one: openssl rand -hex 16 > {file}")
    return token


class Peer(Line):
    """Each frame names its worker. The server itself is number 0, and first describes its host."""

    def __init__(
        self, name: str, token: str | None, timeout_s: float, label: str = "", start_s: float = 0
    ) -> None:
        """`start_s` is how long the other end may take to be ready, if over the timeout."""
        target = split_host_port(name, DEFAULT_PORT)
        address = Address(label or f"lanebench serve at {join_host_port(*target)}", target)
        hello, patience_s = {"timeout_s": timeout_s}, min(_PATIENCE_S, timeout_s)
        wire = knock(address, PROTOCOL, token, hello, max(timeout_s, start_s), patience_s)
        self.host = remote_host(wire.socket)
        super().__init__(wire, timeout_s)
        self._handles: dict[int, Handle] = {}
        self._numbers = itertools.count()
        try:
            self.facts: Frame = gather([self.start()], [self])[0]
        except BaseException:
            self.close()
            raise

    def start(self) -> Handle:
        """A worker there, which starts at its first call."""
        number = next(self._numbers)

        def send(call: Frame, descriptors: Sequence[int]) -> None:
            self.send({"worker": number, "call": call})

        self._handles[number] = Handle(send)
        return self._handles[number]

    def stop_workers(self) -> None:
        """Returns when they have gone, and their memory with them; or when the peer is lost."""
        self._handles = {0: (own := Handle(self.send))}
        with contextlib.suppress(LanebenchError):
            if not self.error:
                self.send({"stop": True})
                gather([own], [self])

    def leave(self, last_word: Frame | None = None) -> None:
        """Wait for it to hang up, so that a run which follows at once does not find it busy."""
        with contextlib.suppress(LanebenchError):
            if not self.error:
                self.send({"leave": last_word or {}})
        deadline = time.monotonic() + min(self.silence_s, _PATIENCE_S)
        while not self.error and time.monotonic() < deadline:
            wait_for([self.wire], deadline)
            self.pump()
        self.close()

    def _deliver(self, frame: Frame) -> None:
        if handle := self._handles.get(frame.get("worker", 0)):  # or else it has been stopped
            if "failed" in frame:
                handle.fail(from_status(frame["failed"], frame["message"]), frame["died"])
            else:
                handle.answer = frame

    def _lose(self, error: LanebenchError) -> None:
        for handle in self._handles.values():
            handle.fail(error, True)
