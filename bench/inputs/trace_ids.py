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


def _most_overlapping(starts: NDArray[np.integer], ends: NDArray[np.integer]) -> int:
    """The starts must be in order."""
    over = np.sort(ends).searchsorted(starts, "right")
    return int((np.arange(1, len(starts) + 1) - over).max())


class Connections:
    def __init__(self) -> None:
        self._names = Numbering()

    def add(self, cells: Cells, repeats: _Counts) -> None:
        self._names.add(cells.filled("-").text.take(np.arange(len(repeats)).repeat(repeats)))

    def most_at_once(self, times_ns: _Numbers | None, server_times_ns: _Numbers | None) -> int:
        """A connection is in use from its first request until its last has been served."""
        if not len(ids := self._names.finish()):
            return 0
        firsts = np.flatnonzero(is_first(ids))
        lasts = np.zeros(len(firsts), np.uint32)
        np.maximum.at(lasts, ids, np.arange(len(ids), dtype=np.uint32))
        most = _most_overlapping(firsts, lasts + 1)
        if times_ns is None or server_times_ns is None:
            return most
        ends_ns = times_ns[lasts] + server_times_ns[lasts]
        return max(most, _most_overlapping(times_ns[firsts], ends_ns))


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
