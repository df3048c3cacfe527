"""The ends of `pushpull` and `allreduce`."""

from lanebench.bench.engine.case import COLLECTIVE
from lanebench.bench.engine.worker.runners import Post, Runner
from lanebench.bench.workloads.training.collective import Mpi
from lanebench.bench.workloads.training.pushpull import GradientWorker, SumServer, TrainingWorker
from lanebench.bench.workloads.training.settings import LAYER_SIZES
from lanebench.bench.workloads.training.workload import MPI

server = SumServer


def client(post: Post) -> Runner:
    if not (collective := post.case.get(COLLECTIVE)):
        return (TrainingWorker if post.case.get(LAYER_SIZES) else GradientWorker)(post)
    if collective == MPI:
        return Mpi(post)
    from lanebench.bench.workloads.training.distributed import Distributed  # this imports torch

    return Distributed(post)
