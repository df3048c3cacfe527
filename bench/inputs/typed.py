"""Parquet files and NumPy arrays, whose values have types.

Each value is handed on as a text that no other value of its column has, so none are merged.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lanebench.bench.inputs.cells import Cells, Strings
from lanebench.bench.inputs.files import problem
from lanebench.bench.inputs.table import MAX_COLUMNS, Table, no_data, too_wide
from lanebench.units import MIB

_BATCH_CELLS = 250_000


def open_parquet(path: Path, stream: io.BufferedReader) -> Table:
    from pyarrow.parquet import ParquetFile

    source = stream if stream.seekable() else pa.BufferReader(stream.read())
    file = ParquetFile(source, buffer_size=MIB, pre_buffer=False)
    if len(file.schema) > MAX_COLUMNS:
        raise too_wide(path)
    if (first := next(file.iter_batches(1, use_threads=False), None)) is None:
        raise no_data(path)
    start = _flattened(first)

    def read(indices: Sequence[int]) -> Iterator[list[Cells]]:
        names = [start.column_names[index] for index in indices]
        for name in names:
            if start.column_names.count(name) > 1:
                raise problem(path, None, f"two columns are named {name!r:.60}.", "Rename one.")
        rows = _batch_rows(len(names))
        batches = map(_flattened, file.iter_batches(rows, columns=[*{*names}], use_threads=False))
        return _numbered(path, ([batch[name].chunk(0) for name in names] for batch in batches))

    return Table(path, read, [[_first_cell(each)] for each in start.columns], start.column_names)


def open_npy(path: Path, stream: io.BufferedReader) -> Table:
    remedy = "Save one array of integers, of one or two dimensions, with numpy.save."
    try:
        # NumPy would ask a stream that looks like a file for its descriptor.
        array = np.lib.format.read_array(pa.input_stream(stream))
    except Exception as error:  # NumPy evaluates the header, which can fail in any way.
        raise problem(path, None, f"numpy cannot load it ({error}).", remedy) from None
    if stream.read(1):
        raise problem(path, None, "it goes on after its array.", remedy)
    if array.dtype.kind not in "iuU" or array.ndim not in (1, 2) or not array.size:
        raise problem(path, None, f"it holds {array.dtype} of shape {array.shape}.", remedy)
    if (grid := array.reshape(len(array), -1)).shape[1] > MAX_COLUMNS:
        raise too_wide(path)

    def read(indices: Sequence[int]) -> Iterator[list[Cells]]:
        rows, native = _batch_rows(len(indices)), array.dtype.newbyteorder("=")
        parts = (grid[at : at + rows, indices].astype(native) for at in range(0, len(grid), rows))
        return _numbered(path, ([*map(pa.array, part.T)] for part in parts))

    return Table(path, read, [[str(cell)] for cell in grid[0]])


def _batch_rows(width: int) -> int:
    return min(max(_BATCH_CELLS // width, 1000), 65_536)


def _flattened(batch: Any) -> Any:
    """Makes each field of a struct a column, with a dotted name."""
    table = pa.Table.from_batches([batch])
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _first_cell(column: Any) -> str:
    with suppress(pa.ArrowException, UnicodeDecodeError):
        return str(_as_text(column.chunk(0))[0].as_py())
    return ""


def _numbered(path: Path, batches: Iterable[list[Any]]) -> Iterator[list[Cells]]:
    start = 1
    for arrays in batches:
        places = np.arange(start, start := start + len(arrays[0]))
        try:
            texts = [_as_text(array) for array in arrays]
        except pa.ArrowNotImplementedError as error:
            cause = f"a chosen column holds neither plain values nor lists of them ({error})."
            raise problem(path, None, cause, "Choose another, or export it as text.") from None
        yield [Cells(text, places, f"{path}, row") for text in texts]


def _as_text(array: Any) -> Strings:
    kind = array.type
    if not (pa.types.is_nested(kind) and hasattr(kind, "value_type")):
        return _as_strings(array)
    lengths = np.asarray(pc.list_value_length(array).fill_null(0))
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), _as_strings(array.flatten()))


def _as_strings(array: Any) -> Strings:
    """A null or a NaN is no value, and becomes an empty cell."""
    if isinstance(kind := array.type, pa.BaseExtensionType):
        return _as_strings(array.storage)
    if pa.types.is_duration(kind):
        text = pc.binary_join_element_wise(array.cast("int64").cast("string"), kind.unit, "")
        return text.fill_null("")
    if pa.types.is_timestamp(kind):
        array = array.cast(pa.timestamp(kind.unit))  # This is UTC, which needs no list of zones.
    elif pa.types.is_floating(kind):
        array = pc.if_else(pc.is_nan(array), None, array)
    # The bytes of a binary key need not be UTF-8.
    options = pc.CastOptions(pa.string(), allow_invalid_utf8=True)
    return array.cast(options=options).fill_null("")
