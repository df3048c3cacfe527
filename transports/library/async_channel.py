"""A channel under asyncio.

Each call tries its blocking twin in a way that never waits, and sleeps only if nothing was done. No
`await` comes between doing and returning, so a cancelled call has done nothing. A thread makes the
copy of a long message, but the loop then sends or takes it, so the same holds for that.
"""

import asyncio
import contextlib
import functools
import math
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from typing_extensions import Self

from lanebench.errors import ClosedError, ConfigurationError, LanebenchError
from lanebench.native._endpoint import AT_ONCE, LOOP_COPY_BYTES, PREPARE
from lanebench.native.bindings import lib
from lanebench.transports.interface import channel as blocking
from lanebench.transports.interface.endpoint import Endpoint
from lanebench.transports.interface.imports import imported
from lanebench.transports.interface.link import LinkChannel
from lanebench.transports.interface.transport import seconds
from lanebench.transports.library.errands import in_thread, in_thread_to_the_end
from lanebench.transports.library.watcher import Watcher

if TYPE_CHECKING:
    from lanebench.transports.interface.channel import Array, Bytes, Parts

_T = TypeVar("_T")
#: The two directions, as a lane is asked to wake for them.
_RECEIVING: int = lib.WANT_MESSAGE
_SENDING: int = lib.WANT_SLOT
_SPIN_S = {"spin": math.inf, "adaptive": lib.ADAPTIVE_SPIN_NS / 1e9, "block": 0}
#: After this many calls that did not have to wait, other tasks get a turn.
_MOST_IN_A_ROW = 64


class _Turn:
    """A call's place in the queue of its direction."""

    __slots__ = ("sleep", "viewer")

    def __init__(self) -> None:
        self.sleep: asyncio.Future[None] | None = None
        #: The task whose block holds the turn.
        self.viewer: object = None

    def wake(self) -> None:
        if self.sleep and not self.sleep.done():
            self.sleep.set_result(None)


