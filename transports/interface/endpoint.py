"""What channels of every kind share beside the calls of native/endpoint/: errors, and closing."""

import functools
import math
import os
import select
import socket
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from lanebench.errors import (
    ClosedError,
    ConfigurationError,
    CorruptError,
    DeadlineError,
    LanebenchError,
    OutOfMemoryError,
    PeerLostError,
)
from lanebench.native import _endpoint
from lanebench.native.bindings import Probe, ffi, lib
from lanebench.transports.devices import POOLED_KINDS
from lanebench.transports.interface import channel, exits
from lanebench.transports.interface.imports import imported
from lanebench.transports.interface.transport import MAX_LIMIT_BYTES, Options
from lanebench.units import KIB, format_size

if TYPE_CHECKING:
    from lanebench.transports.devices.mailbox import Inbox, Outbox

_MAILBOX = "lanebench.transports.devices.mailbox"
#: How long a close that nobody asked for, or that follows an error, bears with a stalled peer.
_HASTY_S = 5.0
_ENVELOPE_BYTES = 256
#: What each open channel needs in order to close. In a reference cycle the collector runs
#: finalizers in any order, and could close a channel's socket first, unless it is referred to here.
_needed_to_close: dict[int, list[object]] = {}


class Endpoint(_endpoint.Endpoint, channel.Channel):
    #: The one that the ends met on: all that a process closes of a channel that is not its own.
    _socket: socket.socket | None = None
    #: The process that the peer says it is, which is good only for messages.
    _claimed_pid: int | None = None
    _patience_s = math.inf
    _closed = _exiting = False
    #: They are made when a device is first used, since they import torch.
    _outbox: "Outbox | None" = None
    _inbox: "Inbox | None" = None

    def __init__(self, lane: Any, options: Options) -> None:
        self._lane, self._options = lane, options
        self._set_limits(options.longest_message_bytes, options.slots, options.limit_bytes is None)
        exits.close_at_exit(self)

    def send_arrays(self, arrays: Mapping[str, Any], /, timeout: float | None = None) -> None:
        if "torch" in sys.modules and self._send_from_device(arrays, timeout):
            return None
        helpers = self._arrays()
        adopted = helpers.adopt_all(arrays)
        # This comes first, since making them contiguous could take any amount of memory.
        if (size := sum(array.nbytes for array in adopted.values())) > self.max_message_bytes:
            self._fail(lib.LB_TOO_BIG, True, size, 0)
        return self.send(helpers.parts_of(adopted), timeout)

    def recv_arrays(self, timeout: float | None = None, *, device: Any = None) -> dict[str, Any]:
        read: Callable[[_endpoint.Memory], dict[str, Any]] = self._copies_of_arrays_in
        if device is not None:
            place = imported("lanebench.transports.devices.device").device_named(device)
            read = functools.partial(self._tensors_in, place)
        # Giving the message's memory back takes a while. CPython would answer a signal from that
        # time after a plain call, and drop the arrays. It answers none after it has unpacked.
        (arrays,) = map(self._recv_as, [read], [timeout])
        return arrays

    def fileno(self) -> int:
        if self._options.wait == "spin":
            raise ConfigurationError(
                'the peer of a channel with wait="spin" sends no wake-ups for a descriptor.',
                'Open the channel with wait="block" or "adaptive".',
            )
        return self._beacon()

    def close(self) -> None:
        if (whose := self._detach()) == _endpoint.CLOSED:
            return
        self._closed = True
        _needed_to_close.pop(id(self), None)
        self._outbox = self._inbox = None
        try:
            try:
                if whose in (lib.LB_OK, _endpoint.SHARED):
                    self._deliver(whose == lib.LB_OK)
            finally:
                self._free(whose == lib.LB_OK)
                if whose == lib.LB_OK:
                    if self._orders:
                        self._orders.close()
                    self._release()
                elif self._socket:
                    self._socket.close()
                if whose != _endpoint.STRANDED:
                    self._memory = None
        except LanebenchError:
            if not self._told:
                raise

    def __exit__(self, *exception: object) -> None:
        if any(exception[:1]):
            self._close_in_haste()
        else:
            self.close()

    def __del__(self) -> None:
        if not self._closed:  # as all are by the time that the interpreter empties its modules
            self._close_in_haste()

    def _keep_until_closed(self, *things: object) -> None:
        """None of them may refer to the channel, or it would never be collected."""
        _needed_to_close.setdefault(id(self), []).extend(things)

    def _send_from_device(self, arrays: Mapping[str, Any], timeout: float | None) -> bool:
        """Sends the message if it has tensors that a peer on this host may take on its device."""
        values = arrays.values() if isinstance(arrays, Mapping) else ()
        tensor = sys.modules["torch"].Tensor
        pooled = any(isinstance(it, tensor) and it.device.type in POOLED_KINDS for it in values)
        if not (pooled and self.peer.pid) or self._closed:
            return False
        outbox = vars(self).get("_outbox") or vars(self).setdefault(
            "_outbox", imported(_MAILBOX).Outbox(self.peer.pid)
        )
        # An envelope must not make a message too long that would otherwise fit.
        limit = self.max_message_bytes - _ENVELOPE_BYTES
        return bool(outbox.send(arrays, lambda parts: self.send(parts, timeout), limit))

    def _own_inbox(self) -> "Inbox":
        inbox: Inbox = self._inbox or imported(_MAILBOX).Inbox(self.peer.pid)
        self._inbox = inbox
        return inbox

    def _arrays_in(self, view: memoryview) -> dict[str, Any]:
        """Only a channel that has been asked for tensors can have items in a pool of its own."""
        helpers = self._arrays()
        envelope, start = helpers.envelope_in(view)
        if envelope:
            view = self._inbox.on_host(envelope, view[start:]) if self._inbox else view[start:]
        return dict(helpers.arrays_in(view))

    def _copies_of_arrays_in(self, message: _endpoint.Memory) -> dict[str, Any]:
        return {name: it.copy("K") for name, it in self._arrays_in(memoryview(message)).items()}

    def _tensors_in(self, place: Any, message: _endpoint.Memory) -> dict[str, Any]:
        return self._own_inbox().tensors_in(message, place)

    def _send_prepared(self, memory: _endpoint.Memory, timeout: float) -> Any:
        """Sends what a call with the timeout PREPARE has returned."""
        return self.send(memory, timeout)

    def _peer_has_hung_up(self) -> bool:
        """It takes no wake-up from a thread that is waiting on the channel."""
        poller = select.poll()
        if self._socket:
            poller.register(self._socket, select.POLLRDHUP)
        return bool(poller.poll(0))

    def _undelivered(self, only_user: bool) -> int:
        """How much has yet to reach the peer's end, or a result below 0 if some never will.

        Unless this process is the channel's only user, nothing may change.
        """
        raise NotImplementedError

    def _release(self) -> None:
        """End the connection, and free what it holds."""
        raise NotImplementedError

    def _deliver(self, only_user: bool) -> None:
        patience_s = min(max(self._options.timeout_s, 1), self._patience_s)
        before, deadline, pause_s = 0, math.inf, 0.0001
        while left := (only_user and self._push()) or self._undelivered(only_user):
            if not only_user and self._taken():
                return
            if left < 0:
                raise undelivered_error()
            if left != before:
                before, deadline, pause_s = left, time.monotonic() + patience_s, 0.0001
            elif time.monotonic() >= deadline:
                raise DeadlineError(
                    f"the channel is closed, but for {patience_s:g} s the peer has taken no more "
                    "of what was sent, so the rest may not arrive.",
                    "Have the peer receive while this end closes, or raise the timeout.",
                )
            time.sleep(pause_s := min(pause_s * 1.5, 0.005))

    def _close_in_haste(self) -> None:
        """For where an exception would go unheard, or would hide another."""
        self._patience_s = _HASTY_S
        try:
            self.close()
        except LanebenchError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=3)

    def _close_at_exit(self) -> None:
        self._exiting = True
        self._close_in_haste()

    def _set_probe(self, probe: Probe | None) -> None:
        self._probe = probe
        self._lane.probe = probe.pointer if probe else ffi.NULL

    def _arrays(self) -> ModuleType:
        return imported("lanebench.transports.interface.arrays")

    def _fail(self, result: int, sending: bool, size: int, timeout_s: float) -> NoReturn:
        if self._exiting:
            raise SystemExit  # which ends a daemon thread without a word
        raise self._error(result, sending, size, timeout_s)

    def _error(self, result: int, sending: bool, size: int, timeout_s: float) -> LanebenchError:
        match result:
            case lib.LB_TIMEOUT:
                return channel.timeout_error(sending, timeout_s)
            case lib.LB_TOO_BIG if size < 0:
                return ConfigurationError(f"a message cannot have {size} bytes.", "Give 0 or more.")
            case lib.LB_TOO_BIG:
                return _over_the_limit_error(size, self.max_message_bytes)
            case _endpoint.CARRIER_NO_MEMORY:
                return no_memory_error(size, sending)
            case _endpoint.CARRIER_NO_DESCRIPTOR:
                return PeerLostError(
                    "the channel failed, since this process has too many open files to take the "
                    "memory that a long message is in.",
                    "Raise the limit (ulimit -n).",
                )
            case _endpoint.RECEIVES_ONLY:
                return ConfigurationError(
                    "a subscriber cannot send.", "Answer through a channel from connect()."
                )
            case _endpoint.CLOSED:
                return ClosedError(
                    "the channel is closed.", "Open another with connect() or accept()."
                )
            case _endpoint.TAKEN:
                return ClosedError(
                    "another process has used this channel since the fork, and so has it.",
                    "Use a channel in one process, and connect() again in the others.",
                )
            case _endpoint.STRANDED:
                return stranded_error("channel")
            case _endpoint.VIEW_OPEN:
                return channel.view_open_error()
            case _endpoint.BUFFER_TOO_SMALL:
                return ConfigurationError(
                    f"the next message has {size} bytes, more than the buffer holds.",
                    "It is still there: receive it with a larger buffer, or with recv().",
                )
            case _endpoint.HOLDS_OBJECTS:
                return objects_error()
            case _endpoint.NO_ARRAY:
                return other_message_error(size, "send_array")
            case _endpoint.BAD_ARRAY:
                return bad_header_error()
        return self._lane_error(result)

    def _lane_error(self, result: int) -> LanebenchError:
        """What a result that ends the lane means. A transport with codes of its own extends it."""
        if result == lib.LB_GONE:
            return PeerLostError("the peer closed the channel or died.", "Look at its output.")
        if result in (lib.LB_CORRUPT, lib.LB_TOO_BIG):
            return CorruptError(
                "the peer sent an impossible length, sequence number or credit.",
                "Check that both ends run the same lanebench, and that nothing else writes there.",
            )
        return PeerLostError(
            f"the channel failed: {os.strerror(self._lane.error)}.", "Check the link and the peer."
        )


