"""RDMA over reliable connections. The two ends meet on TCP, and the payloads go by verbs."""

import contextlib
import warnings

from lanebench.errors import UnavailableError
from lanebench.settings import declared_in
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.link import LinkChannel
from lanebench.transports.interface.region import Operation, Region, with_region
from lanebench.transports.interface.transport import Capabilities, Options
from lanebench.transports.meeting.addresses import Address, tcp_address
from lanebench.transports.meeting.transport import MeetingTransport
from lanebench.transports.meeting.wire import Wire
from lanebench.transports.rdma import health, native_path, region
from lanebench.transports.rdma.choice import Choice
from lanebench.transports.rdma.connection import Connection, layout_of, paths
from lanebench.transports.rdma.pyverbs_path import PyverbsLink
from lanebench.transports.rdma.queues import offer_pkeys, require_room
from lanebench.transports.rdma.settings import Settings
from lanebench.units import MIB

_AMPLE_SLOTS, _MOST_RING_BYTES = 16, 64 * MIB


class Rdma(MeetingTransport):
    capabilities = Capabilities(
        crosses_hosts=True, in_place=True, regions=True, mutual_regions=True
    )
    settings = (*declared_in(Settings), "loop")
    protocol = "lanebench rdma 1"

    def check(self, options: Options) -> None:
        settings = Settings(options.settings)
        choice = self._require_device(settings)
        require_room(layout_of(options, settings), choice)
        if settings.pkey_index is not None:
            offer_pkeys(choice, settings)

    def _require_device(self, settings: Settings) -> Choice:
        choice = paths(settings).choose()
        if settings.loop != "python":
            native_path.library()
        return choice

    def memory_bytes(self, options: Options) -> int:
        # Large rings are moved to the start of a huge page.
        return layout_of(options, Settings(options.settings)).locked_bytes + 2 * MIB

    def slots_for_stream(self, message_bytes: int) -> int:
        """Copying in, the wire, copying out and the credit each hold a slot, and credits come in
        batches. With too few they take turns, and the link idles."""
        limit_bytes = health.memlock_limit_bytes()
        # Two rings at each end, and both ends may be here.
        ring_bytes = (
            _MOST_RING_BYTES if limit_bytes is None else min(limit_bytes // 5, _MOST_RING_BYTES)
        )
        ample = min(_AMPLE_SLOTS, ring_bytes // max(message_bytes, 1))
        return max(super().slots_for_stream(message_bytes), ample)

    def make_region(self, size_bytes: int, rights: Operation, host: str) -> Region:
        return region.RegisteredRegion(size_bytes, rights)

    def locate(self, address: str) -> Address:
        return tcp_address(address)

    def connect(self, address: str, options: Options) -> Channel:
        self._require_device(Settings(options.settings))
        return super().connect(address, options)

    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        with contextlib.ExitStack() as resources:
            connection = Connection(wire, options, resources)
            orders = region.meet(connection, wire, options, listening, resources)
            return with_region(_open_data_path(connection, options, resources), orders)


def _open_data_path(
    connection: Connection, options: Options, resources: contextlib.ExitStack
) -> Channel:
    if pointers := _pointers_for_c(connection):
        return native_path.open_channel(connection, pointers, options, resources)
    link = PyverbsLink(connection)
    connection.start("pyverbs", resources)
    return LinkChannel(link, options)


def _pointers_for_c(connection: Connection) -> list[int] | None:
    """None for the pyverbs data path, which stands in only if no loop was asked for."""
    if connection.settings.loop == "python":
        return None
    native_path.library()
    try:
        return [native_path.qp_pointer(qp) for qp in connection.queues.qps]
    except UnavailableError as error:
        if connection.settings.loop:
            raise
        message = f"rdma uses the slower pyverbs data path, as {error}"
        connection.warnings.append(("rdma-data-path", message))
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
