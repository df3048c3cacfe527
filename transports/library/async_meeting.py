"""Listening, connecting, publishing and subscribing under asyncio."""

import asyncio
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from typing_extensions import Self

from lanebench.errors import ClosedError, DeadlineError
from lanebench.transports.interface import channel as blocking
from lanebench.transports.interface.transport import DEFAULT_TIMEOUT_S, seconds
from lanebench.transports.library import broadcast, urls
from lanebench.transports.library.async_channel import Channel
from lanebench.transports.library.errands import in_thread
from lanebench.transports.meeting import wire

#: A listener's descriptors can change with time alone.
_LONGEST_SLEEP_S = 1.0
_READERS_POLL_S = 0.005


class Listener:
    def __init__(self, listener: blocking.Listener) -> None:
        self._listener = listener
        #: Where to connect; it holds the real port if port 0 was asked for.
        self.address, self.url = listener.address, listener.url
        self._callers, self._closed = 0, False
        #: It looks for a client on behalf of all the callers, and outlives their cancellation.
        self._lookout: asyncio.Task[None] | None = None
        self._sleep: asyncio.Future[None] | None = None
        self._watched: list[int] = []

    async def accept(self, timeout: float | None = None) -> Channel:
        """Wait for the next connection."""
        timeout_s = self._listener._timeout_s if timeout is None else seconds(timeout)
        loop = asyncio.get_running_loop()
        deadline, expired = loop.time() + timeout_s, False
        self._callers += 1
        try:
            while not self._closed:
                if channel := self._listener._take_early():
                    return Channel(channel)
                if expired:
                    raise DeadlineError(
                        f"nobody connected to {self.address} within {timeout_s:g} s.",
                        "Start the connecting end, or raise the timeout.",
                    )
                if not self._lookout or self._lookout.done():
                    self._lookout = loop.create_task(self._look_out())
                await asyncio.wait([self._lookout], timeout=min(deadline - loop.time(), 3600))
                expired = loop.time() >= deadline
            raise ClosedError("the listener is closed.", "Open another with listen().")
        finally:
            self._callers -= 1

    async def close(self) -> None:
        """Stop listening. Channels already accepted stay open."""
        self._closed = True
        self._wake()
        await in_thread(self._listener.close, Future.result)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _look_out(self) -> None:
        loop = asyncio.get_running_loop()
        while not await in_thread(self._listener._look, bool) and self._callers:
            if self._closed:
                return
            self._watched = self._listener._descriptors()
            for descriptor in self._watched:
                loop.add_reader(descriptor, self._wake)
            self._sleep = loop.create_future()
            longest_s = _LONGEST_SLEEP_S if self._watched else blocking.SLICE_S
            try:
                await asyncio.wait([self._sleep], timeout=longest_s)
            finally:
                self._wake()
            if self._closed or not self._callers:
                return

    def _wake(self) -> None:
        """The loop must forget the descriptors before a look closes them, or hands them on."""
        if self._sleep and not self._sleep.done():
            self._sleep.set_result(None)
            for descriptor in self._watched:
                self._sleep.get_loop().remove_reader(descriptor)


async def listen(
    url: str,
    *,
    max_message_bytes: int | None = None,
    slots: int | None = None,
    wait: str = "adaptive",
    timeout: float | None = DEFAULT_TIMEOUT_S,
) -> Listener:
    """As `lanebench.listen`."""
    job = functools.partial(
        urls.listen, max_message_bytes=max_message_bytes, slots=slots, wait=wait, timeout=timeout
    )
    return Listener(await in_thread(functools.partial(job, url), _close_unwanted))


async def connect(
    url: str, *, wait: str = "adaptive", timeout: float | None = DEFAULT_TIMEOUT_S
) -> Channel:
    """As `lanebench.connect`."""
    return await _dial(functools.partial(urls.connect, url, wait=wait, timeout=timeout))


async def subscribe(
    url: str, *, wait: str = "adaptive", timeout: float | None = DEFAULT_TIMEOUT_S
) -> Channel:
    """As `lanebench.subscribe`."""
    return await _dial(functools.partial(broadcast.subscribe, url, wait=wait, timeout=timeout))


class Publisher(Channel):
    """As `lanebench.Publisher`."""

    _channel: broadcast.Publisher

    @property
    def url(self) -> str:
        return self._channel.url

    @property
    def readers(self) -> int:
        """How many readers there are. One that has just died may still be counted."""
        return len(self._channel._link.readers)

    async def wait_for(self, readers: int, timeout: float | None = None) -> None:
        wanted, loop = broadcast.count_of_readers(readers), asyncio.get_running_loop()
        timeout_s = self._channel._options.timeout_s if timeout is None else seconds(timeout)
        deadline = loop.time() + timeout_s
        while self.readers < wanted:
            self._channel._require_open()
            if loop.time() >= deadline:
                raise broadcast.too_few_readers_error(self.url, self.readers, wanted, timeout_s)
            await asyncio.sleep(_READERS_POLL_S)


async def publish(
    url: str,
    *,
    max_message_bytes: int | None = None,
    slots: int | None = None,
    wait: str = "adaptive",
    timeout: float | None = DEFAULT_TIMEOUT_S,
) -> Publisher:
    """As `lanebench.publish`."""
    job = functools.partial(broadcast.publish, url, wait=wait, timeout=timeout)
    job = functools.partial(job, max_message_bytes=max_message_bytes, slots=slots)
    return Publisher(await in_thread(job, _close_unwanted))


async def _dial(open_channel: Callable[[], blocking.Channel]) -> Channel:
    over = threading.Event()

    def job() -> blocking.Channel:
        wire.called_off.set(over)
        return open_channel()

    try:
        return Channel(await in_thread(job, _close_unwanted))
    finally:
        over.set()


def _close_unwanted(outcome: "Future[Any]") -> None:
    if not outcome.exception():
        outcome.result().close()
