"""The Python loop: a channel's public calls, around the same workload steps as the native loop."""

import functools
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.worker.runners import Buffer, wrong_payload
from lanebench.errors import DeadlineError
from lanebench.native.bindings import Probe, ffi, lib
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel, timeout_error
from lanebench.transports.interface.shortcuts import Asking, Handler, Handling


class ClientLoop:
    def __init__(
        self,
        channel: Channel,
        client: Any,
        case: Case,
        in_place: bool,
        outbox: Buffer,
        inbox: Buffer,
        inline_step: Callable[[], None] | None,
    ) -> None:
        self._channel, self._client, self._case = channel, client, case
        self._outbox, self._inbox, self._inline_step = outbox, inbox, inline_step
        self._in_place = in_place
        self._request = b""

    def run(self) -> None:
        client, next_size, over, early = (
            self._client,
            lib.client_next,
            lib.NEXT_OVER,
            lib.NEXT_EARLY,
        )
        send: Callable[[int, float | None], None]
        send = self._send_in_place if self._in_place else self._send
        receive, step = self._receive, self._inline_step
        alone = client.depth == 1 or client.one_way
        if isinstance(self._channel, Asking) and alone and not client.one_way:
            send = functools.partial(self._ask, self._channel.ask)
        while (size := next_size(client)) != over:
            if size >= 0:
                # With replies outstanding, waiting for a slot alone could deadlock.
                send(size, None if alone or client.sent == client.done else 0)
                if step:
                    step()
                    # A server in this thread cannot wait for a slot for its next reply.
                    if client.sent - client.done >= self._channel.slots:
                        receive(None)
            elif size != early:
                receive(None)
            elif client.sent == client.done:
                self._rest()
            else:
                self._receive_until_due()
        self._exchange_markers()

    def _ask(self, ask: Callable[[bytes], bytes], size: int, timeout: float | None) -> None:
        if size > 1 and size == len(self._request):
            # Protobuf takes only bytes, so ours are rewritten in place to spare it a further copy.
            # Shorter ones are shared by the whole interpreter.
            lib.client_write(self._client, ffi.from_buffer(self._request), size)
        else:
            lib.client_write(self._client, self._outbox.pointer, size)
            self._request = bytes(self._outbox.view[:size])
        reply = ask(self._request)
        if lib.client_read(self._client, reply, len(reply)):
            raise wrong_payload()

    def _send(self, size: int, timeout: float | None) -> None:
        lib.client_write(self._client, self._outbox.pointer, size)
        while True:
            try:
                return self._channel.send(self._outbox.view[:size], timeout)
            except DeadlineError:
                if timeout is None:
                    raise
            self._receive(None)
            timeout = None if self._client.sent == self._client.done + 1 else 0

    def _send_in_place(self, size: int, timeout: float | None) -> None:
        try:
            with self._channel.reserve(size, timeout) as slot:
                lib.client_write(self._client, ffi.from_buffer(slot), size)
        except DeadlineError:
            if timeout is None:
                raise
            self._receive(None)

    def _receive(self, timeout: float | None) -> None:
        if self._in_place:
            with self._channel.receive(timeout) as reply:
                wrong = lib.client_read(self._client, ffi.from_buffer(reply), len(reply))
        else:
            size = self._channel.recv_into(self._inbox.view, timeout)
            wrong = lib.client_read(self._client, self._inbox.pointer, size)
        if wrong:
            raise wrong_payload()

    def _until_due_s(self) -> float:
        return float(max(self._client.due_ns - time.monotonic_ns(), 0) / 1e9)

    def _rest(self) -> None:
        if self._case.wait != "spin":
            until_end_s = max(self._client.stop_ns - time.monotonic_ns(), 0) / 1e9
            time.sleep(min(self._until_due_s(), until_end_s))

    def _receive_until_due(self) -> None:
        client, timeout_s = self._client, self._case.timeout_s
        try:
            self._receive(min(self._until_due_s(), timeout_s))
        except DeadlineError:
            if time.monotonic_ns() - client.began_ns[client.done % client.depth] > timeout_s * 1e9:
                raise timeout_error(False, timeout_s) from None

    def _exchange_markers(self) -> None:
        """A stream's window ends with the answer: only then is every byte delivered."""
        client = self._client
        if not client.one_way:
            instruments.set_probe(self._channel, None)
        elif client.probe:
            client.probe.inject_ns = 0
        self._channel.send(self._outbox.view[: client.marker_size])
        if self._inline_step:
            self._inline_step()
        if self._channel.recv_into(self._inbox.view) != client.marker_size:
            raise wrong_payload()
        if client.one_way:
            client.now_ns = time.monotonic_ns()


