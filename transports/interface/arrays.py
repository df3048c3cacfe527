"""The slow paths of native/endpoint/arrays.h, which has the format: dtypes as text, and tensors.

A dtype is JSON: numpy's own string for a plain one, `[base, shape]` for an array inside a field,
and an object of names, formats, offsets, titles and itemsize for one with fields.
"""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanebench.errors import ConfigurationError
from lanebench.transports.interface.endpoint import objects_error

NDARRAY = np.ndarray
#: What has been met, for C to look up. A dtype with fields is never shared: its names can be set.
TEXTS: dict[np.dtype[Any], bytes] = {}
DTYPES: dict[bytes, np.dtype[Any]] = {}

_MOST_REMEMBERED = 1024
_PLAIN = re.compile(r"[<>|]([biufcSUV][0-9]{1,10}|[mM]8(\[([1-9][0-9]{0,8})?[A-Za-z]{1,2}\])?)")


def adopt(given: Any) -> NDArray[Any]:
    """A plain ndarray over the items of `given`."""
    if isinstance(given, np.ma.MaskedArray):
        raise ConfigurationError(
            "a masked array would lose its mask.", "Send its data and its mask as two arrays."
        )
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    if not hasattr(given, "__dlpack__"):
        raise TypeError(f"send_array takes an array or a tensor, not {type(given).__name__}")
    try:
        # torch exports a lazily negated tensor with the wrong sign.
        return np.from_dlpack(given.resolve_neg() if hasattr(given, "resolve_neg") else given)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ConfigurationError(
            f"cannot read the tensor: {str(error).rstrip('.')}.",
            "Give one that is detached, on the CPU, and of a dtype that numpy has.",
        ) from None


def describe(dtype: np.dtype[Any]) -> bytes:
    if dtype.hasobject:
        raise objects_error()
    text = json.dumps(_spec_of(dtype), separators=(",", ":"), default=repr).encode()
    if (parsed := parse(text)) is None or parsed != dtype:
        raise ConfigurationError(
            f"the dtype {dtype} is not one of numpy's own.", "Send a view of it as one that is."
        )
    _remember(TEXTS, dtype, text)
    return text


def parse(text: bytes) -> np.dtype[Any] | None:
    """None unless it is the dtype of some array without objects. The text is the peer's."""
    try:
        dtype = _dtype_of(json.loads(text))
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    if dtype.subdtype:
        return None
    if dtype.names is None:
        _remember(DTYPES, dtype.str.join('""').encode(), dtype)
    return dtype


def _remember(known: dict[Any, Any], key: object, value: object) -> None:
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known[key] = value


def _spec_of(dtype: np.dtype[Any]) -> object:
    if dtype.subdtype:
        return [_spec_of(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.names is None or dtype.fields is None:
        return dtype.str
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
