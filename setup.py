"""Installs the four folders under `lanebench`, and builds the C core."""

import runpy
from pathlib import Path

from setuptools import Extension, setup

FOLDERS = ("native", "transports", "bench", "tools")
SOURCES = runpy.run_path("native/sources.py")

setup(
    package_dir={"lanebench": "src/lanebench"} | {f"lanebench.{name}": name for name in FOLDERS},
    packages=["lanebench"]
    + [
        ".".join(("lanebench", *marker.parent.parts))
        for name in FOLDERS
        for marker in Path(name).rglob("__init__.py")
    ],
    package_data={
        "": ["py.typed", "*.pyi", "*.cc", "*.sh", "templates/*"]
        + [f"{folder}*.{suffix}" for folder in ("", "*/") for suffix in ("c", "h", "cdef")]
    },
    include_package_data=False,
    cffi_modules=["native/build.py:builder"],
    ext_modules=[
        Extension(
            "lanebench.native._endpoint",
            [
                *map(str, SOURCES["library"](".c", Path("native"))),
                "native/core/copy.c",
                "native/core/wait.c",
            ],
            depends=[str(header) for header in Path("native").rglob("*.h")],
            include_dirs=["native"],
            extra_compile_args=SOURCES["FLAGS"],
        )
    ],
)