class ServerLoop:
    def __init__(self, channels: list[Channel], server: Any, inboxes: list[Buffer]) -> None:
        self._server, self.in_place = server, False
        self._sessions = {
            channel: (server.sessions + index, inboxes[index])
            for index, channel in enumerate(channels)
        }
        self._has_store = server.service.stage == lib.STAGE_SERVE
        self.probe: Probe | None = None

    def run(self) -> None:
        open_channels = list(self._sessions)
        if all(isinstance(channel, Handling) for channel in open_channels):
            self._run_in_handlers()
            return
        while len(open_channels) > 1:
            for channel in instruments.wait_any(open_channels, math.inf):
                if not self._serve(channel):
                    open_channels.remove(channel)
        for channel in open_channels:
            while self._serve(channel):
                pass

    def serve_ready(self) -> None:
        """Serve the one message that a client in this thread has just sent."""
        if self.probe:
            self.probe.pointer.last_ns = time.monotonic_ns()
        self._serve(next(iter(self._sessions)))

    def _run_in_handlers(self) -> None:
        turn, outcomes = threading.Lock(), queue.SimpleQueue[Exception | None]()
        for channel, (session, own) in self._sessions.items():
            assert isinstance(channel, Handling)
            channel.handle(Handler(functools.partial(self._step, session, own), turn, outcomes.put))
        for _ in self._sessions:
            if error := outcomes.get():
                raise error

    def _step(
        self, session: Any, own: Buffer, request: bytes
    ) -> tuple[bytes | memoryview | None, bool]:
        """The framework has already copied the request out, into bytes of our own."""
        if lib.server_accept(self._server, session, request, len(request)):
            raise wrong_payload()
        if (reply_size := session.reply_size) == lib.NO_REPLY:
            return None, False
        if reply_size > len(own.view) or lib.server_answer(self._server, session, own.pointer):
            raise wrong_payload()
        if self._has_store and self.probe:
            self.probe.mark("serve")
        echoed = not self._has_store and reply_size == len(request)
        return request if echoed else own.view[:reply_size], session.ended

    def _serve(self, channel: Channel) -> bool:
        """Serve one message. False if it ended the pass."""
        session, inbox = self._sessions[channel]
        if self.in_place:
            with channel.receive(math.inf) as request:
                self._answer(channel, session, ffi.from_buffer(request), len(request), inbox)
        else:
            size = channel.recv_into(inbox.view, math.inf)
            self._answer(channel, session, inbox.pointer, size, inbox)
        return not session.ended

    def _answer(self, channel: Channel, session: Any, request: Any, size: int, own: Buffer) -> None:
        if lib.server_accept(self._server, session, request, size):
            raise wrong_payload()
        if (reply_size := session.reply_size) == lib.NO_REPLY:
            return
        if not (self.in_place or self._has_store):
            lib.server_answer(self._server, session, own.pointer)
            channel.send(own.view[:reply_size], math.inf)
            return
        if reply_size > channel.max_message_bytes:
            raise wrong_payload()
        with channel.reserve(reply_size, math.inf) as slot:
            if lib.server_answer(self._server, session, ffi.from_buffer(slot)):
                raise wrong_payload()
            if self.probe and self._has_store:
                self.probe.mark("serve")
