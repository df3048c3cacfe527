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

_SHARES = 128
#: A share encodes the strings that wait in it once they take this much, and more than it knows.
WAITING_BYTES = 2 * MIB


def is_first(ids: Ids) -> NDArray[np.bool_]:
    """Marks the first appearance of each id, given that they are numbered in that order."""
    highest = np.maximum.accumulate(ids)
    return np.append(True, highest[1:] > highest[:-1])[: len(ids)]


class _Share:
    """Numbers the strings of one checksum among themselves."""

    def __init__(self) -> None:
        self.known: Strings = pa.array([], pa.string())
        #: For each string of this share: its place among all strings, and its number here.
        self.places: list[Ids] = [np.zeros(0, np.uint32)]
        self.ids: list[Ids] = [np.zeros(0, np.uint32)]
        self._waiting: list[Strings] = []
        self._waiting_bytes = 0

    def add(self, text: Strings, places: Ids) -> None:
        self.places.append(places)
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
        order, ends = sums.argsort(kind="stable"), np.bincount(sums, minlength=_SHARES).cumsum()
        for share, rows in zip(self._shares, np.split(order, ends[:-1]), strict=True):
            if len(rows):
                share.add(text.take(rows), rows.astype(np.uint32) + self.count)
        self.count += len(text)

    def finish(self) -> Ids:
        """Returns the number of every string that was added."""
        # Each string first gets the place where it appeared first, and those are then counted.
        origins, is_new = np.empty(self.count, np.uint32), np.zeros(self.count, bool)
        for share in self._shares:
            share.encode()
            places, own = np.concatenate(share.places), np.concatenate(share.ids)
            share.places, share.ids = [], []
            firsts = places[is_first(own)]
            origins[places], is_new[firsts] = firsts[own], True
        numbers = is_new.cumsum(dtype=np.uint32)
        numbers -= 1
        return numbers[origins]