class Channel:
    """As `lanebench.Channel`. Calls in one direction take turns, in the order that they came."""

    def __init__(self, channel: blocking.Channel) -> None:
        if not isinstance(channel, Endpoint):
            raise ConfigurationError(
                "this transport's channels cannot be awaited.", "Build them with LinkChannel."
            )
        self._channel = channel
        self._linked = isinstance(channel, LinkChannel)
        self._spin_s = _SPIN_S[channel._options.wait]
        self._queues: dict[int, deque[_Turn]] = {_RECEIVING: deque(), _SENDING: deque()}
        self._watcher = Watcher()
        weakref.finalize(self, self._watcher.abandon, [channel]).atexit = False
        #: The directions whose first call is asleep on the lane.
        self._wanted = 0
        self._checked_at = 0.0
        self._flusher: asyncio.Task[None] | None = None
        self._in_a_row, self._closed = 0, False

    @property
    def max_message_bytes(self) -> int:
        return self._channel.max_message_bytes

    @property
    def slots(self) -> int:
        return self._channel.slots

    @property
    def peer(self) -> blocking.Peer:
        return self._channel.peer

    async def send(self, data: "Bytes | Parts", /, timeout: float | None = None) -> None:
        await self._call(_SENDING, timeout, self._channel.send, (data, AT_ONCE))

    async def recv(self, timeout: float | None = None) -> bytes:
        return await self._call(_RECEIVING, timeout, self._channel.recv, (AT_ONCE,))

    async def recv_into(self, buffer: "Bytes", /, timeout: float | None = None) -> int:
        return await self._call(_RECEIVING, timeout, self._channel.recv_into, (buffer, AT_ONCE))

    async def send_array(self, array: Any, /, timeout: float | None = None) -> None:
        await self._call(_SENDING, timeout, self._channel.send_array, (array, AT_ONCE))

    async def recv_array(self, timeout: float | None = None) -> "Array":
        return await self._call(_RECEIVING, timeout, self._channel.recv_array, (AT_ONCE,))

    async def send_arrays(self, arrays: Mapping[str, Any], /, timeout: float | None = None) -> None:
        adopted = self._channel._arrays().adopt_all(arrays)
        is_long = sum(array.nbytes for array in adopted.values()) > LOOP_COPY_BYTES

        send: Callable[..., object] = self._channel.send_arrays

        def attempt(how: float) -> object:
            return ... if is_long and how is AT_ONCE else send(adopted, how)

        await self._call(_SENDING, timeout, attempt, (AT_ONCE,))

    async def recv_arrays(
        self, timeout: float | None = None, *, device: Any = None
    ) -> dict[str, Any]:
        if device is not None:  # "cuda" means this thread's GPU, even if another thread copies
            device = imported("lanebench.transports.devices.device").device_named(device).place
        receive = functools.partial(self._channel.recv_arrays, device=device)
        return await self._call(_RECEIVING, timeout, receive, (AT_ONCE,))

    def reserve(
        self, size: int, timeout: float | None = None
    ) -> AbstractAsyncContextManager[memoryview]:
        return _Block(self, _SENDING, timeout, self._channel.reserve(size, AT_ONCE))

    def receive(self, timeout: float | None = None) -> AbstractAsyncContextManager[memoryview]:
        return _Block(self, _RECEIVING, timeout, self._channel.receive(AT_ONCE))

    def receive_array(self, timeout: float | None = None) -> AbstractAsyncContextManager["Array"]:
        return _Block(self, _RECEIVING, timeout, self._channel.receive_array(AT_ONCE))

    def receive_arrays(
        self, timeout: float | None = None
    ) -> AbstractAsyncContextManager["dict[str, Array]"]:
        return _Block(self, _RECEIVING, timeout, self._channel.receive_arrays(AT_ONCE))

    async def close(self) -> None:
        await self._close(self._channel.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._close(lambda: self._channel.__exit__(*exception))

    async def _close(self, close: Callable[[], None]) -> None:
        self._closed, self._wanted = True, 0
        self._watcher.clear()
        self._wake_all()
        await in_thread(close, _warn)

    async def _call(
        self,
        direction: int,
        timeout: float | None,
        attempt: Callable[..., _T],
        arguments: tuple[object, ...],
        viewer: object = None,
    ) -> _T:
        timeout_s = self._channel._options.timeout_s if timeout is None else seconds(timeout)
        queue, turn, start = self._queues[direction], _Turn(), 0.0
        if queue and queue[0].viewer and queue[0].viewer is asyncio.current_task():
            raise blocking.view_open_error()
        queue.append(turn)
        queued = True
        try:
            self._in_a_row += 1
            if self._in_a_row > _MOST_IN_A_ROW:
                self._in_a_row = 0
                await asyncio.sleep(0)
            expired = False
            while not self._closed:
                if first := queue[0] is turn:
                    # A signal's handler could raise in any code that follows a receive, and cost
                    # its message. So if nobody else is waiting, it leaves the queue beforehand.
                    if direction == _RECEIVING and not (viewer or self._wanted or len(queue) > 1):
                        queued = False
                        queue.clear()
                    outcome = attempt(*arguments)
                    if outcome is not NotImplemented and outcome is not ...:
                        turn.viewer = viewer
                        return outcome
                    if not queued:
                        queue.append(turn)
                        queued = True
                    if outcome is ...:
                        attempt, arguments = await self._prepare(direction, attempt, arguments), ()
                        continue
                if expired:
                    raise self._channel._error(lib.LB_TIMEOUT, direction == _SENDING, 0, timeout_s)
                now = time.monotonic()
                start, self._in_a_row = start or now, 0
                if expired := now - start >= timeout_s:
                    self._check(now)
                elif first and now - start < self._spin_s:
                    if now > self._checked_at + blocking.SLICE_S:
                        self._check(now)
                    await asyncio.sleep(0)
                else:
                    await self._sleep(direction if first else 0, turn, start + timeout_s)
            raise ClosedError("the channel is closed.", "Open another with connect() or accept().")
        finally:
            if queued and not turn.viewer:
                self._leave(direction, turn)

    async def _prepare(
        self, direction: int, attempt: Callable[..., Any], arguments: tuple[object, ...]
    ) -> Callable[[], Any]:
        """Makes a long copy in a thread, and returns the attempt that completes the call."""
        made = await in_thread_to_the_end(lambda: attempt(*arguments[:-1], PREPARE))
        if direction == _SENDING:
            return lambda: self._channel._send_prepared(made, AT_ONCE)
        return lambda: made if self._channel._skip(AT_ONCE) is None else NotImplemented

    async def _sleep(self, direction: int, turn: _Turn, deadline: float) -> None:
        """`direction` is 0 for a call that waits only for its turn."""
        watcher = self._watcher
        if (loop := asyncio.get_running_loop()) is not watcher.loop:
            watcher.move_to(loop)
            self._flusher = None
        watcher.ring_by(deadline)
        turn.sleep = loop.create_future()
        watcher.sleepers.append(self)
        try:
            if direction:
                self._wanted |= direction
                self._rearm()
            # To await a future that is already done would not let any other task run.
            await (asyncio.sleep(0) if turn.sleep.done() else turn.sleep)
        finally:
            self._wanted &= ~direction
            watcher.sleepers.pop()

    def _check(self, now: float) -> None:
        """A call that has not slept would not hear of a dead peer."""
        self._checked_at = now
        self._channel._arm(0, True)
        self._rearm()

    def _leave(self, direction: int, turn: _Turn) -> None:
        queue = self._queues[direction]
        queue.remove(turn)
        if queue:
            queue[0].wake()
        # One direction's call can take in what the other is asleep for.
        if self._wanted:
            self._rearm()
        if self._channel._unflushed and not (self._flusher or self._closed):
            self._flusher = asyncio.create_task(self._flush())

    async def _flush(self) -> None:
        """Sends the rest of a message that a socket has only partly taken. If it cannot, the next
        call says so."""
        with contextlib.suppress(LanebenchError):
            while self._channel._unflushed:
                await self._call(_SENDING, math.inf, self._channel._flush, (AT_ONCE,))
            self._flusher = None

    def _wake_all(self) -> None:
        """Makes every call look at the time, and at the channel."""
        for queue in self._queues.values():
            for turn in queue:
                turn.wake()

    def _rearm(self, woken: bool = False) -> None:
        watcher = self._watcher
        if not self._wanted:
            if woken:
                watcher.watch([])
        elif (watched := self._channel._arm(self._wanted, woken)) is None:
            for direction, queue in self._queues.items():
                if self._wanted & direction:
                    queue[0].wake()
            self._wanted = 0
        else:
            if watched != watcher.watched:
                watcher.watch(watched)
            # A Link is armed for each direction in turn, and one may take the other's wake-up.
            if not watched or (self._linked and self._wanted & _SENDING):
                watcher.ring_by(time.monotonic() + blocking.SLICE_S)


class _Block(Generic[_T]):
    def __init__(
        self,
        channel: Channel,
        direction: int,
        timeout: float | None,
        block: AbstractContextManager[_T],
    ) -> None:
        self._channel, self._direction, self._timeout = channel, direction, timeout
        self._block = block

    async def __aenter__(self) -> _T:
        enter, task = self._block.__enter__, asyncio.current_task()
        return await self._channel._call(self._direction, self._timeout, enter, (), task)

    async def __aexit__(self, *exception: Any) -> None:
        try:
            self._block.__exit__(*exception)
        finally:
            self._channel._leave(self._direction, self._channel._queues[self._direction][0])


def _warn(outcome: "Future[None]") -> None:
    if error := outcome.exception():
        warnings.warn(str(error), RuntimeWarning, stacklevel=1)
