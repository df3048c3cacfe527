"""`lanebench.listen` and `lanebench.connect`: channels by URL."""

from typing import Any
from urllib.parse import parse_qsl

from lanebench.errors import UsageError, suggest
from lanebench.transports import registry
from lanebench.transports.base import DEFAULT_TIMEOUT_S, Options, Transport
from lanebench.transports.channel import Channel, Listener
from lanebench.units import MIB


def listen(
    url: str,
    *,
    max_message_bytes: int = MIB,
    slots: int | None = None,
    wait: str = "adaptive",
    timeout: float = DEFAULT_TIMEOUT_S,
) -> Listener:
    """Listen at a URL such as `shm://demo` or `tcp://127.0.0.1:7000`.

    `slots` is how many messages may be unread in each direction; by default, what fits in 16 MiB,
    from 2 to 256. `timeout` is the default, in seconds, for every wait of the listener's channels.
    """
    if slots is None:
        slots = min(max(16 * MIB // max(int(max_message_bytes), 1), 2), 256)
    transport, address, options = _resolve(
        url, max_message_bytes=max_message_bytes, slots=slots, wait=wait, timeout_s=timeout
    )
    transport.check(options)
    return transport.listen(address, options)


def connect(url: str, *, wait: str = "adaptive", timeout: float = DEFAULT_TIMEOUT_S) -> Channel:
    """Connect to a listener, waiting up to `timeout` seconds for it to appear and accept.

    `timeout` is also the default for every wait of the channel.
    """
    transport, address, options = _resolve(url, wait=wait, timeout_s=timeout)
    return transport.connect(address, options)


def _resolve(url: str, **options: Any) -> tuple[Transport, str, Options]:
    scheme, separator, rest = url.partition("://")
    if not separator:
        raise UsageError(f"{url!r} is not a URL.", "Write it like shm://demo or tcp://host:7000.")
    transport = registry.load(scheme)
    address, _, query = rest.partition("?")
    settings = {name.replace("-", "_"): value for name, value in parse_qsl(query, True)}
    for name in settings.keys() - transport.settings:
        remedy = suggest(name, transport.settings) if transport.settings else "Leave it out."
        raise UsageError(f"{scheme} has no setting {name!r}.", remedy)
    return transport, address, Options(settings=settings, **options)
