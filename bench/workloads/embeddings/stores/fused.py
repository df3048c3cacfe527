"""TorchRec's fused tables, which live in the process of the model that uses them."""

import importlib.util
import logging
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from lanebench.bench.engine.layers import MODEL, STORAGE
from lanebench.bench.workloads.embeddings.settings import ACCELERATOR, LEARNING_RATE
from lanebench.bench.workloads.embeddings.stores.base import Stock, Store
from lanebench.bench.workloads.embeddings.stores.python import Keys, Lengths, first_rows
from lanebench.bench.workloads.embeddings.stores.tensor import host_bytes, require_width
from lanebench.bench.workloads.embeddings.tables import FLOAT_BYTES, Group
from lanebench.errors import ConfigurationError, UnavailableError
from lanebench.plug_ins import failure_to_load


class TorchRec(Store):
    """A FusedEmbeddingBagCollection, whose backward pass is also its step of SGD."""

    settings = (ACCELERATOR,)
    has_threads = True
    layers = (STORAGE, MODEL)
    runners = {STORAGE: "gather:FusedGatherer", MODEL: "model:FusedTrainer"}

    @classmethod
    def check(cls, value_bytes: int, **settings: Any) -> None:
        if not importlib.util.find_spec("torchrec"):
            raise UnavailableError(
                "the torchrec store needs torchrec, which is not installed.",
                'For a CPU, in the lanebench checkout, run: pip install ".[fbgemm]" && '
                "pip install --no-deps torchrec==1.8.0",
            )
        if not settings.get("accelerator", "cpu").startswith(("cpu", "cuda")):
            raise ConfigurationError("TorchRec's tables cannot be there.", "Use cpu or cuda.")
        require_width("TorchRec", value_bytes, 4)

    @classmethod
    def memory_bytes(cls, rows: int, value_bytes: int, **settings: Any) -> int:
        return host_bytes(rows, value_bytes, **settings)

    @classmethod
    def stocked(cls, groups: Sequence[Group], **settings: Any) -> Stock:
        return Stock([cls(groups, **settings)], groups)

    def __init__(self, groups: Sequence[Group], accelerator: str | None = None) -> None:
        with failure_to_load("TorchRec"):
            import torch
            import torchrec
            from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

        from lanebench.bench.workloads.embeddings.accelerator import Accelerator

        self._torch, self._torchrec, self._on = torch, torchrec, Accelerator(accelerator)
        self._on.require_memory(sum(group.rows * group.value_bytes for group in groups))
        self._groups = groups
        # Its first call would print advice that is meant for its own authors.
        logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)
        tables = {
            f"t{it.place}": (it, group.value_bytes) for group in groups for it in group.tables
        }
        self._names = list(tables)
        configs = [
            torchrec.EmbeddingBagConfig(
                table.rows, value_bytes // FLOAT_BYTES, name, feature_names=[name]
            )
            for name, (table, value_bytes) in tables.items()
        ]
        self.module = FusedEmbeddingBagCollection(
            configs, torch.optim.SGD, {"lr": LEARNING_RATE}, device=self._on.device
        )
        for name, (table, value_bytes) in tables.items():
            weights = self.module.embedding_bags[name].weight.detach()
            for keys, rows in first_rows(table.first_row, table.rows, value_bytes):
                start = int(keys[0]) - table.first_row
                weights[start : start + len(keys)] = torch.from_numpy(rows.view(np.float32))

    def facts(self) -> dict[str, Any]:
        return {
            "index": "direct",
            "allocator": "torch",
            "device": self._on.name,
            "torch": str(self._torch.__version__),
            "torchrec": version("torchrec"),
        }

    def features(self, ids: Keys, lengths: Lengths) -> Any:
        """Each table's ids count from its own first row."""
        counts = self._torch.from_numpy(lengths.view(np.int32)).to(self._on.device)
        return self._torchrec.KeyedJaggedTensor(self._names, self._on.ids(ids), lengths=counts)

    def by_group(self, sums: Any) -> list[Any]:
        """The module's values as a view for each group: by sample, table and column."""
        widths = [len(it.tables) * it.value_bytes // FLOAT_BYTES for it in self._groups]
        parts = zip(sums.split(widths, 1) if widths[1:] else [sums], self._groups, strict=True)
        return [part.unflatten(1, (len(group.tables), -1)) for part, group in parts]
