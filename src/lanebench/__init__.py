"""Which transport, on which cores, for my workload, and where does the time go?

The names here are the library. They load on first use, so that the command line starts quickly.
"""

import atexit
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanebench import aio as aio
    from lanebench.bench.library import run
    from lanebench.errors import LanebenchError
    from lanebench.transports.interface.channel import Channel, Listener, wait
    from lanebench.transports.library.broadcast import Publisher, publish, subscribe
    from lanebench.transports.library.urls import connect, listen

__version__ = "0.3.0"
__all__ = ["Channel", "LanebenchError", "Listener", "Publisher", "connect", "listen", "publish", "run", "subscribe", "wait"]

_HOMES = {
    "Channel": "transports.interface.channel",
    "LanebenchError": "errors",
    "Listener": "transports.interface.channel",
    "Publisher": "transports.library.broadcast",
    "connect": "transports.library.urls",
    "listen": "transports.library.urls",
    "publish": "transports.library.broadcast",
    "run": "bench.library",
    "subscribe": "transports.library.broadcast",
    "wait": "transports.interface.channel",
}

#: Registered this early so that a program's own exit functions, which run first, have its channels.
_at_exit: list[Callable[[], None]] = []
atexit.register(lambda: [job() for job in _at_exit])

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "aio":
            return importlib.import_module("lanebench.aio")
        if name not in _HOMES:
            raise AttributeError(f"module 'lanebench' has no attribute {name!r}")
        # Kept, since a server's loop may look `lanebench.wait` up for every message.
        globals()[name] = getattr(importlib.import_module(f"lanebench.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "aio", "__version__"]
