"""The library for asyncio: the same calls, awaited. A cancelled call loses and repeats nothing.

Messages move on the loop's own readiness calls. A thread is borrowed only to open and to close,
which a transport does by blocking, and to copy a long message.
"""

from lanebench.transports.library.async_channel import Channel
from lanebench.transports.library.async_meeting import (
    Listener,
    Publisher,
    connect,
    listen,
    publish,
    subscribe,
)

__all__ = ["Channel", "Listener", "Publisher", "connect", "listen", "publish", "subscribe"]
