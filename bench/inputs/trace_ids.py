"""A trace's columns of names: the connections that carry requests, and the blocks in them."""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from lanebench.bench.inputs.cells import Cells
from lanebench.bench.inputs.files import SHORTEN
from lanebench.bench.inputs.numbering import Numbering, is_first

MAX_BLOCKS = 20_000_000

_Numbers = NDArray[np.uint64]
_Counts = NDArray[np.int64]


class Connections:
    def __init__(self) -> None:
        self._names = Numbering()

    def add(self, cells: Cells, repeats: _Counts) -> None:
        self._names.add(cells.filled("-").text.take(np.arange(len(repeats)).repeat(repeats)))

    def ids(self) -> NDArray[np.uint32]:
        """Returns the number of each row's connection. It can be called once."""
        return self._names.finish()


class Blocks:
    """Each request lists an id for every `block_tokens` of its tokens. The last may hold fewer."""

    def __init__(self, block_tokens: int) -> None:
        self._block_tokens, self._names = block_tokens, Numbering()
        self._tokens: list[_Counts] = []
        #: How many blocks each request lists. The repeats of a row bring no new ones.
        self._counts: list[_Counts] = []

    def add(self, cells: Cells, tokens: _Counts, repeats: _Counts) -> None:
        cells, tokens, repeats = cells[repeats > 0], tokens[repeats > 0], repeats[repeats > 0]
        if not cells.are_lists:
            cells = cells.written(pc.split_pattern_regex(cells.text, r"""[\[\]{}'" ,;|]+"""))
        items, rows = cells.items()
        filled = np.asarray(pc.not_equal(items.text, ""))
        counts = np.bincount(rows := rows[filled], minlength=len(cells))
        for row in np.flatnonzero(counts != -(-tokens // self._block_tokens))[:1].tolist():
            cause = (
                f"{tokens[row]:,} tokens in blocks of {self._block_tokens:,} "
                f"are not the {counts[row]:,} that are listed."
            )
            raise cells.error(row, cause, "Give the tokens in one block with --block-tokens.")
        cause = f"there are over {MAX_BLOCKS:,} blocks."
        cells.refuse(self._names.count + counts.cumsum() > MAX_BLOCKS, cause, SHORTEN)
        places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        left = tokens[rows] - places * self._block_tokens
        self._names.add(items[filled].text)
        self._tokens.append(np.minimum(left, self._block_tokens))
        self._counts.append(np.zeros(repeats.sum(), np.int64))
        self._counts[-1][repeats.cumsum() - repeats] = counts

    def unseen_tokens(self) -> _Numbers:
        tokens, ends = np.concatenate(self._tokens), np.concatenate([[0], *self._counts]).cumsum()
        tokens *= is_first(self._names.finish())
        return np.asarray(np.diff(np.append(0, tokens.cumsum())[ends]), np.uint64)
