"""The layers at which a workload is measured. A result belongs to exactly one."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    #: What --layer also takes.
    alias: str
    #: What its rate counts.
    unit: str
    #: What it measures, as a report says it.
    about: str
    #: Where an answer says that the work was done.
    where: str = "between two processes"
    #: What its stages are parts of.
    operation: str = "the round trip"
    #: Without a lane there is one process, on the server's CPUs.
    has_lane: bool = True
    has_store: bool = True
    #: Whether its client is a whole program, whose threads and memory would disturb other cases.
    is_program: bool = False
    #: The timed work of one trial, unless the user sets it.
    duration_s: float = 0.02
    #: The settings that it has no use for, by key, with the value that they get.
    fixed: Mapping[str, object] = field(default_factory=dict)
    below: "Layer | None" = None
    #: Beside the workload's own settings, those that must equal the layer's below for a retention.
    same_below: tuple[str, ...] = ()
    #: Those that may differ there, if no better match was measured.
    near_below: tuple[str, ...] = ()
    #: Why its retention can be above 1.
    above_one: str = ""

    def __str__(self) -> str:
        return self.name


_ONE_AT_A_TIME = {"payload": "copy", "depth": 1, "rate": None, "think_time_s": 0}
NO_TRANSPORT = "none"
#: What is fixed in a case that has no lane.
ALONE: dict[str, object] = {"transport": NO_TRANSPORT, "clients": 1, "inject_s": 0}
ALONE |= dict.fromkeys(("wait", "slots", "inject"))

TRANSPORT = Layer(
    "transport",
    "transport",
    "ops",
    about="Messages between two processes, with no store behind them.",
    has_store=False,
)
STORAGE = Layer(
    "storage-only",
    "storage",
    "keys",
    about="The store alone, with no transport.",
    where="in the store alone",
    operation="a batch",
    has_lane=False,
    fixed=_ONE_AT_A_TIME | ALONE | {"loop": "native"},
)
PS = Layer(
    "ps-network",
    "ps",
    "keys",
    about="A server's work behind a transport: adds dispatch, serialisation and copies.",
    where="through a server",
    below=STORAGE,
    same_below=("server_threads",),
    near_below=("server_cpus", "peer", "memory", "think_time_s", "inject"),
    above_one="with a transport, the client copies and checks rows on its own CPU while the store "
    "gathers the next batch, or reads them one-sided with no store to call",
)
MODEL = Layer(
    "pytorch-model",
    "model",
    "rows",
    about="A whole training step: adds ID preparation, pooling, backward, the update and Python.",
    where="in a training step",
    operation="the step",
    is_program=True,
    duration_s=0.5,
    fixed=_ONE_AT_A_TIME | {"loop": "python"},
    below=PS,
    same_below=("server_threads", "transport", "clients", "peer"),
    near_below=(
        *("client_cpus", "server_cpus", "wait", "verb", "rpc_mode", "provider"),
        *("depth", "think_time_s", "payload", "loop"),
    ),
    above_one="the ps-network case was thinking or idle for part of its window",
)
LAYERS = {layer.name: layer for layer in (TRANSPORT, STORAGE, PS, MODEL)}
