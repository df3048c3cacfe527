"""Opens a file as a table. Its format is known by how it starts, and never by its name."""

import io
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lanebench.bench.inputs.cells import Cells
from lanebench.bench.inputs.delimited import open_delimited
from lanebench.bench.inputs.files import SHORTEN, as_text, damaged, problem
from lanebench.bench.inputs.json_lines import open_json_lines
from lanebench.bench.inputs.table import SAMPLE_ROWS, SKIPPED, Hints, Table, no_data
from lanebench.bench.inputs.typed import open_npy, open_parquet
from lanebench.units import GIB, MIB, format_size

MAX_TEXT_CHARS = 2 * GIB
BLOCK_CHARS = MIB

_AWK = "Convert it: awk 'BEGIN {print \"%s\"} %s' FILE > trace.csv"
_FIO_2 = _AWK % ("size", "$2 ~ /^(read|write)$/ {print $4}")
_FIO_3 = _AWK % ("time_us,size", '$3 ~ /^(read|write)$/ {print $1 "," $5}')
_STRACE = _AWK % ("size", '/(^| )(send[a-z]*|writev?)[(].* = [0-9]/ {sub(/.* = /, ""); print $1}')
_JQ = "Give each entry a line: jq -c '.[]' FILE > entries.jsonl"
#: How some formats that are not read begin, with their names and the way to convert them.
_FOREIGN = {
    r"fio version 2 iolog": ("a fio iolog", _FIO_2),
    r"fio version 3 iolog": ("a fio iolog", _FIO_3),
    r"(\[pid +\d+\] |[\d:.]+ +)*\w+\(.*, .*\) += -?\d": ("the output of strace", _STRACE),
    r'\[\s*[{"\n]|\[.*\]\s*\Z|\{\s*\n': ("one JSON document", _JQ),
}


@contextmanager
def open_table(path: Path, stream: io.BufferedReader, hints: Hints) -> Iterator[Table]:
    """The stream comes from `files.unpacked`."""
    try:
        if stream.peek().startswith(b"PAR1\x15"):
            yield open_parquet(path, stream)
        elif stream.peek().startswith(np.lib.format.MAGIC_PREFIX):
            yield open_npy(path, stream)
        else:
            with as_text(path, stream) as text:
                table = _open_text(path, _blocks(path, text), hints)
                table.encoding = text.encoding
                yield table
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise damaged(path, error) from None


def _open_text(path: Path, blocks: Iterator[Cells], hints: Hints) -> Table:
    if (first := next(blocks, None)) is None:
        raise no_data(path)
    head = first[:SAMPLE_ROWS]
    start = "\n".join(head[~head.match("|".join(SKIPPED.values()))].text.to_pylist()).lstrip()
    for sign, (name, remedy) in _FOREIGN.items():
        if re.match(sign, start):
            remedy = remedy.replace("FILE", shlex.quote(str(path)))
            raise problem(path, None, f"it is {name}, which lanebench does not read.", remedy)
    if re.match(r'\{\s*"', start):
        return open_json_lines(path, chain([first], blocks))
    return open_delimited(path, chain([first], blocks), hints)


def _blocks(path: Path, text: io.TextIOWrapper) -> Iterator[Cells]:
    """Gives the lines, many at a time."""
    start, chars = 1, 0
    while block := text.read(BLOCK_CHARS):
        block += (rest := text.readline(MIB))
        if (chars := chars + len(block)) > MAX_TEXT_CHARS:
            raise problem(path, None, f"it is over {format_size(MAX_TEXT_CHARS)}.", SHORTEN)
        # Files that were joined with cat have byte-order marks inside, and DOS ends one with ^Z.
        block = block.replace("\n\ufeff", "\n").removeprefix("\ufeff").removesuffix("\x1a")
        split = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").values
        lines = Cells(split, np.arange(start, start := start + len(split)), f"{path}, line")
        if "\0" in block:
            lines.refuse(lines.match(r".*\x00.*"), "{} is binary data.", "Remove the NULs.")
        if len(rest) == MIB:
            raise lines.error(-1, "the line {} is over 1 MiB.", "Give each entry a line.")
        if len(block) >= BLOCK_CHARS and block.isspace():
            raise lines.error(0, "a MiB of blank lines starts here.", "Remove them.")
        yield lines
