"""Which transport, on which cores, for my workload, and where does the time go?

The names here are the library. They load on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanebench.bench.library import run
    from lanebench.errors import LanebenchError
    from lanebench.transports.channel import Channel, Listener
    from lanebench.transports.library import connect, listen

__version__ = "0.1.0"
__all__ = ["Channel", "LanebenchError", "Listener", "connect", "listen", "run"]

_HOMES = {
    "Channel": "transports.channel",
    "LanebenchError": "errors",
    "Listener": "transports.channel",
    "connect": "transports.library",
    "listen": "transports.library",
    "run": "bench.library",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'lanebench' has no attribute {name!r}")
        return getattr(importlib.import_module(f"lanebench.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
