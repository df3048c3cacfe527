"""Between the arrays that travel in messages, and tensors on a device."""

import functools
from typing import Any

import numpy as np
import torch

from lanebench.errors import ConfigurationError
from lanebench.native._endpoint import Memory
from lanebench.native.bindings import ffi
from lanebench.transports.devices.device import Device, Tensor, device_at
from lanebench.transports.interface import arrays
from lanebench.units import MIB

#: torch keeps pinned memory for reuse, so a longer tensor goes through ordinary memory.
_MOST_PINNED_BYTES = 256 * MIB


def on_host(tensor: Tensor) -> Tensor:
    """A copy in host memory, made after all the work that is queued on the tensor's device."""
    device = device_at(tensor.device)
    device.wait_for_all()
    if tensor.is_meta or not is_plain(tensor) or not 0 < tensor.nbytes <= _MOST_PINNED_BYTES:
        return tensor.cpu()
    return device.pinned(tensor.nbytes).view(tensor.dtype).view(tensor.shape).copy_(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Whether it is dense, holds its own values, and needs no gradient."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.requires_grad)
    )


def tensors_in(message: Memory, start: int, device: Device) -> dict[str, Tensor]:
    """The arrays from `start` on. On `cpu` they keep the message's memory if nobody shares it."""
    own = message.take_over()
    # torch warns of memory that is read-only, even if it is only going to copy from it.
    memory = own or memoryview(ffi.buffer(ffi.from_buffer(message)))
    tensors = {}
    for name, array in arrays.arrays_in(memory[start:]).items():
        kind = torch_dtype(name, array.dtype)
        bits = array.view(f"i{array.itemsize}") if array.dtype.isbuiltin == 2 else array
        tensors[name] = torch.from_numpy(bits).view(kind).to(device.place, copy=not own)
    return tensors


def torch_dtype(name: str, dtype: np.dtype[Any]) -> Any:
    if (kind := _torch_dtype(dtype)) is None:
        raise ConfigurationError(
            f"the array {name!r:.80} has the dtype {dtype}, which torch lacks.",
            "The message is still there: recv_arrays() with no device takes it.",
        )
    return kind


@functools.lru_cache(256)
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    kind = getattr(torch, dtype.name, None)
    try:
        return kind if isinstance(kind, torch.dtype) and numpy_dtype(kind) == dtype else None
    except ConfigurationError:
        return None


@functools.cache
def numpy_dtype(kind: Any) -> np.dtype[Any]:
    return arrays.adopt(torch.empty(0, dtype=kind, device="cpu")).dtype
