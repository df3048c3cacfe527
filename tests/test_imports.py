"""Imports run one way: between the four folders, and between the steps inside `bench`."""

import ast

import pytest
from support import ROOT

#: Each may import itself and those before it. Names in one string are one step.
ORDERS = {
    "": ["errors units settings plug_ins __version__", "native", "transports", "bench", "tools"],
    "bench": ["host DEFAULT_PORT", "inputs", "engine workloads", "library"],
    "bench/engine": [
        "layers case",
        "plan",
        "run",
        "worker",
        "record",
        "analysis",
        "driver cluster survey",
    ],
}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", ORDERS)
def test_imports_run_one_way(folder):
    places = {name: n for n, names in enumerate(ORDERS[folder]) for name in names.split()}
    prefix = ".".join(filter(None, ("lanebench", *folder.split("/"), ""))) + "."
    tops = [ROOT / folder] if folder else [ROOT / name for name in ORDERS[""][1:]]
    files = [
        file for top in tops for file in top.rglob("*.py") if file != ROOT / folder / "__init__.py"
    ]
    for file in files:
        own = file.relative_to(ROOT / folder).parts[0].removesuffix(".py")
        for name in imported(file):
            if name.startswith(prefix):
                step = name.removeprefix(prefix).split(".")[0]
                assert places.get(step, len(places)) <= places[own] or own == "tools", (file, name)


def test_the_benchmark_keeps_out_of_channels_private_members():
    for file in (ROOT / "bench").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                assert "channel" not in ast.unparse(node.value).lower(), (file, node.lineno)
