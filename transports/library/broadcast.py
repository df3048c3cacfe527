"""`lanebench.publish` and `lanebench.subscribe`: one writer, and readers that come and go."""

import contextlib
import os
import select
import threading
import time
import weakref

from lanebench.errors import ClosedError, ConfigurationError, DeadlineError, LanebenchError
from lanebench.native import _endpoint
from lanebench.transports.interface.channel import SLICE_S, Channel, Listener, wait
from lanebench.transports.interface.endpoint import Endpoint
from lanebench.transports.interface.fan import Fan, FanChannel, Reader, name_of
from lanebench.transports.interface.transport import (
    DEFAULT_TIMEOUT_S,
    Options,
    seconds,
    whole_number,
)
from lanebench.transports.library import urls

#: A reader's first message. Once it has this, it is sent every later one.
_WELCOME = b"\x93"
#: How often an idle publisher looks for readers that have died.
_ROUND_S = 0.25
#: The longest that a fork waits for a handshake with a reader to end.
_FORK_PATIENCE_S = 1.0


class _OpenFan(Fan):
    """A fan with a thread that admits readers and drops dead ones, whatever the writer is doing."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self.listener, self.changed = listener, threading.Condition(self.lock)
        self.closed, self.patience_s = False, float("inf")
        #: Held from the start of a handshake until the reader is listed.
        self.admitting = threading.RLock()
        self._bell = os.eventfd(0)
        self._thread = threading.Thread(target=self._run, name="lanebench-publisher", daemon=True)
        _fans.add(self)
        self._thread.start()

    def lose(self, reader: Reader, error: LanebenchError | None = None) -> None:
        if reader not in self.readers:
            return
        self.readers = [each for each in self.readers if each is not reader]
        self.laggards = [each for each in self.laggards if each is not reader]
        reader.channel._patience_s = 0
        with contextlib.suppress(LanebenchError):
            reader.channel.close()
        self.pool.free_seat(reader.seat)

    def drop_the_dead(self) -> None:
        """A reader never sends, so its channel is ready only when it has gone. A look would take
        wake-ups from a writer that is waiting, which looks at the readers that it waits for."""
        with self.lock:
            awaited = self.awaited()
            idle = {each.channel: each for each in self.readers if each not in awaited}
            for channel in wait(idle, 0):
                self.lose(idle[channel])
            for reader in awaited:
                if reader.channel._peer_has_hung_up():
                    self.lose(reader)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.changed.notify_all()
        os.eventfd_write(self._bell, 1)
        if self._thread is not threading.current_thread():
            self._thread.join(_FORK_PATIENCE_S)
        _fans.discard(self)
        self.listener.close()
        with self.lock:
            readers, self.readers, self.laggards = self.readers, [], []
            super().close()
        unserved = []
        for reader in readers:
            reader.channel._patience_s = self.patience_s
            try:
                reader.channel.close()
            except TimeoutError:
                unserved.append(name_of(reader))
            except LanebenchError:
                pass  # The reader has gone, which is no error of the writer's.
        self.pool = _endpoint.Pool()  # The former one gives its memory back.
        if unserved:
            raise DeadlineError(
                f"the publisher is closed, but its last messages may not reach {unserved[0]}.",
                "Have the readers receive while it closes, or raise the timeout.",
            )

    def leave_to_the_parent(self) -> None:
        """Readers would not see a writer die while its child still had copies of their sockets."""
        for reader in self.readers:
            reader.channel.close()
        self.listener.close()

    def _run(self) -> None:
        try:
            while not self.closed:
                self._sleep()
                with self.admitting:
                    self._admit()
                self.drop_the_dead()
        finally:
            weakref.finalize(self, os.close, self._bell)

    def _sleep(self) -> None:
        poller, descriptors = select.poll(), self.listener._descriptors()
        for descriptor in (self._bell, *descriptors):
            poller.register(descriptor, select.POLLIN)
        poller.poll(1000 * (_ROUND_S if descriptors else SLICE_S))

    def _admit(self) -> None:
        try:
            channel = self.listener.accept(0)
            with self.lock, contextlib.ExitStack() as unwanted:
                unwanted.enter_context(channel)
                if not self.closed:
                    channel.send(_WELCOME)
                    self.add(channel)
                    unwanted.pop_all()
                    self.changed.notify_all()
        except (TimeoutError, ClosedError):
            pass
        except (LanebenchError, OSError):
            time.sleep(SLICE_S)  # The reader has been told why, and the cause may last a while.


_fans: "weakref.WeakSet[_OpenFan]" = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.held = [fan for fan in list(_fans) if fan.admitting.acquire(timeout=_FORK_PATIENCE_S)]


def _after_fork_in_parent() -> None:
    while _forking.held:
        _forking.held.pop().admitting.release()


def _after_fork_in_child() -> None:
    for fan in list(_fans):
        fan.leave_to_the_parent()
    _fans.clear()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)


class Publisher(FanChannel):
    """It has a channel's calls that send, and each message goes to every reader that has joined."""

    #: Where to subscribe. It holds the real port if port 0 was asked for.
    url: str
    _link: _OpenFan

    def __init__(self, listener: Listener, options: Options) -> None:
        self.url = listener.url
        self._process = os.getpid()
        super().__init__(_OpenFan(listener), options)

    @property
    def readers(self) -> int:
        """How many readers there are now."""
        self._require_open()
        _endpoint.uninterrupted(self._link.drop_the_dead)
        return len(self._link.readers)

    def wait_for(self, readers: int, timeout: float | None = None) -> None:
        """Wait until there are at least this many readers."""
        wanted = count_of_readers(readers)
        timeout_s = self._options.timeout_s if timeout is None else seconds(timeout)
        deadline = time.monotonic() + timeout_s
        while (count := self.readers) < wanted:
            if (left_s := deadline - time.monotonic()) <= 0:
                raise too_few_readers_error(self.url, count, wanted, timeout_s)
            with self._link.changed:
                if len(self._link.readers) == count:
                    self._link.changed.wait(min(left_s, _ROUND_S))

    def _require_open(self) -> None:
        if os.getpid() != self._process:
            self._fail(_endpoint.STRANDED, True, 0, 0)
        if self._link.closed:
            self._fail(_endpoint.CLOSED, True, 0, 0)

    def _release(self) -> None:
        self._link.patience_s = self._patience_s
        super()._release()

    def _error(self, result: int, sending: bool, size: int, timeout_s: float) -> LanebenchError:
        if result == _endpoint.STRANDED:
            return ClosedError(
                "a publisher cannot cross a fork, so it stayed with the parent process.",
                "Call publish() in the process that is to write.",
            )
        if result == _endpoint.CLOSED:
            return ClosedError("the publisher is closed.", "Open another with publish().")
        return super()._error(result, sending, size, timeout_s)


