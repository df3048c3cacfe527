"""Tests of devices run on `cpu` everywhere, and on `cuda` where there is a GPU."""

import functools
import importlib.util
import subprocess
import sys

import pytest

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@functools.cache
def _probe():
    """In a process of its own, since one that has started CUDA cannot fork."""
    source = "import torch; print(torch.__version__, torch.cuda.device_count())"
    return subprocess.check_output([sys.executable, "-c", source], text=True).split()


def gpu_count():
    return int(_probe()[1]) if importlib.util.find_spec("torch") else 0


def lack_of_gpu():
    """Why the GPU tests cannot run, or None if they can."""
    if not importlib.util.find_spec("torch"):
        return "needs a CUDA GPU, and torch is not installed"
    return None if gpu_count() else f"needs a CUDA GPU, and torch {_probe()[0]} finds none"
