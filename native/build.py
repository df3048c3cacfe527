"""The cffi build of the core. setup.py runs it, from the root of the project."""

import runpy
from pathlib import Path

from cffi import FFI

_NATIVE = Path("native")
_SOURCES = runpy.run_path(str(_NATIVE / "sources.py"))
_HEADERS = sorted(_NATIVE.glob("*.h"))

builder = FFI()
builder.cdef((_NATIVE / "exports.cdef").read_text())
builder.set_source(
    "lanebench.native._core",
    "".join(f'#include "{header.name}"\n' for header in _HEADERS)
    + f'static const char *const source_digest = "{_SOURCES["digest"]()}";',
    sources=[str(file) for file in sorted(_NATIVE.glob("*.c")) if file.name != "endpoint.c"],
    depends=list(map(str, _HEADERS)),
    include_dirs=[str(_NATIVE)],
    extra_compile_args=_SOURCES["FLAGS"],
)