def count_of_readers(readers: int) -> int:
    if (count := whole_number("readers", readers)) < 0:
        raise ConfigurationError(f"there cannot be {count} readers.", "Give 0 or more.")
    return count


def too_few_readers_error(url: str, count: int, wanted: int, timeout_s: float) -> LanebenchError:
    return DeadlineError(
        f"only {count} of {wanted} readers had subscribed to {url} after {timeout_s:g} s.",
        "Start the others, or raise the timeout.",
    )


def publish(
    url: str,
    *,
    max_message_bytes: int | None = None,
    slots: int | None = None,
    wait: str = "adaptive",
    timeout: float | None = DEFAULT_TIMEOUT_S,
) -> Publisher:
    """Publish at a URL such as `shm://steps`. The arguments are those of `listen`.

    `slots` is how many messages a reader may fall behind before it holds the writer back.
    """
    return Publisher(*urls.open_listener(url, max_message_bytes, slots, wait, timeout, True))


def subscribe(
    url: str, *, wait: str = "adaptive", timeout: float | None = DEFAULT_TIMEOUT_S
) -> Channel:
    """Join a publisher, waiting up to `timeout` seconds for it to appear.

    The channel receives every message that is sent from now on, in order. It cannot send.
    """
    with contextlib.ExitStack() as unwanted:
        channel = unwanted.enter_context(urls.open_channel(url, wait, timeout, True))
        assert isinstance(channel, Endpoint)
        if channel.recv(max(channel._options.timeout_s, 1)) != _WELCOME:
            raise ConfigurationError(f"{url} is not a publisher.", "Use connect() to reach it.")
        channel._receives_only = True
        unwanted.pop_all()
    return channel
