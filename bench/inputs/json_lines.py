"""JSON Lines: an object on each line, whose fields are the columns.

Only the wanted fields are decoded, and a number stays the text that it was written as. So the
other fields cost no memory, however many there are, and no digit of a large number is lost.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lanebench.bench.inputs.cells import Cells, Strings, bytes_of, joined
from lanebench.bench.inputs.table import SKIPPED, Table, no_data

#: The names that lead to a field, from the outermost object inwards.
_Field = tuple[str, ...]

_MOST_LEVELS = 32
_NULL = msgspec.Raw(b"null")
_REMEDY = "Write one JSON object on each line."
#: Python's json module writes NaN and Infinity, which are not JSON.
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*"?)|NaN|-?Infinity')
_OBJECTS = msgspec.json.Decoder(dict[str, Any], float_hook=str)
_LISTS = msgspec.json.Decoder(list[msgspec.Raw])
_STRINGS = msgspec.json.Decoder(str)


def open_json_lines(path: Path, blocks: Iterator[Cells]) -> Table:
    """The columns are the fields that occur in the first block of lines."""
    first, firsts = next(blocks), dict[_Field, str]()
    for entry in _decoded(_without_nan(first[~first.match("|".join(SKIPPED.values()))]), _OBJECTS):
        for field, value in _leaves(entry):
            firsts[field] = firsts.get(field) or value
    if not firsts:
        raise no_data(path)
    # An object that is null on some lines is not a column beside its own fields.
    objects = {field[:depth] for field in firsts for depth in range(1, len(field))}
    fields = [field for field, value in firsts.items() if value or field not in objects]

    def read(indices: Sequence[int]) -> Iterator[list[Cells]]:
        wanted = [fields[index] for index in indices]
        columns = [_Column() for _ in wanted]
        for lines in chain([first], blocks):
            if not (lines.has_at(0, "{") & lines.has_at(-1, "}")).all():
                for reason, pattern in SKIPPED.items():
                    lines = table.without(lines, lines.match(pattern), reason)
                lines.refuse(~lines.match(r"\s*\{.*\}\s*"), "{} is not a JSON object.", _REMEDY)
            if len(lines):
                values = _values(_without_nan(lines), wanted)
                yield [it.cells(values[field]) for it, field in zip(columns, wanted, strict=True)]

    table = Table(path, read, [[firsts[each]] for each in fields], [*map(".".join, fields)])
    return table


def _leaves(entry: dict[str, Any], above: _Field = ()) -> Iterator[tuple[_Field, str]]:
    for name, value in entry.items():
        if isinstance(value, dict) and len(above) < _MOST_LEVELS:
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), str(value) if isinstance(value, str | int) else "[]" * bool(value)


def _without_nan(lines: Cells) -> Cells:
    if b"NaN" not in (data := bytes_of(lines.text).tobytes()) and b"Infinity" not in data:
        return lines
    texts = lines.text.to_pylist()
    return lines.written(pa.array(_STRING_OR_NAN.sub(lambda m: m[1] or "null", t) for t in texts))


def _decoded(cells: Cells, decoder: msgspec.json.Decoder[Any]) -> list[Any]:
    """Decodes all the cells at once. If that fails, it finds the first one that is at fault."""
    try:
        if len(values := decoder.decode_lines(joined(cells.text))) == len(cells):
            return values
    except (msgspec.DecodeError, RecursionError):
        pass
    values = []
    for row, text in enumerate(cells.text.to_pylist()):
        try:
            values.append(decoder.decode(text))
        except (msgspec.DecodeError, RecursionError) as error:
            raise cells.error(row, f"cannot read {{}} ({error}).", _REMEDY) from None
    return values


@cache
def _picker(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Makes a decoder that keeps these fields undecoded, as f0, f1 and so on, and no others."""
    own = {f"f{index}": name for index, name in enumerate(names)}
    fields = [(name, msgspec.Raw, _NULL) for name in own]
    return msgspec.json.Decoder(msgspec.defstruct("Entry", fields, rename=own, gc=False))


def _as_strings(values: Sequence[msgspec.Raw]) -> Strings:
    whole = pa.array([b"\n".join(values)], pa.binary()).cast("string")
    return pc.split_pattern(whole, "\n").values[: len(values)]


def _values(objects: Cells, wanted: Sequence[_Field]) -> dict[_Field, Cells]:
    """Returns the JSON text of each wanted field. It is null where an object lacks the field."""
    names = tuple(dict.fromkeys(field[0] for field in wanted))
    if odd := [name for name in names if re.search(r'["\\\x00-\x1f]', name)]:
        cause = f"the name {odd[0]!r:.60} holds a quote, a backslash or a control character."
        raise objects.error(0, cause, "Rename that field.")
    entries, found = _decoded(objects, _picker(names)), dict[_Field, Cells]()
    for index, name in enumerate(names):
        values = objects.written(_as_strings([*map(attrgetter(f"f{index}"), entries)]))
        found[name,] = values
        if inner := [field[1:] for field in wanted if field[0] == name and field[1:]]:
            nested = values.written(pc.if_else(values.has_at(0, "n"), "{}", values.text))
            found |= {(name, *field): each for field, each in _values(nested, inner).items()}
    return found


class _Column:
    """Turns the JSON text of one field into cells."""

    def __init__(self) -> None:
        self._holds_strings: bool | None = None

    def cells(self, values: Cells) -> Cells:
        if not (are_lists := values.has_at(0, "[")).any():
            return values.written(self._text(values))
        wrapped = pc.binary_join_element_wise("[", values.text, "]", "")
        lists = _decoded(values.written(pc.if_else(are_lists, values.text, wrapped)), _LISTS)
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        items = _as_strings([*chain.from_iterable(lists)])
        text = self._text(Cells(items, values.places.repeat(lengths), values.where))
        return values.written(pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), text))

    def _text(self, values: Cells) -> Strings:
        remedy = "Choose a field that holds numbers, strings or lists of them."
        values.refuse(values.has_at(0, "[{"), "{} is not a single value.", remedy)
        strings, text = values.has_at(0, '"'), values.text
        if strings.any():
            quoted = pc.if_else(strings, text, '""')
            text = pc.if_else(strings, pa.array(_decoded(values.written(quoted), _STRINGS)), text)
        text = pc.if_else(values.has_at(0, "n"), "", text)
        # As text, the number 7 and the string "7" would be one key.
        if (filled := np.asarray(pc.not_equal(text, ""))).any():
            if self._holds_strings is None:
                self._holds_strings = bool(strings[filled][0])
            cause = "the field of {} holds both strings and numbers."
            mixed = filled & (strings != self._holds_strings)
            values.refuse(mixed, cause, "Write it in the same way on every line.")
        return text
