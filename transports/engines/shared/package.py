"""The base of the engines that are driven through their Python packages, and have only regions."""

from typing import ClassVar

from lanebench.transports import plugin

#: What such an engine itself allocates for one end, at most.
_OWN_BYTES = 128 << 20


class PackageTransport(plugin.MeetingTransport):
    name: ClassVar[str]
    region_type: ClassVar[type[plugin.Region]] = plugin.Region
    capabilities = plugin.Capabilities(
        crosses_hosts=True, copies_per_message=None, loops=("python",), regions=True, messages=False
    )

    def memory_bytes(self, options: plugin.Options) -> int:
        return super().memory_bytes(options) + _OWN_BYTES

    def locate(self, address: str) -> plugin.Address:
        return plugin.tcp_address(address)

    def make_region(self, size_bytes: int, rights: plugin.Operation, host: str) -> plugin.Region:
        if rights & ~(plugin.Operation.GET | plugin.Operation.PUT):
            raise plugin.InapplicableError(
                f"{self.name} has no atomic operations.", "Use get or put on it."
            )
        return self.region_type(plugin.private_memory(size_bytes), rights)
