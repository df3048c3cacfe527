"""A run of cells or lines from a file, which knows where each of them stood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lanebench.bench.inputs.files import problem, shown
from lanebench.errors import UsageError

#: An Arrow array of strings, with no nulls.
Strings = Any


def edges_of(text: Strings) -> NDArray[np.int32]:
    """Returns where each string starts in the array's data, and then where the last one ends."""
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def bytes_of(text: Strings) -> NDArray[np.uint8]:
    """Returns the bytes of all the strings, one after another, without copying them."""
    edges = edges_of(text)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[edges[0] : edges[-1]]


def joined(lines: Strings) -> bytes:
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return bytes(whole[0].as_buffer().to_pybytes() + b"\n")


@dataclass(frozen=True)
class Cells:
    #: A string for each cell, or a list of strings where JSON or Parquet holds lists.
    text: Strings
    places: NDArray[np.int64]
    #: What a place is counted in, such as "trace.csv, line" or "trace.parquet, row".
    where: str

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> "Cells":
        """Takes a slice or a mask."""
        text = self.text[rows] if isinstance(rows, slice) else self.text.take(np.flatnonzero(rows))
        return Cells(text, self.places[rows], self.where)

    @property
    def are_lists(self) -> bool:
        return bool(pa.types.is_list(self.text.type))

    def items(self) -> tuple["Cells", NDArray[np.int64]]:
        """Returns the items of all the lists, and the index of the cell that each came from."""
        rows = np.arange(len(self))
        if not self.are_lists:
            return self, rows
        rows = rows.repeat(np.diff(self.text.offsets))
        return Cells(self.text.flatten(), self.places[rows], self.where), rows

    def match(self, pattern: str) -> NDArray[np.bool_]:
        return np.asarray(pc.match_substring_regex(self.text, f"^(?s:{pattern})$"))

    def holds(self, characters: str) -> str:
        """Returns those characters that some cell holds. It costs far less than a pattern."""
        data = bytes_of(self.text).tobytes()
        return "".join(each for each in characters if each.encode() in data)

    def has_at(self, end: int, characters: str) -> NDArray[np.bool_]:
        """Tells whether each cell's first (0) or last (-1) byte is one of these. It is cheap."""
        edges, data = edges_of(self.text), self.text.buffers()[2]
        wanted = np.zeros(256, bool)
        wanted[list(characters.encode())] = True
        places = edges[1:] - 1 if end else edges[:-1]
        found = np.frombuffer(data or b" ", np.uint8).take(places, mode="clip")
        return np.asarray(wanted[found] & (edges[1:] > edges[:-1]))

    def filled(self, text: str) -> "Cells":
        """Puts the text in every empty cell."""
        empty = pc.equal(self.text, "")
        return self.written(pc.if_else(empty, text, self.text)) if empty.true_count else self

    def written(self, text: Strings) -> "Cells":
        """Returns other text for the same places."""
        return Cells(text, self.places, self.where)

    def error(self, row: int, cause: str, remedy: str) -> UsageError:
        """The cell takes the place of {} in the cause."""
        cause = cause.replace("{}", shown(str(self.text[row].as_py())))
        return problem(f"{self.where} {self.places[row]}", None, cause, remedy)

    def refuse(self, wrong: Any, cause: str, remedy: str) -> None:
        """Raises the error for the first cell that the mask marks, if there is one."""
        if len(rows := np.flatnonzero(wrong)):
            raise self.error(int(rows[0]), cause, remedy)
