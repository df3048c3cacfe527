"""Imports run one way: between the four folders, and between the steps inside `bench`."""

import ast
import re

import pytest
from support import ROOT

from lanebench.bench import workloads

#: Each may import itself and those before it. Names in one string are one step.
ORDERS = {
    "": ["errors units settings plug_ins __version__", "native", "transports", "bench", "tools"],
    "bench": ["host DEFAULT_PORT", "inputs", "engine workloads", "library"],
    "bench/engine": [
        "layers case passes entries workload",
        "plan",
        "run",
        "worker",
        "record",
        "analysis",
        "procedures",
        "batch driver cluster",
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


ENGINE = sorted((ROOT / "bench/engine").rglob("*.py"))
FOLDERS = {place.partition(":")[0] for place in workloads.NAMES.values()}


def test_the_engine_and_the_reports_import_no_workload():
    for file in (*ENGINE, *(ROOT / "tools/report").glob("*.py")):
        assert not [name for name in imported(file) if ".workloads." in name], file


def test_the_engine_names_no_workload():
    """Names that are also plain words are sought only where they stand alone, as values."""
    plain = {"get", "put", "stream", "update", "mixed", "lookup", "replay", "links", "atomic"}
    anywhere = re.compile("|".join(rf"\b{name}\b" for name in workloads.NAMES.keys() - plain))
    for file in ENGINE:
        text = file.read_text()
        assert not anywhere.findall(text), file
        values = {node.value for node in ast.walk(ast.parse(text)) if type(node) is ast.Constant}
        assert not values & workloads.NAMES.keys(), file


@pytest.mark.parametrize("folder", sorted({*FOLDERS, "shared"}))
def test_a_workload_imports_no_other_so_that_its_folder_can_be_deleted(folder):
    for file in (ROOT / "bench/workloads" / folder).rglob("*.py"):
        found = (re.match(r"lanebench\.bench\.workloads\.(\w+)", name) for name in imported(file))
        assert {match[1] for match in found if match} <= {folder, "shared"}, file


def test_the_benchmark_keeps_out_of_channels_private_members():
    for file in (ROOT / "bench").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                assert "channel" not in ast.unparse(node.value).lower(), (file, node.lineno)
