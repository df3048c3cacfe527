"""The descriptor that Listener.fileno() gives. A channel's is in native/endpoint/beacon.h."""

import contextlib
import os
import select
import weakref


class Beacon:
    """An epoll of the listener's descriptors, with an event that is set while it holds a client."""

    def __init__(self) -> None:
        self.epoll, self._watched = select.epoll(), list[int]()
        self._light = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        weakref.finalize(self, os.close, self._light)
        self.epoll.register(self._light, select.EPOLLIN)

    def update(self, descriptors: list[int], lit: bool) -> None:
        # Another thread may close any of these descriptors, or be updating too.
        for descriptor in self._watched:
            with contextlib.suppress(OSError):
                self.epoll.unregister(descriptor)
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                self.epoll.register(descriptor, select.EPOLLIN)
        self._watched = descriptors
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._light)
        if lit:
            os.eventfd_write(self._light, 1)
