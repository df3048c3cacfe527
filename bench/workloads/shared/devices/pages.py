"""Copying lists of fragments out of a tensor of bytes, and into it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanebench.transports.devices.device import Tensor, torch

Numbers = NDArray[np.int64]


class Paging(NamedTuple):
    """Each fragment starts a page. All those of a list are full, but for the last."""

    fragment_bytes: int
    page_bytes: int


class Pages:
    """With a `paging`, a list is gathered or scattered by one call on the tensor's own device.
    Without one, each fragment is a copy. Copies to and from a GPU are only queued."""

    def __init__(self, tensor: Tensor, paging: Paging | None) -> None:
        self.tensor, self.paging = tensor, paging
        if paging:
            count = len(tensor) // paging.page_bytes
            pages = tensor[: count * paging.page_bytes].view(count, paging.page_bytes)
            # torch moves one item at a time, so wide ones are quicker.
            self._item = torch.uint8 if paging.fragment_bytes % 8 else torch.int64
            self._rows = pages[:, : paging.fragment_bytes].view(self._item)

    def gathered(self, offsets: Numbers, sizes: Numbers) -> Tensor:
        """The fragments, one after another, in new memory on the same device."""
        rows = self._rows.index_select(0, self._numbers(offsets))
        return rows.view(torch.uint8).view(-1)[: int(sizes.sum())]

    def pack(self, target: Tensor, offsets: Numbers, sizes: Numbers) -> None:
        """Copies the fragments to the start of `target`, one after another."""
        if self.paging:
            gathered = self.gathered(offsets, sizes)
            target[: len(gathered)].copy_(gathered, non_blocking=True)
        else:
            copy_each(target, packed(sizes), self.tensor, offsets, sizes)

    def unpack(self, source: Tensor, offsets: Numbers, sizes: Numbers) -> None:
        """The reverse of `pack`."""
        starts, full = packed(sizes), 0
        if self.paging:
            source = source[: int(sizes.sum())].to(self.tensor.device, non_blocking=True)
            if full := len(source) // self.paging.fragment_bytes:
                rows = source[: full * self.paging.fragment_bytes].view(self._item).view(full, -1)
                self._rows.index_copy_(0, self._numbers(offsets[:full]), rows)
        copy_each(self.tensor, offsets[full:], source, starts[full:], sizes[full:])

    def _numbers(self, offsets: Numbers) -> Tensor:
        assert self.paging
        numbers = torch.from_numpy(offsets // self.paging.page_bytes)
        return numbers.to(self.tensor.device, non_blocking=True)


def packed(sizes: Numbers) -> Numbers:
    """The offsets of fragments that follow one another."""
    return np.asarray(sizes.cumsum() - sizes)


def copy_each(target: Tensor, to: Numbers, source: Tensor, at: Numbers, sizes: Numbers) -> None:
    for start, origin, size in zip(to.tolist(), at.tolist(), sizes.tolist(), strict=True):
        target[start : start + size].copy_(source[origin : origin + size], non_blocking=True)
