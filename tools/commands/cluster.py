"""`lanebench cluster`: workers and servers on many hosts, under MPI."""

import functools
import shlex
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from lanebench.bench.settings import SETTINGS
from lanebench.tools.flags import Json, with_settings

_FROM_RUN = {
    *("wait", "slots", "duration", "count", "warmup", "repeat", "timeout", "seed", "goal", "out"),
    *("store", "rows", "value_size", "batch", "dist", "verb", "device", "ib_port", "gid_index"),
    *("mtu", "qps", "tclass", "sl", "relaxed_ordering"),
}
_One = str | None
_Many = list[str] | None


def register(app: typer.Typer) -> None:
    app.command()(cluster)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@with_settings(without=SETTINGS.keys() - _FROM_RUN)
def cluster(
    workers: Annotated[_One, _option("N", "Workers, which are the first ranks.")] = None,
    servers: Annotated[_One, _option("K", "Dedicated servers, which are the rest.")] = None,
    colocate: Annotated[
        bool, typer.Option("--colocate", help="A server beside each worker, in N or 2N ranks.")
    ] = False,
    workload: Annotated[_Many, _option("NAME", "pushpull, lookup or update. [pushpull]")] = None,
    model_size: Annotated[_Many, _option("SIZE", "Each worker's tensor. [32MiB]")] = None,
    partition_size: Annotated[_Many, _option("SIZE", "The most in one push. [1MiB]")] = None,
    depth: Annotated[
        _Many, _option("N", "Partitions in flight on a connection [4], or batches in flight [1].")
    ] = None,
    transport: Annotated[
        _Many, _option("NAME", "auto, or shm, uds, tcp or rdma for every link. [auto]")
    ] = None,
    no_ipc: Annotated[
        bool, typer.Option("--no-ipc", help="Use the network within a host too.")
    ] = False,
    connections: Annotated[_Many, _option("N", "TCP connections on each link. [1]")] = None,
    interface: Annotated[
        _One, _option("NAME", "Where to listen, like eth0 or 10.0.0.0/16. [a common subnet]")
    ] = None,
    link_bandwidth: Annotated[
        _One, _option("RATE", "For the prediction, like 100Gb/s. [measured, for pushpull]")
    ] = None,
    as_json: Json = False,
    **flags: object,
) -> None:
    """Measure workers and parameter servers on many hosts. Start it with mpiexec or srun:

    mpiexec -n 4 lanebench cluster --workers 2 --servers 2
    """
    own = {name: raw for name, raw in locals().items() if name not in ("as_json", "flags")}
    given = {name: raw for name, raw in (own | flags).items() if raw not in (None, False, [])}
    from lanebench.bench.cluster import job

    raise typer.Exit(job.run(given, _command_line(given), functools.partial(_present, as_json)))


def _command_line(given: Mapping[str, Any]) -> str:
    words = ["lanebench", "cluster"]
    for name, raw in given.items():
        if name != "out":
            words.append("--" + name.replace("_", "-"))
            words += [] if raw is True else [raw if isinstance(raw, str) else ",".join(raw)]
    return shlex.join(words)


def _present(as_json: bool, record: dict[str, Any], error: Exception | None) -> None:
    from lanebench.tools.views import cluster as view

    view.present(record, error, as_json)
