"""The handshake on every connection: protocol, user and shared secret.

    listener -> {"protocol", "challenge"}
    caller   -> {"protocol", "challenge", "proof", "hello"}
    listener -> {"proof"}, or an error

A proof is an HMAC-SHA256 of the sender's role and both challenges, so the secret never travels and
a recorded handshake is of no use.
"""

import contextlib
import hmac
import os
import socket
import struct
import threading
import time
import weakref
from typing import Any

from lanebench.errors import (
    ClosedError,
    ConfigurationError,
    DeadlineError,
    LanebenchError,
    UnreachableError,
)
from lanebench.transports.meeting import socket_files
from lanebench.transports.meeting.addresses import Address, join_host_port, local_host
from lanebench.transports.meeting.wire import MAX_FRAME_BYTES, Frame, Wire, is_called_off, wait_for

#: It ends the name of the protocol that a publisher and its subscribers speak.
BROADCAST = ", broadcast"
_MAX_WAITING = 64
_MAX_GREETING_BYTES = 4096
_SLICE_S = 0.05
_ANSWER_S = 0.25
_TOKEN_REMEDY = "Give both ends the same token (LANEBENCH_TOKEN or --token-file)."


class Doorway:
    """A listening socket that greets many callers at once, so that a silent one blocks nobody.

    Threads can share it, and so can the processes of a fork.
    """

    def __init__(
        self, address: Address, protocol: str, secret: str | None, one_user: bool = False
    ) -> None:
        self._file = socket_files.path_of(address)
        self._socket = socket_files.bind(address)
        self._socket.setblocking(False)
        self._address, self._protocol, self._secret = address, protocol, secret
        self._one_user = one_user
        self._waiting: dict[Wire, str] = {}
        self._lock = threading.RLock()
        self._forked, self._greeted_at = False, 0.0
        _doorways.add(self)
        #: For TCP, the host and the real port.
        self.bound: tuple[str, int] | None = None
        if not isinstance(address.target, str):
            self.bound = local_host(self._socket), self._socket.getsockname()[1]
            self._address = Address(join_host_port(*self.bound), self.bound)

    def fileno(self) -> int:
        return self._socket.fileno()

    def sources(self) -> list[Wire | socket.socket]:
        """What to sleep on between calls of `try_admit`."""
        return [*([] if self._is_busy() else [self._socket]), *list(self._waiting)]

    def admit(self, timeout_s: float) -> tuple[Wire, Frame]:
        deadline = time.monotonic() + timeout_s
        while (admitted := self.try_admit()) is None:
            self.pause(deadline, timeout_s)
        return admitted

    def pause(self, deadline: float, timeout_s: float) -> None:
        """Sleep until `try_admit` is worth another call."""
        if time.monotonic() >= deadline:
            raise DeadlineError(
                f"nobody connected to {self._address.label} within {timeout_s:g} s.",
                "Start the connecting end, or raise the timeout.",
            )
        with contextlib.suppress(ValueError):  # closed by another thread
            wait_for(self.sources(), deadline, longest_s=_SLICE_S)

    def try_admit(self) -> tuple[Wire, Frame] | None:
        """The next caller that has proved itself, with its `hello`."""
        with self._lock:
            if self._socket.fileno() < 0:
                raise ClosedError("the listener is closed.", "Open another with listen().")
            if not self._is_busy():
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    self._greet(*self._socket.accept())
            return next(filter(None, map(self._hear, list(self._waiting))), None)

    def close(self) -> None:
        with self._lock:
            self._dismiss_all()
            self._socket.close()
            if self._file:
                socket_files.remove_if_stale(self._file)
            self._file = None

    def _is_busy(self) -> bool:
        """A caller that one process has greeted is lost to the others, which may be idle when this
        one has gone off to serve. So they take one at a time, unless it is slow to answer."""
        recent = time.monotonic() < self._greeted_at + _ANSWER_S
        return self._forked and recent and bool(self._waiting)

    def _hear(self, wire: Wire) -> tuple[Wire, Frame] | None:
        try:
            if (answer := wire.try_recv()) is None:
                return None
            hello = self._examine(wire, self._waiting[wire], answer)
        except LanebenchError as error:
            wire.send_error(error)
            self._dismiss(wire)
            return None
        del self._waiting[wire]
        wire.limit_bytes = MAX_FRAME_BYTES
        return wire, hello

    def _dismiss_all(self) -> None:
        for wire in list(self._waiting):
            self._dismiss(wire)

    def _dismiss(self, wire: Wire) -> None:
        self._waiting.pop(wire, None)
        wire.close()

    def _greet(self, sock: socket.socket, origin: Any) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            self._dismiss(next(iter(self._waiting)))
        peer = join_host_port(*origin[:2]) if self.bound else "the connecting end"
        wire = Wire(_prompt(sock), peer, _MAX_GREETING_BYTES)
        self._waiting[wire], self._greeted_at = os.urandom(16).hex(), time.monotonic()
        try:
            wire.send({"protocol": self._protocol, "challenge": self._waiting[wire]}, 0)
        except LanebenchError:
            self._dismiss(wire)

    def _examine(self, wire: Wire, challenge: str, answer: Frame) -> Frame:
        _require_same_user(wire.socket, self._address, self._one_user)
        _require_protocol(self._protocol, answer.get("protocol"))
        challenges = (challenge, answer.get("challenge"))
        if self._secret and not _proves(answer, self._secret, "caller", challenges):
            given = "the token is wrong" if answer.get("proof") else "it needs a token"
            raise UnreachableError(f"{self._address.label} refused us: {given}.", _TOKEN_REMEDY)
        if not isinstance(hello := answer.get("hello"), dict):
            raise wire.garbage("no hello")
        wire.send({"proof": _proof(self._secret, "listener", challenges)}, 0)
        return hello


