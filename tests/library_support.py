"""Channels for the library's tests."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lanebench


def fresh(scheme):
    address = "127.0.0.1:0" if scheme in ("tcp", "grpc") else f"test-{os.urandom(6).hex()}"
    return f"{scheme}://{address}"


def _pools():
    """The memory that each pool which this process has open is using, by its inode."""
    files = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if "lanebench-pool" in str(link.readlink()):
                status = link.stat()
                files[status.st_ino] = status.st_blocks * 512
    return files


def pool_meter():
    """Returns a function that gives the memory of the pools that are opened from now on."""
    earlier = _pools()
    return lambda: sum(size for inode, size in _pools().items() if inode not in earlier)


@contextlib.contextmanager
def program(source, url, *arguments):
    """A program that first prints its listener's address."""
    command = [sys.executable, "-c", source, url, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, f"{url.split('://')[0]}://{process.stdout.readline().strip()}"
        finally:
            process.kill()


@contextlib.contextmanager
def pair(url, **options):
    with lanebench.listen(url, **options) as listener, ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(listener.accept)
        ours = {name: options[name] for name in options.keys() & {"wait", "timeout"}}
        with lanebench.connect(listener.url, **ours) as client, accepted.result() as server:
            yield client, server
