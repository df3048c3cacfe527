"""Imports that a channel's call makes when it first needs numpy or torch."""

import functools
import importlib
from types import ModuleType

from lanebench.native import _endpoint


@functools.cache
def imported(name: str) -> ModuleType:
    """Signals are held back meanwhile. A handler that raised could leave the module half made, or
    leave CPython's import lock taken, and any other thread's import would then wait for ever."""
    return _endpoint.uninterrupted(lambda: importlib.import_module(name))
