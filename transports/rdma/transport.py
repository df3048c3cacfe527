"""RDMA over reliable connections. The two ends meet on TCP, and the payloads go by verbs."""

import contextlib
import warnings

from lanebench.errors import UnavailableError
from lanebench.transports.addresses import Address, tcp_address
from lanebench.transports.base import Capabilities, Options
from lanebench.transports.channel import Channel
from lanebench.transports.link import LinkChannel
from lanebench.transports.meeting import MeetingTransport
from lanebench.transports.rdma import native_path
from lanebench.transports.rdma.connection import Connection, choose, shape_of
from lanebench.transports.rdma.devices import Choice
from lanebench.transports.rdma.pyverbs_path import PyverbsLink
from lanebench.transports.rdma.queues import require_room
from lanebench.transports.rdma.settings import NAMES, Settings
from lanebench.transports.wire import Wire
from lanebench.units import MIB


class Rdma(MeetingTransport):
    capabilities = Capabilities(crosses_hosts=True, in_place=True)
    settings = NAMES
    protocol = "lanebench rdma 1"

    def check(self, options: Options) -> None:
        settings = Settings.parse(options.settings)
        require_room(shape_of(options, settings), self._require_device(settings))

    def _require_device(self, settings: Settings) -> Choice:
        choice = choose(settings)
        if settings.loop != "python":
            native_path.library()
        return choice

    def memory_bytes(self, options: Options) -> int:
        # Large rings are moved to the start of a huge page.
        return shape_of(options, Settings.parse(options.settings)).locked_bytes + 2 * MIB

    def locate(self, address: str) -> Address:
        return tcp_address(address)

    def connect(self, address: str, options: Options) -> Channel:
        self._require_device(Settings.parse(options.settings))
        return super().connect(address, options)

    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        with contextlib.ExitStack() as resources:
            connection = Connection(wire, options, resources)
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
