"""A case: one lane, one workload, and every setting that they are measured with."""

import math
import typing
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from lanebench.errors import UsageError
from lanebench.units import MIB

TRANSPORT, STORAGE, PS, MODEL = "transport", "storage-only", "ps-network", "pytorch-model"
NO_TRANSPORT = "none"
DEFAULT_PORT = 18650
MAX_SIZE_BYTES = 256 * MIB
_DAY_S = 86400

#: The least and the most of each number. Cases also arrive over the network, so Case checks them.
LIMITS: Mapping[str, tuple[float, float]] = {
    "size_bytes": (0, MAX_SIZE_BYTES),
    "depth": (1, 65536),
    "slots": (1, 65536),
    "clients": (1, 256),
    "server_threads": (1, 256),
    "rate": (0.01, 1e10),
    "think_time_s": (0, 60),
    "inject_s": (0, 60),
    "duration_s": (1e-6, _DAY_S),
    "count": (1, 10**15),
    "warmup_s": (0, _DAY_S),
    "repeat": (1, 10_000),
    "timeout_s": (0.001, _DAY_S),
    "seed": (0, 2**63 - 1),
    "ib_port": (1, 255),
    "gid_index": (0, 255),
    "mtu": (256, 4096),
    "qps": (1, 64),
    "tclass": (0, 255),
    "sl": (0, 15),
    "rows": (1, 2**32),
    "value_size_bytes": (16, 16 * MIB),
    "batch": (1, 10**7),
    "read_ratio": (0, 1),
    "coalesce_bytes": (0, MAX_SIZE_BYTES),
}


@dataclass(frozen=True)
class Case:
    """A setting that does not apply to the case is None."""

    layer: str = TRANSPORT
    transport: str = "shm"
    workload: str = "pingpong"
    loop: str = "native"
    wait: str | None = None
    payload: str = "copy"
    #: Of a message; for embedding workloads, of a batch of rows; for a trace, of its largest batch.
    size_bytes: int | None = None
    depth: int = 1
    slots: int | None = None
    rate: float | None = None
    think_time_s: float = 0
    inject: str | None = None
    inject_s: float = 0

    clients: int = 1
    server_threads: int = 1
    client_cpus: tuple[int, ...] = ()
    #: Empty if the peer is to choose.
    server_cpus: tuple[int, ...] = ()
    #: Where the ring and the table are placed: "client", "server", or a NUMA node's number.
    memory: str | None = None
    peer: str | None = None

    duration_s: float | None = None
    count: int | None = None
    warmup_s: float = 0.02
    repeat: int = 5
    timeout_s: float = 10
    seed: int = 1

    verb: str | None = None
    device: str | None = None
    ib_port: int | None = None
    gid_index: int | None = None
    mtu: int | None = None
    qps: int | None = None
    tclass: int | None = None
    sl: int | None = None
    relaxed_ordering: bool | None = None
    rpc_mode: str | None = None

    store: str | None = None
    rows: int | None = None
    value_size_bytes: int | None = None
    batch: int | None = None
    dist: str | None = None
    read_ratio: float | None = None
    keys: str | None = None
    key_columns: tuple[str, ...] = ()
    trace: str | None = None
    coalesce_bytes: int | None = None

    def __post_init__(self) -> None:
        for name, (least, most) in LIMITS.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise UsageError(f"{name} cannot be {value}.", f"Use {least:.16g} to {most:.16g}.")

    def need(self, name: str) -> Any:
        """A setting that this case's workload or transport must have."""
        if (value := getattr(self, name)) is None:
            raise UsageError(f"the case has no {name}.", "Use the same lanebench at both ends.")
        return value

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """From a frame or a result. Other keys are ignored."""
        values: dict[str, Any] = {}
        for field in fields(cls):
            value = data.get(field.name, field.default)
            values[field.name] = value = tuple(value) if isinstance(value, list) else value
            if not _is_a(value, field.type):
                raise UsageError(
                    f"{field.name} cannot be {value!r:.40}.", "Use the same lanebench at both ends."
                )
        return cls(**values)


def _is_a(value: Any, kind: Any) -> bool:
    parts = typing.get_args(kind)
    if typing.get_origin(kind) is tuple:
        return isinstance(value, tuple) and all(_is_a(item, parts[0]) for item in value)
    if parts:
        return any(_is_a(value, part) for part in parts)
    if kind is float:
        return type(value) is int or (type(value) is float and math.isfinite(value))
    return type(value) is kind
