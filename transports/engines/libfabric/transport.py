"""The `libfabric` transport. Its data path is fabric.c."""

import ctypes
import functools
import os
import secrets
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanebench.transports import plugin
from lanebench.transports.engines.shared import connection, host

PROVIDER = plugin.Setting(
    "provider",
    plugin.TEXT,
    "libfabric: its provider, such as shm, tcp, verbs or efa. By default it is shm on one host, "
    "and libfabric's own first choice between hosts.",
    label="{}",
)
_REMEDY = "Install libfabric: sudo apt-get install libfabric-dev pkg-config"
#: What a provider itself allocates for one end, at most.
_OWN_BYTES = 96 << 20
_CANNOT_SLEEP = (
    "libfabric's {} provider has nothing to sleep on, so both ends kept polling, although they "
    "were asked to sleep. Their time and CPU use are those of --wait spin with a yield."
)


@functools.cache
def _library() -> ctypes.CDLL:
    code = connection.load(Path(__file__).parent, "libfabric", _REMEDY)
    code.fabric_provider.restype = code.fabric_domain.restype = ctypes.c_char_p
    code.fabric_choose.restype = ctypes.c_bool
    return code


def _choose(
    engine: ctypes.c_void_p, provider: str | None, address: str, remote: bool, operations: int
) -> None:
    def finds(mask: int) -> bool:
        name = provider.encode() if provider else None
        with host.starting():
            wanted = name, address.encode(), remote, ctypes.c_uint64(mask)
            return bool(_library().fabric_choose(engine, *wanted))

    if finds(operations):
        return
    where = f"{'between hosts, ' * remote}at {address} on {socket.gethostname()}"
    remedy = "`fi_info -t FI_EP_RDM` lists its providers. Name one with --provider."
    if operations and finds(0):
        cause = f"libfabric's {provider or 'usable'} provider lacks this operation {where}."
        raise plugin.InapplicableError(cause, remedy)
    raise plugin.UnavailableError(
        f"libfabric has no {provider or 'usable'} provider {where}.", remedy
    )


class _Connection(connection.Connection):
    name = "libfabric"

    def open_engine(self, name: "ctypes.Array[ctypes.c_char]") -> int:
        options, remote = self.options, self.path_check.between_hosts
        asked = PROVIDER.value_in(options.settings)
        offered = options.region.rights if options.region else 0
        theirs = self.exchange({"provider": asked, "rights": offered})
        provider = asked or theirs.get("provider")
        if not (provider or remote or os.environ.get("FI_PROVIDER")):
            provider = "shm"  # which libfabric never chooses by itself
        rights = offered | theirs["rights"]
        _choose(self.engine, provider, plugin.local_host(self.wire.socket), remote, rights)
        self._provider: str = self.code.fabric_provider(self.engine).decode()
        if (other := self.exchange({"provider": self._provider})["provider"]) != self._provider:
            raise plugin.ConfigurationError(
                f"libfabric chose {self._provider} at one end, and {other} at the other.",
                "Name a provider that both have with --provider.",
            )
        sleeps = options.wait != "spin" or not options.measured
        slots, room = connection.extent(self.slots), ctypes.c_size_t(len(name))
        with host.starting():
            length = int(self.code.fabric_open(self.engine, sleeps, *slots, name, room))
        self._name = name.value
        return length

    def connect(self, name: bytes) -> None:
        self.require(self.code.fabric_connect(self.engine, name))

    def connected(self) -> None:
        """The peer has mapped shm's file by now, and a killed process would leave it behind."""
        if self._provider == "shm":
            Path("/dev/shm", os.fsdecode(self._name).rpartition("/")[2]).unlink(missing_ok=True)

    def offer_region(self, region: plugin.Region) -> dict[str, Any]:
        # Where a provider lets us choose the key, one that is hard to guess keeps others out.
        place = (ctypes.c_uint64 * 2)(0, secrets.randbits(31) | 1 << 31)
        memory, rights = connection.extent(region.memory), ctypes.c_uint64(region.rights)
        self.require(self.code.fabric_offer_region(self.engine, *memory, rights, place))
        return {"address": place[0], "key": place[1]}

    def use_region(self, buffer: memoryview, description: Mapping[str, Any]) -> None:
        place = (ctypes.c_uint64(description[key]) for key in ("address", "key"))
        self.require(self.code.fabric_use_region(self.engine, *connection.extent(buffer), *place))

    def report(self, tally: connection.Tally) -> plugin.Report:
        facts = {
            "version": "{}.{}".format(*divmod(self.code.fabric_version(), 1 << 16)),
            "provider": self._provider,
            "domain": self.code.fabric_domain(self.engine).decode(),
            "environment": host.environment("FI_"),
        }
        core, options = self._provider.partition(";")[0], self.options
        polls = options.wait != "spin" and not self.can_sleep and not self.only_owns
        warnings = [("cannot_sleep", _CANNOT_SLEEP.format(core))] if polls else []
        return self.path_check.report([core], tally.bytes, facts, warnings=warnings)


class Libfabric(plugin.MeetingTransport):
    protocol = "lanebench libfabric 1"
    capabilities = connection.CAPABILITIES
    settings = (PROVIDER,)

    def check(self, options: plugin.Options) -> None:
        PROVIDER.value_in(options.settings)
        _library()

    def memory_bytes(self, options: plugin.Options) -> int:
        return connection.slots_bytes(options) + _OWN_BYTES

    def locate(self, address: str) -> plugin.Address:
        return plugin.tcp_address(address)

    def make_region(self, size_bytes: int, rights: plugin.Operation, host: str) -> plugin.Region:
        return plugin.Region(plugin.private_memory(size_bytes), rights)

    def open(
        self, wire: plugin.Wire, options: plugin.Options, listening: bool, peer_sleeps: bool
    ) -> plugin.Channel:
        return _Connection(_library(), wire, options).channel(peer_sleeps)
