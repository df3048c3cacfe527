"""The two things that a program holds: a listener, and a channel of whole, ordered messages."""

import contextlib
import functools
import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from typing_extensions import Self

from lanebench.errors import ClosedError, ConfigurationError, DeadlineError, LanebenchError
from lanebench.native import _endpoint
from lanebench.native.bindings import Probe
from lanebench.transports.interface.beacon import Beacon
from lanebench.transports.interface.transport import DEFAULT_TIMEOUT_S, Options, Report

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import Buffer

    Array = NDArray[Any]
    # numpy's own types say that an array is a buffer only from Python 3.12.
    Bytes = Buffer | Array
    Parts = list[Any] | tuple[Bytes, ...]

#: The longest that any sleep goes without a look at signals, the peer and the deadline.
SLICE_S = 0.05


@dataclass(frozen=True)
class Peer:
    """Who is at the other end. What the transport cannot vouch for is None."""

    #: On `shm` and `uds`, as the kernel gives them. A process in another container has no pid here.
    pid: int | None = None
    uid: int | None = None
    #: On a network, as `host:port`.
    address: str | None = None


class Listener(_endpoint.Waitable, ABC):
    """`wait` calls a listener ready only once it holds a channel, since a caller can still give up
    half way. It gets one by `accept(0)`, and keeps it for the program's own call."""

    #: What follows `://` in its URL. It holds the real port if port 0 was asked for.
    address: str
    #: What `connect` takes to reach it, if `lanebench.listen` made it.
    url: str = ""
    _beacon: Beacon | None = None
    #: Rewrites the messages of the errors that are raised within it.
    _wording: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext
    _timeout_s = DEFAULT_TIMEOUT_S
    #: What `accept` is to return, or raise, before anything else.
    _early: "deque[Channel | Exception]"

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_early"] = deque()  # a subclass may be frozen
        _listeners[id(self)] = self
        return self

    @abstractmethod
    def accept(self, timeout: float | None = None) -> "Channel":
        """Wait for the next connection."""

    @abstractmethod
    def close(self) -> None:
        """Stop listening. Channels already accepted stay open."""

    def fileno(self) -> int:
        """A descriptor for an event loop, which is readable when `accept(0)` is worth a try."""
        if not self._beacon:
            if not self._all_descriptors():
                raise ConfigurationError(
                    "this listener is closed, or its transport has no descriptor to watch.",
                    "Use lanebench.wait, or call accept() in a thread.",
                )
            vars(self)["_beacon"] = Beacon()
            self._update_beacon()
        assert self._beacon
        return self._beacon.epoll.fileno()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name, wrap in (("accept", _early_ones_first), ("close", _closing_early_ones)):
            method = getattr(cls, name)
            setattr(cls, name, functools.wraps(method)(wrap(method)))

    def _descriptors(self) -> list[int]:
        """What becomes readable when `accept(0)` is worth a try. Without any, it is tried often."""
        return []

    def _all_descriptors(self) -> list[int]:
        """The same, with any that `_descriptors` leaves out for a while."""
        return self._descriptors()

    def _update_beacon(self) -> None:
        if self._beacon:
            self._beacon.update(self._all_descriptors(), bool(self._early))

    def _look(self) -> bool:
        """Whether `accept` would return, or fail, at once."""
        return bool(self._early) or _endpoint.uninterrupted(self._accept_early)

    def _accept_early(self) -> bool:
        try:
            self._early.appendleft(self.accept(0))
        except TimeoutError:
            return False
        except ClosedError:
            pass
        except Exception as error:
            self._early.appendleft(error)
        self._update_beacon()
        return True

    def _take_early(self) -> "Channel | None":
        """CPython runs signal handlers after a call into C, and one that raised would lose the
        channel. So there is no such call from here until `accept` has returned."""
        try:
            outcome: Any = self._early[0]
        except IndexError:
            return None
        del self._early[0]
        if Exception in outcome.__class__.__mro__:
            raise outcome
        channel: Channel = outcome
        return channel


def _early_ones_first(accept: Callable[..., "Channel"]) -> Callable[..., Any]:
    def wrapped(self: Listener, timeout: float | None = None) -> Channel:
        try:
            return self._take_early() or accept(self, timeout)
        except LanebenchError:
            with self._wording():
                raise
        finally:
            if self._beacon:
                _endpoint.uninterrupted(self._update_beacon)

    return wrapped


