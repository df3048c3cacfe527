"""An all-reduce through torch.distributed: gloo on the CPU, or NCCL on a GPU."""

import datetime
import os
import socket
from collections.abc import Sequence

import psutil
import torch
from torch import distributed

from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.protocol import Turn
from lanebench.bench.engine.worker.runners import Post
from lanebench.bench.workloads.training.collective import Reducer, Values
from lanebench.errors import PeerLostError, UnavailableError
from lanebench.transports.meeting.addresses import join_host_port, split_host_port

#: The reducer has its own deadline.
_FOR_EVER = datetime.timedelta(days=7)


class Distributed(Reducer):
    """The cases of a process share its one group. Worker 0 has the store at which they meet."""

    def __init__(self, post: Post) -> None:
        _require_backend(post.case.transport)
        super().__init__(post)
        self._index, self._host = post.index, post.host
        # Left to itself, the store would listen on every interface.
        family = socket.AF_INET6 if ":" in post.host else socket.AF_INET
        self._door = socket.create_server((post.host, 0), family=family)
        self.address = join_host_port(post.host, self._door.getsockname()[1])

    def form_group(self, addresses: Sequence[str]) -> None:
        with self._door:
            self._device = torch.device("cpu")
            if self.case.transport == "nccl":
                place = place_on_host(addresses, self._index)
                self._device = torch.device("cuda", place % torch.cuda.device_count())
                torch.cuda.set_device(self._device)
            self._tensor = torch.empty(self.count, dtype=torch.float32, device=self._device)
            self._vote = torch.zeros(1, dtype=torch.int32, device=self._device)
            if distributed.is_initialized():
                return
            for name, own in psutil.net_if_addrs().items():
                if any(each.address == self._host for each in own):
                    os.environ.setdefault(f"{self.case.transport.upper()}_SOCKET_IFNAME", name)
            store = distributed.TCPStore(
                *split_host_port(addresses[0]),
                is_master=not self._index,
                master_listen_fd=None if self._index else self._door.detach(),
                use_libuv=False,  # In torch 2.4 to 2.7, the libuv store refuses a listening socket.
            )
        distributed.init_process_group(
            self.case.transport,
            store=store,
            rank=self._index,
            world_size=len(addresses),
            timeout=_FOR_EVER,
        )

    def run(self, plan: Pass) -> Turn:
        try:
            return super().run(plan)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            remedy = "Check the links with --workload links."
            raise PeerLostError(f"{self.case.transport} failed: {cause}", remedy) from None

    def load(self, values: Values) -> None:
        self._tensor.copy_(torch.from_numpy(values))

    def reduce(self) -> None:
        distributed.all_reduce(self._tensor)
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def result(self) -> Values:
        values: Values = self._tensor.cpu().numpy()
        return values

    def anyone(self, mine: bool) -> bool:
        distributed.all_reduce(self._vote.fill_(int(mine)))
        return bool(self._vote.item())


def place_on_host(addresses: Sequence[str], index: int) -> int:
    """How many of the workers before this one are on its host."""
    hosts = [split_host_port(address)[0] for address in addresses]
    return hosts[:index].count(hosts[index])


def _require_backend(backend: str) -> None:
    if not (distributed.is_available() and getattr(distributed, f"is_{backend}_available")()):
        raise UnavailableError(
            f"this build of torch has no {backend}.",
            "Install one that has, or use --collective mpi.",
        )
    if backend == "nccl" and not torch.cuda.is_available():
        raise UnavailableError("nccl needs a GPU, and torch sees none.", "Use --collective gloo.")
