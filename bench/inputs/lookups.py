"""Turns the cells of a key file into lookups. A key is its text, in its column."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lanebench.bench.inputs.cells import Cells, bytes_of, edges_of
from lanebench.bench.inputs.numbering import Ids, Numbering

# A spreadsheet shows a long number with fewer digits than its exponent calls for: 1.23457E+15.
_ROUNDED = "|".join(rf"-?\d[.,]\d{{1,{n}}}[eE]\+0?{n + 1}" for n in range(1, 40))


class Lookups:
    """Collects the keys row by row, and from left to right within a row."""

    def __init__(self, separator: str, in_bags: bool, is_delimited: bool) -> None:
        self.numbering, self.empty = Numbering(), 0
        self._separator, self._is_delimited = separator, is_delimited
        self._lengths: list[Ids] | None = [] if in_bags else None
        # Each has a hash of its own, so that it does not matter where one batch ends.
        self._hashes = {name: hashlib.sha256() for name in ("text", "sizes", "bags")}

    def add(self, batch: Sequence[Cells]) -> None:
        width, texts, cells = len(batch), [], []
        for index, column in enumerate(batch):
            keys, rows = self._keys(column)
            if not (filled := np.diff(edges_of(keys.text)) > 0).all():
                keys, rows = keys[filled], rows[filled]
            # A letter for the column makes the same text in two columns two keys.
            letter = chr(ord("0") + index) if width > 1 else ""
            texts.append(pc.binary_replace_slice(keys.text, 0, 0, letter) if letter else keys.text)
            cells.append(rows * width + index)
        text, cell_of = pa.concat_arrays(texts), np.concatenate(cells)
        if width > 1:
            text = text.take(cell_of.argsort(kind="stable"))
        lengths = np.bincount(cell_of, minlength=len(batch[0]) * width).astype(np.uint32)
        self.empty += int(np.count_nonzero(lengths == 0))
        self.numbering.add(text)
        self._hashes["text"].update(bytes_of(text).data)
        self._hashes["sizes"].update(np.diff(edges_of(text)).data)
        if self._lengths is not None:
            self._hashes["bags"].update(lengths.data)
            self._lengths.append(lengths.reshape(-1, width))

    def digest(self) -> str:
        return hashlib.sha256(b"".join(it.digest() for it in self._hashes.values())).hexdigest()

    def finish(self) -> tuple[Ids, tuple[Ids, Ids] | None]:
        """Returns the `ids` and the `bags` of a `KeyFile`."""
        ids = self.numbering.finish()
        if self._lengths is None:
            return ids, None
        lengths = np.concatenate(self._lengths)
        columns = np.empty(self.numbering.least_distinct, np.uint16)
        done = 0
        for batch in self._lengths:
            of_cells = np.tile(np.arange(batch.shape[1], dtype=np.uint16), len(batch))
            of_lookups = of_cells.repeat(batch.ravel())
            columns[ids[done : (done := done + len(of_lookups))]] = of_lookups
        # Each column numbers its own keys from 0.
        distinct = np.bincount(columns, minlength=lengths.shape[1])
        own, firsts = np.empty(len(columns), np.uint32), distinct.cumsum() - distinct
        own[columns.argsort(kind="stable")] = np.arange(len(columns)) - firsts.repeat(distinct)
        return own[ids], (distinct.astype(np.uint32), lengths)

    def _keys(self, cells: Cells) -> tuple[Cells, NDArray[np.int64]]:
        """Returns the keys of one column, and the row of each."""
        if self._separator and not cells.are_lists:
            bare = cells.text
            if cells.holds("["):
                bare = pc.replace_substring_regex(bare, r"(?s)^\[ *(.*?) *\]$", r"\1")
            between = f" *{re.escape(self._separator)} *"
            cells = cells.written(pc.split_pattern_regex(bare, between))
        keys, rows = cells.items()
        if self._is_delimited and keys.holds("+"):
            cause = "the key {} has lost digits in a spreadsheet, which can merge it with others."
            keys.refuse(keys.match(_ROUNDED), cause, "Export the column again, as text.")
        return keys, rows
