"""Tensors as arrays, and named arrays as one message. native/endpoint/arrays.c calls this module.

    message = "\\x93LBN" | the index's length in 4 bytes | index | the items of each array in turn

The index is a JSON list that has `[name, dtype, shape, fortran]` for each array. Zeros fill each
part up to a multiple of 64 bytes. A message from a device may start with an envelope, which is
framed as the index is, after "\\x93LBD"; see transports/devices/mailbox.py.
"""

import json
import math
import operator
import struct
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanebench.errors import ConfigurationError, LanebenchError
from lanebench.transports.interface.dtypes import DTYPES, TEXTS, added_dtype, describe, parse
from lanebench.transports.interface.endpoint import bad_header_error, other_message_error
from lanebench.transports.interface.imports import imported

NDARRAY = np.ndarray

_HEAD = struct.Struct("<4sI")
_MAGIC, _ENVELOPE = b"\x93LBN", b"\x93LBD"
ALIGNMENT = 64


def adopt(given: Any) -> NDArray[Any]:
    """A plain ndarray that has the values of `given`, and shares its memory where it can."""
    if isinstance(given, np.ma.MaskedArray):
        raise ConfigurationError(
            "a masked array would lose its mask.", "Send its data and its mask as two arrays."
        )
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    if not hasattr(given, "__dlpack__"):
        raise TypeError(f"only an array or a tensor can be sent so, not {type(given).__name__}")
    try:
        torch = sys.modules.get("torch")
        if torch and isinstance(given, torch.Tensor):
            return _from_torch(torch, given)
        array = np.from_dlpack(given)
    except (BufferError, RuntimeError, TypeError) as error:
        raise _unreadable(str(error).partition("\n")[0].rstrip(".")) from None
    # numpy answers a tensor that has no memory with new memory, which holds anything.
    if array.flags.owndata and array.size:
        raise _unreadable("its values are not stored")
    return array


def _from_torch(torch: Any, tensor: Any) -> NDArray[Any]:
    """DLPack would export only what is stored. torch can leave zeros, a negation or a conjugation
    unstored, and a subclass can keep its values elsewhere, which `numpy()` refuses."""
    if tensor.requires_grad:
        raise _unreadable("it requires a gradient")
    if not tensor.is_cpu:
        tensor = imported("lanebench.transports.devices.tensors").on_host(tensor)
    if tensor._is_zerotensor():
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
    tensor = tensor.resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat", "float8")) and (dtype := added_dtype(name)) is not None:
        bits = tensor.view(torch.int16 if dtype.itemsize == 2 else torch.int8)
        return np.asarray(bits.numpy()).view(dtype)
    return np.asarray(tensor.numpy())


def _unreadable(reason: str) -> LanebenchError:
    return ConfigurationError(
        f"cannot read the tensor: {reason}.",
        "Give a plain, dense tensor of torch's, as in tensor.detach(), or one that is on the CPU.",
    )


def adopt_all(given: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    if not isinstance(given, Mapping):
        raise TypeError(f"send_arrays takes a dict of arrays, not {type(given).__name__}")
    arrays = {}
    for name, value in given.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of an array must be a str, and {name!r:.40} is not")
        try:
            arrays[name] = array = value if type(value) is NDARRAY else adopt(value)
            if array.dtype not in TEXTS:
                describe(array.dtype)
        except (ConfigurationError, TypeError) as error:
            raise type(error)(f"{name!r:.80}: {error}") from None
    return arrays


def plan_of(arrays: Mapping[str, NDArray[Any]]) -> tuple[bytes, list[int]]:
    """All of the message before the items. Also where each array starts, and the message ends."""
    index = [
        (name, (TEXTS.get(it.dtype) or describe(it.dtype)).decode(), it.shape, it.flags.fnc)
        for name, it in arrays.items()
    ]
    places = [len(head := _framed(_MAGIC, index))]
    for array in arrays.values():
        places.append(places[-1] + array.nbytes + -array.nbytes % ALIGNMENT)
    return head, places


def parts_of(arrays: Mapping[str, NDArray[Any]]) -> list[Any]:
    """The buffers that make up the message. Only an array that is not contiguous is copied."""
    parts: list[Any] = [plan_of(arrays)[0]]
    for it in arrays.values():
        parts += [np.ascontiguousarray(it.T if it.flags.fnc else it), _padding(it.nbytes)]
    return parts


def _framed(magic: bytes, value: object) -> bytes:
    text = json.dumps(value, separators=(",", ":")).encode()
    return _HEAD.pack(magic, len(text)) + text + _padding(_HEAD.size + len(text))


def _padding(size_bytes: int) -> bytes:
    return bytes(-size_bytes % ALIGNMENT)


def envelope_of(facts: Mapping[str, object]) -> bytes:
    return _framed(_ENVELOPE, facts)


def envelope_in(view: memoryview) -> tuple[dict[str, Any], int]:
    """What the message's envelope says, if it has one, and where the rest starts."""
    if len(view) < ALIGNMENT or view[: len(_ENVELOPE)] != _ENVELOPE:
        return {}, 0
    end = _HEAD.size + _HEAD.unpack_from(view)[1]
    try:
        return {**json.loads(bytes(view[_HEAD.size : end]))}, end + -end % ALIGNMENT
    except (ValueError, TypeError, RecursionError):
        raise bad_header_error() from None


def layout_of(view: memoryview, message_bytes: int) -> list[tuple[Any, ...]]:
    """Each array's name, dtype, shape, order, start and end. It is the peer's, and is checked."""
    if len(view) < ALIGNMENT or view[: len(_MAGIC)] != _MAGIC:
        raise other_message_error(len(view), "send_arrays")
    end = _HEAD.size + _HEAD.unpack_from(view)[1]
    layout = {}
    try:
        for name, text, shape, fortran in json.loads(bytes(view[_HEAD.size : end])):
            dtype = DTYPES.get(text := text.encode())
            dtype = parse(text) if dtype is None else dtype
            if dtype is None or type(name) is not str or name in layout or min([0, *shape]) < 0:
                raise bad_header_error()
            start = end + -end % ALIGNMENT
            end = start + operator.index(math.prod(shape)) * dtype.itemsize
            layout[name] = name, dtype, shape, "F" if fortran else "C", start, end
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise bad_header_error() from None
    if end + -end % ALIGNMENT != message_bytes:
        raise bad_header_error()
    return list(layout.values())


def arrays_in(view: memoryview) -> dict[str, NDArray[Any]]:
    """Arrays over the message's own memory."""
    layout = layout_of(view, len(view))
    try:
        return {
            name: NDARRAY(shape, dtype, view, start, order=order)
            for name, dtype, shape, order, start, _ in layout
        }
    except (ValueError, TypeError, OverflowError):
        raise bad_header_error() from None
