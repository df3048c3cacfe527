"""The witness: a child of rank 0 that hears from every rank, and keeps the record.

When a rank dies the launcher kills the rest without warning, and rank 0 may be the victim, so no
rank can be trusted to say what happened. The witness is in a session of its own, and outlives them.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lanebench.bench import results
from lanebench.bench.cluster.world import launched_rank
from lanebench.bench.control import STARTUP_S, Control
from lanebench.bench.record_file import RecordFolder
from lanebench.errors import DeadlineError, LanebenchError, PeerLostError, from_status
from lanebench.transports.addresses import join_host_port, tcp_address
from lanebench.transports.doorway import Doorway
from lanebench.transports.wire import Frame, Wire, wait_for
from lanebench.units import GIB

#: Shows the record, and the error that ended the job or the saving.
Present = Callable[[dict[str, Any], LanebenchError | None], None]

PROTOCOL = "lanebench cluster 1"
INTERRUPTED = 130
#: For MPI to start, and the ranks to find the witness.
LAUNCH_S = 60.0
_LOOK_S = 0.05


def fork_witness(present: Present) -> tuple[int, Wire]:
    """Its process id, and a wire to it. Every rank calls this before MPI starts, while forking is
    safe and the ranks are not yet known. The child is the deadline of that start; then, unless it
    is given a job to watch, it ends when the wire is closed."""
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return pid, Wire(ours, "the witness")
    try:
        os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        # The launcher learns of a rank's death when the rank's descriptors close.
        ours.close()
        os.closerange(3, theirs.fileno())
        os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        _serve(Wire(theirs, "rank 0", GIB), present)
    except (LanebenchError, BrokenPipeError):
        pass  # The rank has no use for it, or has been told.
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _serve(parent: Wire, present: Present) -> None:
    try:
        parent.recv(LAUNCH_S + 2 * bool(launched_rank()))  # rank 0's speaks first
    except LanebenchError:
        if not launched_rank():
            cause = "failed to start" if parent.ended else f"did not start within {LAUNCH_S:g} s"
            remedy = "Check that every host is up, and runs the same MPI."
            print(f"error: MPI {cause}.\n  {remedy}", file=sys.stderr, flush=True)
        if not parent.ended:
            os.kill(os.getppid(), signal.SIGKILL)
        return
    brief = parent.recv(4 * STARTUP_S)
    try:
        doorway = Doorway(tcp_address(brief["address"]), PROTOCOL, brief["secret"])
    except LanebenchError as error:
        parent.send_error(error)
        return
    with contextlib.closing(doorway):
        parent.send({"address": join_host_port(*doorway.bound or ())}, LAUNCH_S)
        _Witness(brief, doorway, parent).watch(present)


class _Witness:
    def __init__(self, brief: Frame, doorway: Doorway, parent: Wire) -> None:
        self._names: list[str] = brief["names"]
        self._timeout_s, self._folder = brief["timeout_s"], RecordFolder(Path(brief["out"]))
        self._doorway, self._parent = doorway, parent
        self._state: Frame = brief["state"]
        self._controls: dict[int, Control] = {}
        self._join_by = time.monotonic() + LAUNCH_S
        # The kernel lists these in the order that they happened, however late we look.
        self._hangups = select.epoll()
        self._complaints: list[LanebenchError] = []
        self._complained_at = 0.0
        self._save_error: LanebenchError | None = None

    def watch(self, present: Present) -> None:
        failure, status = None, 1
        try:
            while "status" not in self._state:
                self._listen()
            status = self._state["status"]
        except KeyboardInterrupt:
            status = INTERRUPTED
        except LanebenchError as error:
            failure = error
            if running := self._state.get("running"):
                self._state["record"]["results"].append(results.failed(running, error))
            self._state["record"]["warnings"] += results.as_warnings([("job_ended", str(error))])
        self._save()
        try:
            present(self._state["record"], failure or self._save_error)
        finally:
            verdict = {"exit": status or int(bool(self._save_error))}
            for control in self._controls.values():
                with contextlib.suppress(LanebenchError):
                    control.send(verdict | {"orderly": "status" in self._state})

    def _listen(self) -> None:
        wires = [control.wire for control in self._controls.values()]
        joining = len(wires) < len(self._names)
        sources = [*wires, *(self._doorway.sources() if joining else ())]
        wait_for(sources, time.monotonic() + _LOOK_S)
        if joining:
            self._admit()
        for rank, control in self._controls.items():
            try:
                while frame := control.poll():
                    self._hear(rank, frame)
            except PeerLostError:
                raise self._death(rank) from None
        # A complaint may be about a rank that has died or stalled, so all must answer first.
        heard_at = min((control.heard_at for control in self._controls.values()), default=0)
        if self._complaints and heard_at > self._complained_at:
            echoes = (PeerLostError, DeadlineError)
            raise min(self._complaints, key=lambda error: isinstance(error, echoes))

    def _admit(self) -> None:
        while admitted := self._doorway.try_admit():
            wire, hello = admitted
            wire.peer, wire.limit_bytes = self._names[hello["rank"]], GIB
            self._controls[hello["rank"]] = Control(wire, self._timeout_s)
            self._hangups.register(wire, select.EPOLLRDHUP)
        absent = [name for rank, name in enumerate(self._names) if rank not in self._controls]
        if not absent:
            self._doorway.close()
        elif 0 not in self._controls:
            self._parent.try_recv()  # raises if it has died
        if absent and time.monotonic() > self._join_by:
            raise DeadlineError(
                f"{absent[0]} did not reach rank 0 within {LAUNCH_S:g} s.",
                "Check that it is running, and choose a network that joins them with --interface.",
            )

    def _hear(self, rank: int, frame: Frame) -> None:
        if "interrupted" in frame:
            raise KeyboardInterrupt
        if "failed" in frame:
            message = f"{self._names[rank]}: {frame['message']}"
            self._complaints.append(from_status(frame["failed"], message))
            self._complained_at = self._complained_at or time.monotonic()
        else:
            self._state = frame
            self._save()

    def _death(self, noticed: int) -> LanebenchError:
        ranks = {control.wire.fileno(): rank for rank, control in self._controls.items()}
        first = next((ranks[descriptor] for descriptor, _ in self._hangups.poll(0)), noticed)
        return PeerLostError(
            f"{self._names[first]} died.",
            "Look at that host's log (dmesg) for the out-of-memory killer or a crash.",
        )

    def _save(self) -> None:
        try:
            self._folder.save(self._state["record"])
            self._save_error = None
        except OSError as error:
            self._save_error = LanebenchError(
                f"cannot save the record in {self._folder.path}: {error.strerror}.",
                "It holds an earlier state. Free some space, or give --out another folder.",
            )
