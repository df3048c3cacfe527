"""The `nixl` transport: regions through NIXL's UCX back end."""

import base64
import ctypes
import dataclasses
import functools
import importlib
import importlib.metadata
import importlib.util
import os
import secrets
import tempfile
from contextlib import ExitStack, suppress
from typing import IO, Any, NamedTuple

from lanebench.transports import plugin
from lanebench.transports.engines.nixl.owner import OwnerLink
from lanebench.transports.engines.shared import host, ucx_text
from lanebench.transports.engines.shared.package import PackageTransport
from lanebench.transports.engines.shared.path import PathCheck

_PACKAGES = ("nixl_cu12", "nixl_cu13")
_OPERATIONS = {plugin.Operation.GET: "READ", plugin.Operation.PUT: "WRITE"}
#: Past these, a request is made anew each time, and a list of pages is not prepared.
_MOST_REQUESTS, _MOST_PAGES, _MOST_PAGE_SIZES = 4096, 1 << 22, 2


def _package() -> str:
    for name in _PACKAGES:
        if importlib.util.find_spec(name):
            return name
    raise plugin.UnavailableError("NIXL is not installed.", "Run: pip install 'lanebench[nixl]'")


@functools.cache
def _log() -> IO[bytes]:
    """NIXL names only its back end. UCX names the transports beneath that, but only in its log."""
    return tempfile.TemporaryFile()


def _logged() -> str:
    ctypes.CDLL(None).fflush(None)  # UCX leaves its last lines in a buffer
    descriptor = _log().fileno()
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


def _ucx_errors() -> str:
    errors = [line.partition(" ERROR ")[2] for line in _logged().splitlines() if " ERROR " in line]
    return f" ({errors[-1].strip()})" if errors else ""


class _Place(NamedTuple):
    """Where an end's registered memory lies."""

    address: int
    gpu: int | None

    @property
    def kind(self) -> str:
        return "DRAM" if self.gpu is None else "VRAM"


class _Agent:
    """An agent with one registered buffer. It has no progress thread, because NIXL's spins for
    as long as it lives, and would take the CPU from the cases that take turns with this one."""

    def __init__(self, address: str, memory: memoryview, gpu: int | None) -> None:
        defaults = {
            "NIXL_LOG_LEVEL": "WARN",
            "UCX_PROTO_INFO": "y",
            "UCX_LOG_FILE": f"/proc/self/fd/{_log().fileno()}",
            "UCX_NET_DEVICES": host.ucx_devices(address),
        }
        self.facts = {
            "version": importlib.metadata.version(_package()),
            "backend": "UCX",
            "environment": host.environment("NIXL_", "UCX_"),
        }
        with host.starting(**defaults):
            nixl = importlib.import_module(_package())
            self.place, self.size_bytes = _Place(plugin.address_of(memory), gpu), len(memory)
            try:
                config = nixl.nixl_agent_config(enable_prog_thread=False)
                self.nixl: Any = nixl.nixl_agent(f"lanebench-{secrets.token_hex(8)}", config)
                whole = [(self.place.address, self.size_bytes, gpu or 0, "")]
                self._registered = self.nixl.register_memory(whole, self.place.kind)
            except Exception as error:
                raise plugin.ConfigurationError(
                    f"NIXL does not start: {error}{_ucx_errors()}.",
                    "Check its environment variables, and those of UCX.",
                ) from error

    def progress(self) -> None:
        self.nixl.get_new_notifs()

    def close(self) -> None:
        self.nixl.deregister_memory(self._registered)
        del self.nixl


