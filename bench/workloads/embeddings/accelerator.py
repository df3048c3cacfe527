"""A torch device. The same calls serve every kind, the CPU included."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lanebench.errors import OutOfMemoryError, UnavailableError
from lanebench.units import format_size


class Accelerator:
    """Made in a worker: looking for a device starts threads that the driver must not have."""

    def __init__(self, name: str | None) -> None:
        self.name = name or "cpu"
        kind, _, index = self.name.partition(":")
        self._backend: Any = getattr(torch, kind, object())
        present = hasattr(self._backend, "is_available") and self._backend.is_available()
        if int(index or 0) >= (count := self._backend.device_count() if present else 0):
            raise UnavailableError(
                f"there is no device {self.name}: torch {torch.__version__} finds {count} such.",
                "Install the build of torch and the driver for it, or use --accelerator cpu.",
            )
        self.device = torch.device(self.name)
        if index and hasattr(self._backend, "set_device"):
            self._backend.set_device(self.device)

    def wait(self) -> None:
        """Until it has done all that it was given. The clock is read only after this."""
        # Each thread has its own current device, so one that has an index must be named.
        self._backend.synchronize(*[self.device] * (self.device.index is not None))

    def require_memory(self, needed_bytes: int) -> None:
        """The plan has already checked the host's."""
        if not hasattr(self._backend, "mem_get_info"):
            return
        # torch before 2.5 refuses a device that has no index, but takes None for the current one.
        if needed_bytes > (free_bytes := self._backend.mem_get_info(self.device.index)[0]):
            raise OutOfMemoryError(
                f"the tables need {format_size(needed_bytes)} on {self.name}, and "
                f"{format_size(free_bytes)} are free.",
                "Lower --rows or --value-size.",
            )

    def pinned(self, floats: int) -> Any:
        """Host memory that the device can copy from and to by itself."""
        return torch.zeros(floats, pin_memory=self.device.type != "cpu")

    def ids(self, keys: NDArray[np.uint64]) -> Any:
        return torch.from_numpy(keys.view(np.int64)).to(self.device)

    def offsets(self, lengths: NDArray[np.uint32]) -> Any:
        """Where each bag starts."""
        return torch.from_numpy(lengths.cumsum(dtype=np.int64) - lengths).to(self.device)
