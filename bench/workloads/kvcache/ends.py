"""The ends of `kvcache` (native/workloads/kvcache.h)."""

from typing import TYPE_CHECKING

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.worker.client import Client
from lanebench.bench.engine.worker.runners import Post, Runner
from lanebench.bench.engine.worker.scripts import Service
from lanebench.bench.engine.worker.server import Server
from lanebench.bench.workloads.kvcache.pools import Pool, PoolHolding, page_bytes_of, private_pages
from lanebench.bench.workloads.kvcache.settings import FRAGMENT, GATHER, POOL_SIZE
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.bench.workloads.shared.one_sided import is_one_sided
from lanebench.bench.workloads.shared.region_ends import RegionClient, RegionOwner
from lanebench.native.bindings import ffi, lib

if TYPE_CHECKING:
    from lanebench.bench.workloads.shared.devices.pages import Paging


def _paging(case: Case) -> "Paging | None":
    from lanebench.bench.workloads.shared.devices.pages import Paging

    return Paging(case[FRAGMENT], page_bytes_of(case)) if case.get(GATHER) == "yes" else None


def client(post: Post) -> Runner:
    from lanebench.bench.workloads.kvcache import transfers  # a server needs no numpy

    if devices.uses_torch(post.case):
        from lanebench.bench.workloads.shared.devices import regions

        script = transfers.PutScript(post.case, post.data)
        return regions.Client(post, script, tagged=False, paging=_paging(post.case))
    if is_one_sided(post.case):
        return RegionClient(post, transfers.PutScript(post.case, post.data))
    return Client(post, transfers.SendScript(post.case, post.data))


def server(post: Post) -> Runner:
    case = post.case
    if devices.uses_torch(case):
        from lanebench.bench.workloads.shared.devices import regions

        return regions.owner(post, PoolHolding(case, post.host), _paging(case))
    if is_one_sided(case):
        return RegionOwner(post, PoolHolding(case, post.host))
    service = Service(ffi.new("struct kv_service *"))
    lib.kv_service_init(service.struct, Pool(case, private_pages("server", case[POOL_SIZE])).fields)
    service.reads_slots = True  # it scatters the fragments from there to their pages
    return Server(post, service)
