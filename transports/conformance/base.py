"""What the tests share."""

import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlencode

import pytest

from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.transport import MAX_LIMIT_BYTES, Options
from lanebench.transports.library import registry
from lanebench.units import KIB


class Base:
    transport: ClassVar[str]
    #: The transport's own settings, for both ends.
    settings: ClassVar[Mapping[str, Any]] = {}
    timeout_s: ClassVar[float] = 30

    def options(self, **changes: Any) -> Options:
        wait = "block" if "block" in registry.load(self.transport).capabilities.waits else "spin"
        usual = Options(wait=wait, timeout_s=self.timeout_s, settings=self.settings)
        return replace(replace(usual, limit_bytes=MAX_LIMIT_BYTES), **changes)

    def address(self) -> str:
        return registry.load(self.transport).fresh_address()

    @contextlib.contextmanager
    def pair(
        self, max_message_bytes: int = 64 * KIB, slots: int = 4, **both: Any
    ) -> Iterator[tuple[Channel, Channel]]:
        """The connecting end, and the listening end."""
        transport = registry.load(self.transport)
        terms = self.options(max_message_bytes=max_message_bytes, slots=slots, **both)
        with transport.listen(self.address(), terms) as listener, ThreadPoolExecutor(1) as pool:
            accepted = pool.submit(listener.accept)
            with (
                transport.connect(listener.address, self.options(**both)) as client,
                accepted.result() as server,
            ):
                yield client, server

    def url(self, address: str) -> str:
        return f"{self.transport}://{address}?{urlencode(self.settings)}"

    def require_wait(self, wait: str) -> None:
        if wait not in registry.load(self.transport).capabilities.waits:
            pytest.skip(f"{self.transport} has no {wait} wait")


def echo(channel: Channel, count: int) -> None:
    for _ in range(count):
        channel.send(channel.recv())
