"""`lanebench.listen` and `lanebench.connect`: channels by URL."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode

from lanebench.errors import LanebenchError, UsageError, suggest
from lanebench.settings import Role, Setting
from lanebench.transports.interface.channel import Channel, Listener
from lanebench.transports.interface.transport import (
    DEFAULT_TIMEOUT_S,
    MAX_LIMIT_BYTES,
    MAX_MESSAGE_BYTES,
    USUAL_SLOT_BYTES,
    Options,
    Transport,
    setting_keys,
    whole_number,
)
from lanebench.transports.library import registry
from lanebench.units import MIB


def listen(
    url: str,
    *,
    max_message_bytes: int | None = None,
    slots: int | None = None,
    wait: str = "adaptive",
    timeout: float | None = DEFAULT_TIMEOUT_S,
) -> Listener:
    """Listen at a URL such as `shm://demo` or `tcp://127.0.0.1:7000`.

    A message longer than `max_message_bytes`, by default 64 GiB, is refused. `slots` is how many
    messages may be unread in each direction: by default 16, or up to 256 under a low limit.
    `timeout` is the default, in seconds, for every wait of the listener's channels.
    """
    return open_listener(url, max_message_bytes, slots, wait, timeout)[0]


def connect(
    url: str, *, wait: str = "adaptive", timeout: float | None = DEFAULT_TIMEOUT_S
) -> Channel:
    """Connect to a listener, waiting up to `timeout` seconds for it to appear and accept.

    `timeout` is also the default for every wait of the channel.
    """
    return open_channel(url, wait, timeout)


def open_listener(
    url: str,
    limit_bytes: int | None,
    slots: int | None,
    wait: str,
    timeout: float | None,
    broadcast: bool = False,
) -> tuple[Listener, Options]:
    transport, address, options = _resolve(
        url, timeout, wait=wait, broadcast=broadcast, **_sizes(limit_bytes, slots)
    )
    wording = functools.partial(_naming_arguments, transport)
    with wording():
        transport.check(options)
        listener = transport.listen(address, options)
    # A setting such as a device's name would be wrong on another host.
    local = {each.key for each in _declared(transport) if Role.LOCAL in each.role}
    query = urlencode({key: text for key, text in options.settings.items() if key not in local})
    public = f"{url.partition('://')[0]}://{listener.address}{'?' * bool(query)}{query}"
    vars(listener).update(url=public, _wording=wording)  # A plug-in's listener may be frozen.
    return listener, options


def open_channel(url: str, wait: str, timeout: float | None, broadcast: bool = False) -> Channel:
    transport, address, options = _resolve(
        url, timeout, wait=wait, broadcast=broadcast, limit_bytes=MAX_LIMIT_BYTES
    )
    with _naming_arguments(transport):
        return transport.connect(address, options)


def _sizes(limit: int | None, slots: int | None) -> dict[str, Any]:
    """A program that gives both has planned its memory, and gets slots that hold any message."""
    limit_bytes = MAX_LIMIT_BYTES if limit is None else whole_number("max_message_bytes", limit)
    planned = slots is not None and limit_bytes <= MAX_MESSAGE_BYTES
    fitting = min(16 * MIB // min(max(limit_bytes, 1), MIB), 256)
    return {
        "limit_bytes": limit_bytes,
        "max_message_bytes": limit_bytes if planned else min(limit_bytes, USUAL_SLOT_BYTES),
        "slots": fitting if slots is None else slots,
        "default_slots": slots is None,
    }


def _resolve(url: str, timeout: float | None, **options: Any) -> tuple[Transport, str, Options]:
    if not (isinstance(url, str) and "://" in url):
        raise UsageError(
            f"{url!r} is not a URL.",
            "Write it like shm://demo or tcp://host:7000, or use a listener's `url`.",
        )
    scheme, _, rest = url.partition("://")
    transport = registry.load(scheme)
    address, _, query = rest.partition("?")
    settings = {name.replace("-", "_"): value for name, value in parse_qsl(query, True)}
    for name in settings.keys() - (known := setting_keys(transport)):
        remedy = suggest(name, known) if known else "Leave it out."
        raise UsageError(f"{scheme} has no setting {name!r}.", remedy)
    for setting in _declared(transport):
        setting.value_in(settings)  # This refuses a wrong value now, and not when a peer comes.
    timeout_s = DEFAULT_TIMEOUT_S if timeout is None else timeout
    return transport, address, Options(settings=settings, timeout_s=timeout_s, **options)


def _declared(transport: Transport) -> list[Setting[Any]]:
    return [each for each in transport.settings if isinstance(each, Setting)]


#: A flag, and the space before its value if it has one. What follows `docker run` is not ours.
_FLAG = re.compile(r"(?<!docker run )(--[a-z][a-z-]*[a-z])( (?=\d|python))?")


@contextlib.contextmanager
def _naming_arguments(transport: Transport) -> Iterator[None]:
    """A transport's errors name flags of the command line. This names the arguments instead."""
    try:
        yield
    except LanebenchError as error:
        names = {"--size": "max_message_bytes", "--slots": "slots", "--wait": "wait"}
        for each in _declared(transport):
            key, whose = each.overrides or each.key, "the peer's " * bool(each.overrides)
            names[each.flag] = f"{whose}?{key}="
        names |= {f"--{each}": f"?{each}=" for each in transport.settings if isinstance(each, str)}

        def renamed(found: re.Match[str]) -> str:
            name = names.get(found[1], found[1])
            return name if name.endswith("=") else name + (found[2] or "")

        error.args = (_FLAG.sub(renamed, str(error)),)
        raise
