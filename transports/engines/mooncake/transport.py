"""The `mooncake` transport: regions through the Mooncake Transfer Engine."""

import importlib.util
from collections import deque
from typing import Any

from lanebench.transports import plugin
from lanebench.transports.engines.mooncake.engine import Engine
from lanebench.transports.engines.shared.package import PackageTransport
from lanebench.transports.engines.shared.path import PathCheck

#: Over TCP, Mooncake fails a transfer when about a thousand fragments are already queued.
_BATCH_FRAGMENTS, _WINDOW_FRAGMENTS = 256, 512


class _Region(plugin.Region):
    """It is registered once, however many peers come. Mooncake's threads then serve them."""

    engine: Engine | None = None


class _Orders(plugin.RegionLink):
    """Mooncake has no call that asks after a batch without waiting for it. So `finished` waits,
    for as long as the channel's timeout at most, while later batches go on."""

    def __init__(self, wire: plugin.Wire, options: plugin.Options, path_check: PathCheck) -> None:
        assert options.region_buffer is not None
        address = plugin.local_host(wire.socket)
        self._engine = Engine(address, options.region_buffer, options.timeout_s)
        description = wire.recv(options.timeout_s)
        super().__init__(wire, description, options)
        self._owner, self._far = description["name"], description["address"]
        self._protocol, self._path_check = description["protocol"], path_check
        mooncake = self._engine.mooncake
        self._submit = {
            plugin.Operation.GET: mooncake.batch_transfer_async_read,
            plugin.Operation.PUT: mooncake.batch_transfer_async_write,
        }
        #: Those under way, oldest first, each with its number of fragments.
        self._batches: deque[tuple[int, int]] = deque()
        self._started = self._ended = self._moved_bytes = 0

    def start(self, operation: plugin.Operation, fragments: memoryview) -> Any:
        """Returns how many fragments will have ended, in all, once this order has."""
        near, far = self._engine.address, self._far
        rows: Any = fragments.tolist()
        rows = [row for row in rows if row[2]]
        for first in range(0, len(rows), _BATCH_FRAGMENTS):
            some = rows[first : first + _BATCH_FRAGMENTS]
            self.finished(self._started + len(some) - _WINDOW_FRAGMENTS)
            ours, theirs = [near + row[1] for row in some], [far + row[0] for row in some]
            sizes = [row[2] for row in some]
            if not (batch := self._submit[operation](self._owner, ours, theirs, sizes)):
                raise self._failure()
            self._batches.append((batch, len(some)))
            self._started += len(some)
            self._moved_bytes += sum(sizes)
        return self._started

    def finished(self, transfer: Any) -> bool:
        while self._ended < transfer:
            if not self._batches:  # it has failed before
                raise self._failure()
            batch, count = self._batches.popleft()
            if self._engine.mooncake.get_batch_transfer_status([batch]):
                self._batches.clear()
                raise self._failure()
            self._ended += count
        return True

    def _failure(self) -> plugin.PeerLostError:
        return plugin.PeerLostError(
            f"a transfer of Mooncake with {self._owner} failed or timed out.",
            "Check the link, any firewall, and the peer. MC_LOG_DIR=FOLDER keeps its log.",
        )

    def report(self) -> plugin.Report:
        path = self._protocol.split(",") if self._protocol else []
        reason = "this release of Mooncake describes itself in a form that is not known here"
        return self._path_check.report(path, self._moved_bytes, self._engine.facts, reason)

    def close(self) -> None:
        del self._submit, self._engine.mooncake


class Mooncake(PackageTransport):
    protocol = "lanebench mooncake 1"
    name = "mooncake"
    region_type = _Region

    def check(self, options: plugin.Options) -> None:
        if not importlib.util.find_spec("mooncake"):
            raise plugin.UnavailableError(
                "Mooncake is not installed.", "Run: pip install 'lanebench[mooncake]'"
            )

    def open(
        self, wire: plugin.Wire, options: plugin.Options, listening: bool, peer_sleeps: bool
    ) -> plugin.Channel:
        path_check = PathCheck(self.name, wire, options.timeout_s)
        if not isinstance(region := options.region, _Region):
            orders = plugin.LinkChannel(_Orders(wire, options, path_check), options)
            return plugin.with_region(plugin.wire_channel(wire, options), orders)
        address = plugin.local_host(wire.socket)
        engine = region.engine = region.engine or Engine(address, region.memory, options.timeout_s)
        place = {"name": engine.name, "address": engine.address, "protocol": engine.protocol()}
        wire.send(region.description() | place, options.timeout_s)
        return plugin.wire_channel(wire, options, lambda: plugin.Report(engine.facts))
