"""The library that `lanebench capture` preloads into a program. It is compiled on first use."""

from pathlib import Path

from lanebench.native import on_demand, sources

_FOLDER = Path(__file__).parent


def library() -> Path:
    return on_demand.library(
        "socket-capture",
        [_FOLDER / "calls.c", _FOLDER / "log.c"],
        headers=[_FOLDER / "log.h"],
        flags=[*sources.FLAGS, "-U_FORTIFY_SOURCE", "-ldl"],
        remedy="It needs the C library's headers (libc6-dev), from Linux 4.12 or later.",
    )