_doorways: "weakref.WeakSet[Doorway]" = weakref.WeakSet()


def _after_fork(in_child: bool) -> None:
    for doorway in list(_doorways):
        doorway._forked = True
        if in_child:
            doorway._lock = threading.RLock()
            doorway._dismiss_all()


os.register_at_fork(
    after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)


def knock(
    address: Address,
    protocol: str,
    secret: str | None,
    hello: Frame,
    timeout_s: float,
    patience_s: float | None = None,
    one_user: bool = False,
) -> Wire:
    """Connect to a Doorway. Each end proves itself to the other."""
    deadline = time.monotonic() + timeout_s
    patience_s = timeout_s if patience_s is None else patience_s
    wire = Wire(_prompt(_dial(address, timeout_s, patience_s)), address.label)
    try:
        _require_same_user(wire.socket, address, one_user)
        greeting = wire.recv(round(max(deadline - time.monotonic(), 0.1), 1))
        _require_protocol(greeting.get("protocol"), protocol)
        challenges = (greeting.get("challenge"), os.urandom(16).hex())
        proof = _proof(secret, "caller", challenges)
        wire.send(
            {"protocol": protocol, "challenge": challenges[1], "proof": proof, "hello": hello},
            timeout_s,
        )
        verdict = wire.recv(timeout_s)
        if secret and not _proves(verdict, secret, "listener", challenges):
            raise UnreachableError(f"{address.label} does not know our token.", _TOKEN_REMEDY)
    except BaseException:
        wire.close()
        raise
    return wire


def _dial(address: Address, timeout_s: float, patience_s: float) -> socket.socket:
    """In slices, so that it can be called off."""
    start = time.monotonic()
    while True:
        waited_s = time.monotonic() - start
        slice_s = min(patience_s - waited_s, _SLICE_S)
        try:
            return address.dial(timeout_s - waited_s, slice_s)
        except UnreachableError as error:
            # A failure that waiting cannot mend comes before its slice is over.
            if waited_s + slice_s <= time.monotonic() - start < patience_s and not is_called_off():
                continue
            if not _is_abstract(address):
                raise
            raise UnreachableError(
                str(error).splitlines()[0],
                "Start the listening end in this network namespace. Between containers, meet "
                f"through a file on a shared volume: {address.label.partition(':')[0]}:///PATH.",
            ) from None


def _is_abstract(address: Address) -> bool:
    return isinstance(address.target, str) and address.target.startswith("\0")


def _prompt(sock: socket.socket) -> socket.socket:
    if sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _proof(secret: str | None, role: str, challenges: tuple[Any, Any]) -> str | None:
    if not secret:
        return None
    return hmac.new(os.fsencode(secret), ascii((role, *challenges)).encode(), "sha256").hexdigest()


def _proves(frame: Frame, secret: str, role: str, challenges: tuple[Any, Any]) -> bool:
    return hmac.compare_digest(ascii(frame.get("proof")), ascii(_proof(secret, role, challenges)))


def _require_protocol(listening: object, connecting: object) -> None:
    if listening == f"{connecting}{BROADCAST}":
        raise ConfigurationError("that address is a publisher's.", "Use subscribe() to reach it.")
    if connecting == f"{listening}{BROADCAST}":
        raise ConfigurationError("that address is a listener's.", "Use connect() to reach it.")
    if listening != connecting:
        raise ConfigurationError(
            f"the listener speaks {listening!r:.80} and the connecting end {connecting!r:.80}.",
            "Use the same version of lanebench, and the same transport, at both ends.",
        )


def credentials_of(sock: socket.socket) -> tuple[int, int]:
    """The pid and the user of the process at the other end of a Unix socket."""
    pid, user, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, user


def _require_same_user(sock: socket.socket, address: Address, always: bool) -> None:
    """An abstract socket has no file permissions to do this."""
    if always or _is_abstract(address):
        _, user = credentials_of(sock)
        if user != os.geteuid():
            raise UnreachableError(
                f"the two ends of {address.label} belong to users {user} and {os.geteuid()}.",
                "Run both as the same user.",
            )
