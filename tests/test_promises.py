"""What a release offered keeps working. Each folder in released/ is one, and is never edited."""

import inspect
import json

import pytest
import typer
from support import ROOT, lanebench

import lanebench as library
from lanebench.bench import record, stores, workloads
from lanebench.tools.cli import app
from lanebench.transports import plugin, registry

RELEASED = ROOT / "tests" / "released"
RECORDS = sorted(RELEASED.glob("*/*/run.json"))


def names_in(name, thing):
    """A line for each thing that a program can lean on."""
    yield name
    if inspect.isclass(thing):
        for member, value in vars(thing).items():
            if member == "__init__" or not member.startswith("_"):
                yield from names_in(f"{name}.{member}", value)
    elif inspect.isfunction(thing):
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            if each.name == "self":
                continue
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                yield f"{name}({place}: {each.name})"
            if each.kind != each.POSITIONAL_ONLY:
                yield f"{name}({each.name}={'' if each.default is each.empty else 'optional'})"


def flags_of(name, command):
    yield name
    yield from (f"{name} {flag}" for each in command.params for flag in each.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags_of(f"{name} {word}", inner)


def surface():
    lines = {*flags_of("lanebench", typer.main.get_command(app))}
    for module in (library, plugin):
        for name in module.__all__:
            lines.update(names_in(name, getattr(module, name)))
    choices = {"transport": registry._BUILT_IN, "workload": workloads.NAMES}
    for flag, values in (choices | {"store": stores.STORES}).items():
        lines.update(f"--{flag} {value}" for value in values)
    return lines


def promised():
    files = RELEASED.glob("*/surface.txt")
    return {line for file in files for line in file.read_text().splitlines()}


def test_every_promised_name_and_flag_remains():
    assert promised() - surface() == set()


def test_nothing_becomes_public_by_accident():
    assert surface() - promised() == set(), "if it is meant, list it under the next release"


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_released_record_opens_whole(path, tmp_path):
    stored = json.loads(path.read_text())
    for old, new in zip(stored["results"], record.load(path)["results"], strict=True):
        assert old.items() <= new.items()
    for suffix in ("txt", "csv", "md", "html"):
        output = tmp_path / f"report.{suffix}"
        assert lanebench("report", path, "--output", output).returncode == 0
        assert all(each["workload"] in output.read_text() for each in stored["results"])
    done = lanebench("compare", path, path, "--fail-over", "5%", "--json")
    ratios = [each["time_ratio"] for each in json.loads(done.stdout)["comparisons"]]
    assert done.returncode == 0
    assert ratios == [1 if each["status"] == "ok" else None for each in stored["results"]]


def test_a_released_job_file_runs_the_cases_of_its_record(tmp_path):
    jobs = sorted(RELEASED.glob("*/job.toml"))
    assert jobs and RECORDS
    for job in jobs:
        out, stored = tmp_path / job.parent.name, job.parent / "run"
        assert lanebench("run", job, "--repeat", 1, "--out", out).returncode == 0
        keys = ("layer", "transport", "workload", "size_bytes", "wait", "rows", "batch")
        old, new = (
            [[each[key] for key in keys] for each in record.load(folder)["results"]]
            for folder in (stored, out)
        )
        assert new == old
