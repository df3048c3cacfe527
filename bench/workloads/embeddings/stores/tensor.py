"""A torch tensor, on any device."""

from collections.abc import Sequence
from typing import Any

from lanebench.bench.engine.layers import STORAGE
from lanebench.bench.workloads.embeddings.settings import ACCELERATOR
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.bench.workloads.embeddings.stores.python import Keys, Lengths, PythonStore, Values
from lanebench.bench.workloads.embeddings.tables import FLOAT_BYTES, Group
from lanebench.errors import ConfigurationError, require_extra


def require_width(store: str, value_bytes: int, floats: int) -> None:
    if value_bytes % (unit_bytes := floats * FLOAT_BYTES):
        raise ConfigurationError(
            f"{store} cannot have rows of {value_bytes} B.",
            f"Make the width a multiple of {floats}, or --value-size one of {unit_bytes}.",
        )


def host_bytes(rows: int, value_bytes: int, accelerator: str = "cpu") -> int:
    return rows * value_bytes * accelerator.startswith("cpu")


class Torch(PythonStore):
    """Behind a lane its rows come to the host, and that copy waits for the device."""

    settings = (ACCELERATOR,)
    runners = {STORAGE: "gather:TensorGatherer"}

    @classmethod
    def check(cls, value_bytes: int, **settings: Any) -> None:
        require_extra("torch", "torch", "the torch store")
        require_width("the torch store", value_bytes, 2)

    @classmethod
    def memory_bytes(cls, rows: int, value_bytes: int, **settings: Any) -> int:
        return host_bytes(rows, value_bytes, **settings)

    @classmethod
    def stocked(cls, groups: Sequence[Group], **settings: Any) -> Stock:
        from lanebench.bench.workloads.embeddings.accelerator import Accelerator

        table_bytes = sum(group.rows * group.value_bytes for group in groups)
        Accelerator(settings.get("accelerator")).require_memory(table_bytes)
        return super().stocked(groups, **settings)

    def __init__(self, rows: int, value_bytes: int, accelerator: str | None = None) -> None:
        import torch

        from lanebench.bench.workloads.embeddings.accelerator import Accelerator

        torch.set_num_threads(1)
        self._torch, self._on = torch, Accelerator(accelerator)
        self.weights = torch.empty(rows, value_bytes // FLOAT_BYTES, device=self._on.device)

    def facts(self) -> dict[str, Any]:
        version = str(self._torch.__version__)
        return {"index": "direct", "allocator": "torch", "device": self._on.name, "torch": version}

    def rows_of(self, keys: Keys) -> Any:
        return self.weights.index_select(0, self._ids(keys))

    def sums_of(self, keys: Keys, lengths: Lengths) -> Any:
        ids, offsets = self._ids(keys), self._on.offsets(lengths)
        return self._torch.nn.functional.embedding_bag(ids, self.weights, offsets, mode="sum")

    def read(self, keys: Keys, rows: Values) -> None:
        self._torch.from_numpy(rows).copy_(self.rows_of(keys))

    def pool(self, keys: Keys, lengths: Lengths, sums: Values) -> None:
        self._torch.from_numpy(sums).copy_(self.sums_of(keys, lengths))

    def write(self, keys: Keys, rows: Values) -> None:
        self.weights.index_copy_(
            0, self._ids(keys), self._torch.from_numpy(rows).to(self._on.device)
        )
        self._on.wait()

    def add(self, keys: Keys, terms: Values) -> None:
        self.weights.index_add_(
            0, self._ids(keys), self._torch.from_numpy(terms).to(self._on.device)
        )
        self._on.wait()

    def _ids(self, keys: Keys) -> Any:
        if keys.max(initial=0) >= len(self.weights):  # a device would abort the process
            raise KeyError
        return self._on.ids(keys)
