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
import time
from pathlib import Path
from typing import Any

from lanebench.errors import (
    ClosedError,
    ConfigurationError,
    DeadlineError,
    LanebenchError,
    UnreachableError,
)
from lanebench.transports.addresses import Address, join_host_port
from lanebench.transports.wire import MAX_FRAME_BYTES, Frame, Wire, wait_for

_MAX_WAITING = 64
_MAX_GREETING_BYTES = 4096
_SLICE_S = 0.05
_TOKEN_REMEDY = "Give both ends the same token (LANEBENCH_TOKEN or --token-file)."


class Doorway:
    """A listening socket that greets many callers at once, so that a silent one blocks nobody."""

    def __init__(self, address: Address, protocol: str, secret: str | None) -> None:
        self._socket = address.bind()
        self._socket.setblocking(False)
        self._address, self._protocol, self._secret = address, protocol, secret
        self._waiting: dict[Wire, str] = {}
        #: For TCP, the host and the real port.
        self.bound = None if isinstance(address.target, str) else self._socket.getsockname()[:2]
        if self.bound:
            self._address = Address(join_host_port(*self.bound), self.bound)

    def sources(self) -> list[Wire | socket.socket]:
        """What to sleep on between calls of `try_admit`."""
        return [self._socket, *self._waiting]

    def admit(self, timeout_s: float) -> tuple[Wire, Frame]:
        deadline = time.monotonic() + timeout_s
        while (admitted := self.try_admit()) is None:
            if time.monotonic() >= deadline:
                raise DeadlineError(
                    f"nobody connected to {self._address.label} within {timeout_s:g} s.",
                    "Start the connecting end, or raise the timeout.",
                )
            with contextlib.suppress(ValueError):  # closed by another thread
                wait_for(self.sources(), min(deadline, time.monotonic() + _SLICE_S))
        return admitted

    def try_admit(self) -> tuple[Wire, Frame] | None:
        """The next caller that has proved itself, with its `hello`."""
        if self._socket.fileno() < 0:
            raise ClosedError("the listener is closed.", "Open another with listen().")
        with contextlib.suppress(BlockingIOError, ConnectionError):
            self._greet(*self._socket.accept())
        for wire, challenge in list(self._waiting.items()):
            try:
                if (answer := wire.try_recv()) is None:
                    continue
                hello = self._examine(wire, challenge, answer)
            except LanebenchError as error:
                wire.send_error(error)
                self._dismiss(wire)
            else:
                del self._waiting[wire]
                wire.limit_bytes = MAX_FRAME_BYTES
                return wire, hello
        return None

    def close(self) -> None:
        for wire in list(self._waiting):
            self._dismiss(wire)
        path = self._address.target
        if isinstance(path, str) and path.startswith("/") and self._socket.fileno() >= 0:
            Path(path).unlink(missing_ok=True)
        self._socket.close()

    def _dismiss(self, wire: Wire) -> None:
        self._waiting.pop(wire, None)
        wire.close()

    def _greet(self, sock: socket.socket, origin: Any) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            self._dismiss(next(iter(self._waiting)))
        peer = join_host_port(*origin[:2]) if self.bound else "the connecting end"
        wire = Wire(_prompt(sock), peer, _MAX_GREETING_BYTES)
        self._waiting[wire] = os.urandom(16).hex()
        try:
            wire.send({"protocol": self._protocol, "challenge": self._waiting[wire]}, 0)
        except LanebenchError:
            self._dismiss(wire)

    def _examine(self, wire: Wire, challenge: str, answer: Frame) -> Frame:
        _require_same_user(wire.socket, self._address)
        _require_protocol(self._protocol, answer.get("protocol"))
        challenges = (challenge, answer.get("challenge"))
        if self._secret and not _proves(answer, self._secret, "caller", challenges):
            given = "the token is wrong" if answer.get("proof") else "it needs a token"
            raise UnreachableError(f"{self._address.label} refused us: {given}.", _TOKEN_REMEDY)
        if not isinstance(hello := answer.get("hello"), dict):
            raise wire.garbage("no hello")
        wire.send({"proof": _proof(self._secret, "listener", challenges)}, 0)
        return hello


def knock(
    address: Address,
    protocol: str,
    secret: str | None,
    hello: Frame,
    timeout_s: float,
    patience_s: float | None = None,
) -> Wire:
    """Connect to a Doorway. Each end proves itself to the other."""
    deadline = time.monotonic() + timeout_s
    patience_s = timeout_s if patience_s is None else patience_s
    wire = Wire(_prompt(address.dial(timeout_s, patience_s)), address.label)
    try:
        _require_same_user(wire.socket, address)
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
    if listening != connecting:
        raise ConfigurationError(
            f"the listener speaks {listening!r:.80} and the connecting end {connecting!r:.80}.",
            "Use the same version of lanebench, and the same transport, at both ends.",
        )


def _require_same_user(sock: socket.socket, address: Address) -> None:
    """An abstract socket has no file permissions to do this."""
    if isinstance(address.target, str) and address.target.startswith("\0"):
        _, user, _ = struct.unpack(
            "iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        if user != os.geteuid():
            raise UnreachableError(
                f"the two ends of {address.label} belong to users {user} and {os.geteuid()}.",
                "Run both as the same user.",
            )
