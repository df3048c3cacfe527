"""The ends of `replay` (native/workloads/replay.h). Those of a program are in players.py."""

from lanebench.bench.engine.worker.client import Client
from lanebench.bench.engine.worker.runners import Post, Runner
from lanebench.bench.engine.worker.scripts import Service
from lanebench.bench.engine.worker.server import Server
from lanebench.bench.engine.workload import spec_of
from lanebench.bench.workloads.replay import players
from lanebench.bench.workloads.replay.settings import LANES
from lanebench.bench.workloads.shared.echo_service import echo_service
from lanebench.native.bindings import ffi, lib


def client(post: Post) -> Runner:
    from lanebench.bench.workloads.replay.batches import ReplayScript  # a server needs no numpy

    if post.case.get(LANES):
        return players.Client(post)
    return Client(post, ReplayScript(post.case, post.data))


def server(post: Post) -> Runner:
    if post.case.get(LANES):
        return players.Server(post)
    if (most_bytes := spec_of(post.case).reply_bytes) is None:
        return Server(post, echo_service(lib.REPLY_ACK))
    struct = ffi.new("struct replay_service *")
    lib.replay_service_init(struct, most_bytes)
    return Server(post, Service(struct))
