"""All of DLRM but its tables: a bottom MLP, pairwise dot products, and a top MLP."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

#: As in Criteo's click logs.
DENSE_FEATURES = 13
HIDDEN = 256


class DenseModel(nn.Module):  # type: ignore[misc]
    """Narrower tables are projected to the widest, so that all can meet in dot products."""

    def __init__(self, features: int, widths: Sequence[int]) -> None:
        super().__init__()
        width = max(widths)
        self.register_buffer("pairs", torch.tril_indices(features + 1, features + 1, -1))
        inputs = width + self.pairs.shape[1]
        self.bottom = nn.Sequential(
            nn.Linear(DENSE_FEATURES, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, width), nn.ReLU()
        )
        self.top = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
        self.projections = nn.ModuleList(
            nn.Identity() if own == width else nn.Linear(own, width, bias=False) for own in widths
        )

    def forward(self, dense: Any, pooled: Sequence[Any], labels: Any) -> Any:
        """`pooled` has a tensor for each width: by sample, table and column."""
        bottom = self.bottom(dense)
        sparse = (
            project(sums).reshape(len(dense), -1, bottom.shape[1])
            for project, sums in zip(self.projections, pooled, strict=True)
        )
        vectors = torch.cat([bottom.unsqueeze(1), *sparse], 1)
        dots = torch.bmm(vectors, vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        logits = self.top(torch.cat([bottom, dots], 1)).squeeze(1)
        return functional.binary_cross_entropy_with_logits(logits, labels)
