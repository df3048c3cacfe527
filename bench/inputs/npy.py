"""Rows from a NumPy .npy file, whose header is believed only as far as the data bears it out."""

import io
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from lanebench.bench.inputs.files import MAX_FILE_BYTES, problem
from lanebench.units import MIB

MAGIC = b"\x93NUMPY"
MAX_COLUMNS = 4096
_MAX_HEADER_BYTES = 10_000
_SAVE_AGAIN = "Save it again with numpy.save."


def read_npy(
    path: Path, stream: io.BufferedReader, max_values: int
) -> tuple[int, Iterator[list[Any]]]:
    """The number of columns, and the rows, of an array of integers or strings."""
    shape, by_column, dtype = _header(path, stream)
    if dtype.kind not in "iuU" or not dtype.itemsize:
        cause = f"the array holds {dtype}, not integers or strings."
        raise problem(path, None, cause, "Save array.astype('int64').")
    if len(shape) not in (1, 2) or min(shape) < 1 or math.prod(shape[1:]) > MAX_COLUMNS:
        remedy = f"Save one key a row, or rows of up to {MAX_COLUMNS:,} keys."
        raise problem(path, None, f"the array has the shape {shape}.", remedy)
    values, width = math.prod(shape), math.prod(shape[1:])
    limit = min(max_values, MAX_FILE_BYTES // dtype.itemsize)
    if values > limit:
        cause = f"the header promises {values:,} values, and the limit is {limit:,}."
        raise problem(path, None, cause, "Save the start of the array.")

    def take(count: int) -> np.ndarray[Any, Any]:
        data, wanted = bytearray(), count * width * dtype.itemsize
        while len(data) < wanted:
            if not (piece := stream.read(min(MIB, wanted - len(data)))):
                cause = f"it ends before the {values:,} values that its header promises."
                raise problem(path, None, cause, _SAVE_AGAIN)
            data += piece
        if dtype.kind == "U" and np.frombuffer(data, dtype.str[0] + "u4").max() > 0x10FFFF:
            raise problem(path, None, "its strings are not Unicode.", _SAVE_AGAIN)
        return np.frombuffer(data, dtype).reshape((count, width), order="F" if by_column else "C")

    def rows() -> Iterator[list[Any]]:
        step = max(1, MIB // (8 * width * dtype.itemsize))
        # Stored column by column, the first row is complete only at the end of the file.
        whole = take(shape[0]) if by_column else None
        for at in range(0, shape[0], step):
            block = take(min(step, shape[0] - at)) if whole is None else whole[at : at + step]
            yield from block.tolist()
        if stream.read(1):
            cause = f"it goes on after the {values:,} values that its header promises."
            raise problem(path, None, cause, "Save one array in the file.")

    return width, rows()


def _header(path: Path, stream: io.BufferedReader) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        old = npy_format.read_magic(stream) == (1, 0)
        # numpy would read as many bytes as the header claims for itself, and only then object.
        prefix = stream.read(2 if old else 4)
        length = min(int.from_bytes(prefix, "little"), _MAX_HEADER_BYTES)
        read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):
            return read(io.BytesIO(prefix + stream.read(length)))
    except (ValueError, TypeError, IndexError, SyntaxError, TokenError, RecursionError):
        raise problem(path, None, "its .npy header is damaged.", _SAVE_AGAIN) from None
