"""Installs the four folders under `lanebench`, and builds the C core."""

from pathlib import Path

from setuptools import setup

FOLDERS = ("native", "transports", "bench", "tools")

setup(
    package_dir={"lanebench": "src/lanebench"} | {f"lanebench.{name}": name for name in FOLDERS},
    packages=["lanebench"]
    + [
        ".".join(("lanebench", *marker.parent.parts))
        for name in FOLDERS
        for marker in Path(name).rglob("__init__.py")
    ],
    package_data={"": ["py.typed", "*.pyi", "*.[ch]", "*.cc", "*.proto", "*.sh", "*.css"]},
    include_package_data=False,
)