def undelivered_error() -> LanebenchError:
    return PeerLostError(
        "the peer closed the channel or died, and may not have received all that was sent.",
        "Look at its output.",
    )


def stranded_error(what: str) -> LanebenchError:
    return ClosedError(
        f"this transport cannot cross a fork, so the {what} stayed with the parent process.",
        "Open another in the child, or use shm, uds or tcp.",
    )


def objects_error() -> LanebenchError:
    return ConfigurationError(
        "the array holds Python objects, whose addresses mean nothing to another process.",
        "Convert it to numbers or to strings of a fixed width, with astype().",
    )


def _over_the_limit_error(size: int, limit: int) -> LanebenchError:
    rounded = f" ({format_size(limit)})" if limit >= KIB else ""
    can_raise = ", or raise max_message_bytes in listen() or publish()" * (limit < MAX_LIMIT_BYTES)
    return ConfigurationError(
        f"a message of {size} bytes is over this channel's limit of {limit}{rounded}.",
        f"Split the message{can_raise}. An array's header counts too.",
    )


def other_message_error(size: int, call: str) -> LanebenchError:
    return ConfigurationError(
        f"the next message, of {format_size(size)}, is not from {call}().",
        "It is still there. Receive it with the call that matches its send: recv(), recv_array() "
        "or recv_arrays().",
    )


def bad_header_error() -> LanebenchError:
    return CorruptError(
        "the next message has an impossible array header.", "It is still there: recv() takes it."
    )


def no_memory_error(size: int, sending: bool) -> LanebenchError:
    if not sending:
        return OutOfMemoryError(
            "there is not enough memory for the next message.",
            "Free some memory and receive again, or set max_message_bytes in listen().",
        )
    return OutOfMemoryError(
        f"there is not enough memory for a message of {format_size(size)}, so it was not sent.",
        "Free some memory, split the message, or lower slots.",
    )
