"""Blocking calls, awaited."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")


async def in_thread(job: Callable[[], _T], unheard: Callable[["Future[_T]"], object]) -> _T:
    """In a thread of its own: in a pool, callers that wait for a listener could keep it from
    running. If the call is cancelled, the job goes on, and its outcome goes to `unheard`."""
    outcome: Future[_T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="lanebench-errand")
    thread.start()
    try:
        result = await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        outcome.add_done_callback(unheard)
        raise
    thread.join()
    return result


async def in_thread_to_the_end(job: Callable[[], _T]) -> _T:
    """For a job that uses the caller's buffers, so that a cancellation must wait until it ends."""
    task = asyncio.ensure_future(in_thread(job, Future.exception))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # Nobody wants it now, and asyncio would report it.
        raise
