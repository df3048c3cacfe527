"""Closing the channels that are still open when a process ends.

The end of a process would otherwise cut off what they have sent. An ordinary process runs its
`atexit` functions, but a child of `multiprocessing` ends by `os._exit`, and runs only the
finalizers of that package.
"""

import functools
import os
import sys
import threading
import weakref
from typing import Protocol

import lanebench


class Closable(Protocol):
    def _close_at_exit(self) -> None: ...


_open: "weakref.WeakValueDictionary[int, Closable]" = weakref.WeakValueDictionary()


def close_at_exit(channel: Closable) -> None:
    _open[id(channel)] = channel
    _follow_multiprocessing()


def _close_all() -> None:
    for channel in list(_open.values()):
        channel._close_at_exit()


def _follow_multiprocessing() -> None:
    """It does nothing in a program that has not imported multiprocessing."""
    if "multiprocessing.util" in sys.modules:
        _register_in(os.getpid())


@functools.cache
def _register_in(process: int) -> None:
    from multiprocessing import parent_process, util

    def add_finalizer(_: object = None) -> None:
        util.Finalize(None, _close_after_other_threads, exitpriority=-1000)

    # A child that is starting forgets all finalizers, and then runs these functions.
    util.register_after_fork(_close_all, add_finalizer)
    if parent_process():
        add_finalizer()


def _close_after_other_threads() -> None:
    """The child runs its finalizers first, and then waits for threads that may be sending."""

    def others() -> list[threading.Thread]:
        ours = threading.main_thread(), threading.current_thread()
        return [each for each in threading.enumerate() if not each.daemon and each not in ours]

    def join_and_close() -> None:
        while running := [each for each in others() if each.is_alive()]:
            running[0].join()
        _close_all()

    if not others():
        _close_all()
    elif not any(each.name == __name__ for each in others()):
        threading.Thread(target=join_and_close, name=__name__, daemon=False).start()


lanebench._at_exit.append(_close_all)
os.register_at_fork(after_in_child=_follow_multiprocessing)
