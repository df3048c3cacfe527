"""A dtype as the text that travels with an array.

The text is JSON: numpy's own string for a plain dtype, the name for one that ml_dtypes adds, such
as "bfloat16", `[base, shape]` for an array inside a field, and an object of names, formats,
offsets, titles and itemsize for a dtype with fields.
"""

import json
import re
from typing import Any

import numpy as np

from lanebench.errors import ConfigurationError
from lanebench.transports.interface.endpoint import objects_error
from lanebench.transports.interface.imports import imported

#: The dtypes that have been met, which C looks up before it calls this module. A dtype with fields
#: is never shared between received arrays, because a program can rename its fields.
TEXTS: dict[np.dtype[Any], bytes] = {}
DTYPES: dict[bytes, np.dtype[Any]] = {}

_MOST_REMEMBERED = 1024
_PLAIN = re.compile(r"[<>|]([biufcSUV][0-9]{1,10}|[mM]8(\[([1-9][0-9]{0,8})?[A-Za-z]{1,2}\])?)")
_ADDED = re.compile(r"(b?float|u?int|b?complex)[0-9][a-z0-9_]*")


def describe(dtype: np.dtype[Any]) -> bytes:
    if dtype.hasobject:
        raise objects_error()
    text = _text_of(dtype)
    if (parsed := parse(text)) is None or parsed != dtype:
        raise ConfigurationError(
            f"the dtype {dtype} belongs neither to numpy nor to ml_dtypes.",
            "Send a view of the array with a dtype that does.",
        )
    _remember(TEXTS, dtype, text)
    return text


def parse(text: bytes) -> np.dtype[Any] | None:
    """Returns None unless the text, which is the peer's, is the dtype of an array of no objects."""
    try:
        dtype = _dtype_of(json.loads(text))
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    if dtype.subdtype:
        return None
    if dtype.names is None:
        _remember(DTYPES, _text_of(dtype), dtype)
    return dtype


def added_dtype(name: str) -> np.dtype[Any] | None:
    """The dtype of this name that ml_dtypes adds to numpy, if there is one."""
    kind = getattr(imported("ml_dtypes"), name, None) if _ADDED.fullmatch(name) else None
    return None if kind is None else np.dtype(kind)


def _remember(known: dict[Any, Any], key: object, value: object) -> None:
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known[key] = value


def _text_of(dtype: np.dtype[Any]) -> bytes:
    return json.dumps(_spec_of(dtype), separators=(",", ":"), default=repr).encode()


def _spec_of(dtype: np.dtype[Any]) -> object:
    if dtype.subdtype:
        return [_spec_of(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.names is None or dtype.fields is None:
        return dtype.type.__name__ if dtype.type.__module__ == "ml_dtypes" else dtype.str
    fields: list[Any] = [dtype.fields[name] for name in dtype.names]
    return {
        "names": dtype.names,
        "formats": [_spec_of(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
    }


def _dtype_of(spec: Any) -> np.dtype[Any]:
    match spec:
        case str() if _PLAIN.fullmatch(spec):
            return np.dtype(spec)
        case str() if (added := added_dtype(spec)) is not None:
            return added
        case [base, list(shape)] if _are(shape, int):
            return np.dtype((_dtype_of(base), tuple(shape)))
        case {
            "names": list(names),
            "formats": list(formats),
            "offsets": list(offsets),
            "titles": list(titles),
            "itemsize": int(),
        } if (
            len(spec) == 5
            and len(names) == len(formats) == len(offsets) == len(titles)
            and _are(names, str)
            and _are(offsets, int)
            and _are(titles, str, type(None))
        ):
            fields: Any = spec | {"formats": list(map(_dtype_of, formats))}
            dtype: np.dtype[Any] = np.dtype(fields)
            return dtype
    raise ValueError("not a dtype")


def _are(values: list[object], *kinds: type) -> bool:
    return all(type(value) in kinds for value in values)