class _Orders(plugin.RegionLink):
    """An order of one fragment becomes a request that is posted again whenever that order recurs,
    as in nixlbench. A list of equal pages picks from descriptors that were prepared once, as vLLM
    does.
    """

    def __init__(self, wire: plugin.Wire, options: plugin.Options, path_check: PathCheck) -> None:
        assert options.region_buffer is not None
        address = plugin.local_host(wire.socket)
        self._agent = _Agent(address, options.region_buffer, options.region_buffer_gpu)
        description = wire.recv(options.timeout_s)
        super().__init__(wire, description, options)
        self._nixl, self._path_check = self._agent.nixl, path_check
        self._owner = self._nixl.add_remote_agent(base64.b64decode(description["metadata"]))
        self._far, self._far_bytes = _Place(*description["place"]), description["region_bytes"]
        self._requests: dict[object, Any] = {}
        self._pages: dict[int, tuple[Any, Any]] = {}
        self._operation, self._longest_bytes, self._moved_bytes = plugin.Operation.GET, 0, 0

    def start(self, operation: plugin.Operation, fragments: memoryview) -> Any:
        key = None
        if len(fragments) == 1:
            key = operation, fragments.tobytes()
            self._moved_bytes += fragments[0, 2]
            request = self._requests.pop(key, None) or self._request(operation, fragments)
        else:
            request = self._request(operation, fragments)
        if request is None or self._is_done(self._nixl.transfer, request, key):
            return None
        return request, key

    def finished(self, transfer: Any) -> bool:
        return self._is_done(self._nixl.check_xfer_state, *transfer)

    def _is_done(self, call: Any, request: Any, key: object) -> bool:
        try:
            state = call(request)
        except Exception as error:
            state = str(error)
        if state == "PROC":
            return False
        if state != "DONE":
            raise plugin.PeerLostError(
                f"a transfer of NIXL failed: {state}{_ucx_errors()}.",
                "Check the link and the peer.",
            )
        if key and len(self._requests) < _MOST_REQUESTS:
            self._requests[key] = request
        else:
            request.release()
        return True

    def _request(self, operation: plugin.Operation, fragments: memoryview) -> Any:
        import numpy as np

        rows = np.asarray(fragments)
        if not len(rows := rows[rows[:, 2] > 0]):
            return None
        name, size_bytes = _OPERATIONS[operation], int(rows[:, 2].max())
        self._operation, self._longest_bytes = operation, max(self._longest_bytes, size_bytes)
        if len(fragments) > 1:
            self._moved_bytes += int(rows[:, 2].sum())
            numbers, rest = np.divmod(rows, size_bytes)
            if not rest.any() and (pages := self._pages_of(size_bytes)):
                far, near, _ = np.ascontiguousarray(numbers.T, np.int32)
                return self._nixl.make_prepped_xfer(name, pages[0], near, pages[1], far)
        ours = self._descriptors(self._agent.place, rows[:, 1], rows[:, 2])
        theirs = self._descriptors(self._far, rows[:, 0], rows[:, 2])
        return self._nixl.initialize_xfer(name, ours, theirs, self._owner)

    def _descriptors(self, base: _Place, offsets: Any, sizes: Any) -> Any:
        import numpy as np

        rows = np.zeros((len(offsets), 3), np.uint64)
        rows[:, 0], rows[:, 1], rows[:, 2] = offsets + np.uint64(base.address), sizes, base.gpu or 0
        return self._nixl.get_xfer_descs(rows, base.kind)

    def _pages_of(self, page_bytes: int) -> tuple[Any, Any] | None:
        """This end's buffer and the region, each as a prepared list of all its pages."""
        import numpy as np

        def prepare(agent: str, base: _Place, size_bytes: int) -> Any:
            offsets = np.arange(size_bytes // page_bytes, dtype=np.uint64) * np.uint64(page_bytes)
            return self._nixl.prep_xfer_dlist(agent, self._descriptors(base, offsets, page_bytes))

        pages = max(self._agent.size_bytes, self._far_bytes) // page_bytes
        affordable = pages <= _MOST_PAGES and len(self._pages) < _MOST_PAGE_SIZES
        if page_bytes not in self._pages and affordable:
            self._pages[page_bytes] = (
                prepare("NIXL_INIT_AGENT", self._agent.place, self._agent.size_bytes),
                prepare(self._owner, self._far, self._far_bytes),
            )
        return self._pages.get(page_bytes)

    def report(self) -> plugin.Report:
        tables = ucx_text.tables_of(self._nixl.name, _logged())
        path = ucx_text.path_in(tables, str(self._operation.name), self._longest_bytes)
        reason = "NIXL does not say, and UCX's log, which does, is off or goes to UCX_LOG_FILE"
        return self._path_check.report(path, self._moved_bytes, self._agent.facts, reason)

    def close(self) -> None:
        prepared = [each for pair in self._pages.values() for each in pair]
        for each in (*self._requests.values(), *prepared):
            each.release()
        with suppress(Exception):  # NIXL has forgotten an owner that died
            self._nixl.remove_remote_agent(self._owner)
        del self._nixl
        self._agent.close()


class Nixl(PackageTransport):
    protocol = "lanebench nixl 1"
    name = "nixl"
    capabilities = dataclasses.replace(PackageTransport.capabilities, device_memory=True)

    def check(self, options: plugin.Options) -> None:
        _package()

    def adopt_region(
        self, memory: memoryview, gpu: int | None, rights: plugin.Operation, host: str
    ) -> plugin.Region:
        return plugin.Region(memory, rights, gpu)

    def open(
        self, wire: plugin.Wire, options: plugin.Options, listening: bool, peer_sleeps: bool
    ) -> plugin.Channel:
        path_check = PathCheck(self.name, wire, options.timeout_s)
        if not (region := options.region):
            orders = plugin.LinkChannel(_Orders(wire, options, path_check), options)
            return plugin.with_region(plugin.wire_channel(wire, options), orders)
        agent = _Agent(plugin.local_host(wire.socket), region.memory, region.gpu)
        metadata = base64.b64encode(agent.nixl.get_agent_metadata()).decode()
        place = {"metadata": metadata, "place": agent.place}
        wire.send(region.description() | place, options.timeout_s)
        resources = ExitStack()
        resources.callback(agent.close)
        link = OwnerLink(wire, options, agent.progress, agent.facts, resources)
        return plugin.LinkChannel(link, options)