def _closing_early_ones(close: Callable[..., None]) -> Callable[..., Any]:
    def wrapped(self: Listener, *arguments: Any, **keywords: Any) -> None:
        close(self, *arguments, **keywords)
        _drop(self._early)
        vars(self)["_beacon"] = None

    return wrapped


def _drop(early: "deque[Channel | Exception]") -> None:
    with contextlib.suppress(IndexError):
        while True:
            if isinstance(outcome := early.pop(), Channel):
                outcome.close()


def _leave_early_ones_to_the_parent() -> None:
    for listener in list(_listeners.values()):
        _drop(listener._early)
        vars(listener)["_beacon"] = None  # The epoll is the parent's too.


_listeners: "weakref.WeakValueDictionary[int, Listener]" = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_leave_early_ones_to_the_parent)


class Channel:
    """Every `timeout` is in seconds; None means the one that the channel was opened with.

    One thread can send while another receives; threads that do the same take turns.
    """

    #: Who is at the other end.
    peer = Peer()
    _options: Options
    #: Where all its slots lie, if they lie in one place.
    _memory: memoryview | None = None
    #: For its peer's region, if it has one.
    _orders: "Channel | None" = None

    @property
    def max_message_bytes(self) -> int:
        return self._options.longest_message_bytes

    @property
    def slots(self) -> int:
        return self._options.slots

    def send(self, data: "Bytes | Parts", /, timeout: float | None = None) -> None:
        """Send a contiguous buffer, or a list of them, as one message.

        After a timeout, none of it was sent.
        """
        raise NotImplementedError

    def recv(self, timeout: float | None = None) -> bytes:
        """Return the next message."""
        raise NotImplementedError

    def recv_into(self, buffer: "Bytes", /, timeout: float | None = None) -> int:
        """Copy the next message to the start of `buffer`, and return its size in bytes."""
        raise NotImplementedError

    def reserve(
        self, size: int, timeout: float | None = None
    ) -> AbstractContextManager[memoryview]:
        """Write a message in place. It is sent when the block ends, unless by an exception."""
        raise NotImplementedError

    def receive(self, timeout: float | None = None) -> AbstractContextManager[memoryview]:
        """Read the next message through a view. What is made from the view can be kept."""
        raise NotImplementedError

    def send_array(self, array: Any, /, timeout: float | None = None) -> None:
        """Send an array, a torch tensor or a CPU tensor with DLPack, with its dtype and shape."""
        raise NotImplementedError

    def recv_array(self, timeout: float | None = None) -> "Array":
        """Return the next message, which `send_array` sent, as an array that owns its memory."""
        raise NotImplementedError

    def receive_array(self, timeout: float | None = None) -> AbstractContextManager["Array"]:
        """As `receive`, for a read-only array that is aligned to 64 bytes."""
        raise NotImplementedError

    def send_arrays(self, arrays: Mapping[str, Any], /, timeout: float | None = None) -> None:
        """Send a dict of arrays and tensors as one message, with their names."""
        raise NotImplementedError

    def recv_arrays(self, timeout: float | None = None, *, device: Any = None) -> dict[str, Any]:
        """Return the next message, which `send_arrays` sent, as arrays that own their memory.

        With a `device` of torch's, such as "cuda", they are tensors on it.
        """
        raise NotImplementedError

    def receive_arrays(
        self, timeout: float | None = None
    ) -> AbstractContextManager["dict[str, Array]"]:
        """As `receive_array`, for a message that `send_arrays` sent."""
        raise NotImplementedError

    def fileno(self) -> int:
        """A descriptor for an event loop, which is readable when a receive is worth a try."""
        raise NotImplementedError

    def close(self) -> None:
        """Wait until what was sent has reached the peer's end, or raise if it may not."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _set_probe(self, probe: Probe | None) -> None:
        raise NotImplementedError

    def _report(self) -> Report:
        return Report()


_Item = TypeVar("_Item")


def wait(items: Iterable[_Item], timeout: float | None = None) -> list[_Item]:
    """The listeners that have a client, and the channels that have a message or a lost peer.

    None are returned if the time runs out; by default, the longest timeout of the items.
    """
    return _endpoint.wait(items, timeout)


def view_open_error() -> LanebenchError:
    return ConfigurationError(
        "this thread still has a view open in the same direction.",
        "End the `with` block of reserve() or receive() first.",
    )


def timeout_error(sending: bool, timeout_s: float) -> DeadlineError:
    awaited = "no slot came free" if sending else "no message came"
    return DeadlineError(
        f"{awaited} within {timeout_s:g} s.",
        "Check that the peer is running, or raise the timeout.",
    )
