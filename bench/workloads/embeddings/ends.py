"""The ends of the embedding workloads. Those that need torch are imported only when used."""

import pkgutil
from typing import cast

from lanebench.bench.engine.case import SERVERS
from lanebench.bench.engine.worker.client import Client, Direct
from lanebench.bench.engine.worker.runners import Post, Runner
from lanebench.bench.engine.worker.scripts import Script, Service
from lanebench.bench.engine.worker.server import Server
from lanebench.bench.engine.workload import spec_of
from lanebench.bench.workloads.embeddings import shape, stores
from lanebench.bench.workloads.embeddings.bags import BagsScript, BagsService
from lanebench.bench.workloads.embeddings.batches import BatchScript, BatchService, key_pool
from lanebench.bench.workloads.embeddings.one_sided import GatherScript, table_region
from lanebench.bench.workloads.embeddings.router import Router
from lanebench.bench.workloads.embeddings.settings import BATCH, POOL_AT, STORE
from lanebench.bench.workloads.embeddings.stock import StockList, stocked
from lanebench.bench.workloads.shared.one_sided import is_one_sided
from lanebench.bench.workloads.shared.region_ends import RegionClient, RegionOwner


def client(post: Post) -> Runner:
    case = post.case
    if is_one_sided(case):
        return RegionClient(post, GatherScript(case, key_pool(case, post.index, post.data)))
    own = stores.traits(case[STORE]).runners.get(case.layer)
    if own or case.layer.is_program:
        return cast(Runner, pkgutil.resolve_name(f"{__package__}.{own or 'model:Trainer'}")(post))
    if case.get(SERVERS):
        return Router(post)
    if case.has_lane:
        return Client(post, _script(post, post.index))
    return Direct(post, [_script(post, thread) for thread in range(case.server_threads)])


def server(post: Post) -> Runner:
    case, wanted = post.case, StockList.of(post.case)
    if is_one_sided(case):
        return RegionOwner(post, table_region(case.transport, post.host, wanted))
    if case.layer in stores.traits(case[STORE]).runners:
        holder = Runner(post)  # the client calls the store itself, so this end only holds it
        holder.store = stocked(wanted)
        return holder
    service: Service
    if case.get(POOL_AT):
        service = BagsService(shape.shape_of(case), stocked(wanted), shape.value_bytes(case))
    else:
        service = BatchService(stocked(wanted), case[BATCH], spec_of(case).message_bytes)
    service.reads_slots = bool(case.get(SERVERS))  # as a cluster's shards do
    return Server(post, service)


def _script(post: Post, index: int) -> Script:
    case, pool = post.case, key_pool(post.case, index, post.data)
    return BagsScript(shape.shape_of(case), pool) if case.get(POOL_AT) else BatchScript(case, pool)
