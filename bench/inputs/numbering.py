"""Numbers strings from 0, in the order of their first appearance. Equal ones get equal numbers.

Arrow's dictionary encoding does the work. For 10 million distinct strings, one dictionary would
take most of a GiB, so a checksum deals the strings out to several that are built one at a time.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lanebench.bench.inputs.cells import Strings, bytes_of, edges_of
from lanebench.units import MIB

Ids = NDArray[np.uint32]

_SHARES = 32
#: A share encodes the strings that wait in it once they take this much, and more than it knows.
WAITING_BYTES = 6 * MIB


def is_first(ids: Ids) -> NDArray[np.bool_]:
    """Marks the first appearance of each id, given that they are numbered in that order."""
    highest = np.maximum.accumulate(ids)
    return np.append(True, highest[1:] > highest[:-1])[: len(ids)]


class _Share:
    """Numbers the strings of one checksum among themselves."""

    def __init__(self) -> None:
        self.known: Strings = pa.array([], pa.string())
        self.ids: list[Ids] = [np.zeros(0, np.uint32)]
        self._waiting: list[Strings] = []
        self._waiting_bytes = 0

    def add(self, text: Strings) -> None:
        self._waiting.append(text)
        self._waiting_bytes += text.nbytes
        if self._waiting_bytes > max(WAITING_BYTES, self.known.nbytes):
            self.encode()

    def encode(self) -> None:
        encoded = pa.concat_arrays([self.known, *self._waiting]).dictionary_encode()
        self.ids.append(np.asarray(encoded.indices)[len(self.known) :].astype(np.uint32))
        self.known, self._waiting, self._waiting_bytes = encoded.dictionary, [], 0


class Numbering:
    def __init__(self) -> None:
        self.count = 0
        self._shares = [_Share() for _ in range(_SHARES)]
        self._checksums = [np.zeros(0, np.uint8)]

    @property
    def least_distinct(self) -> int:
        """Counts the distinct strings that have been encoded. After `finish`, that is all."""
        return sum(len(share.known) for share in self._shares)

    def add(self, text: Strings) -> None:
        """None of the strings may be empty."""
        if not len(text):
            return
        edges = edges_of(text)
        sums = np.add.reduceat(bytes_of(text), edges[:-1] - edges[0], dtype=np.uint8) % _SHARES
        self.count += len(text)
        self._checksums.append(sums)
        order, ends = sums.argsort(kind="stable"), np.bincount(sums, minlength=_SHARES).cumsum()
        for share, rows in zip(self._shares, np.split(order, ends[:-1]), strict=True):
            if len(rows):
                share.add(text.take(rows))

    def finish(self) -> Ids:
        """Returns the number of every string that was added."""
        checksums = np.concatenate(self._checksums)
        ids, firsts, distinct = np.empty(self.count, np.uint32), [], 0
        for checksum, share in enumerate(self._shares):
            share.encode()
            places, own = np.flatnonzero(checksums == checksum), np.concatenate(share.ids)
            ids[places] = own + distinct
            firsts.append(places[is_first(own)].astype(np.uint32))
            distinct += len(share.known)
            share.ids.clear()
        # So far each share has a range of numbers. They are now put in the order of the file.
        numbers, order = np.empty(distinct, np.uint32), np.concatenate(firsts).argsort()
        numbers[order] = np.arange(distinct, dtype=np.uint32)
        return numbers[ids]
