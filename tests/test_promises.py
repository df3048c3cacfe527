"""What the user docs of a release showed keeps working.

Each folder in released/ holds the records, job file and traces of a release, which are never
edited, and a surface.txt of what its docs added. What is public but in no release yet goes into
unreleased/surface.txt. A line in those lists is one of:

    lanebench run --size                   a command, or one of its flags
    --transport shm                        a value of --transport, --workload or --store
    plugin.Link.crosses_forks              a name in the library, or in one of MODULES
    Channel.send(data, /, timeout=)        a call. `=` marks what may be left out. Arguments before
                                           a `/` go only by position, and after a `*` only by name
"""

import inspect
import json

import pytest
import typer
from support import ROOT, lanebench, measure, saved

import lanebench as library
from lanebench import aio
from lanebench import stores as store_plugin
from lanebench.bench import workloads
from lanebench.bench.workloads.embeddings import stores
from lanebench.tools import cli
from lanebench.transports import conformance, plugin
from lanebench.transports.library import registry

RELEASED = ROOT / "tests" / "released"
RECORDS = sorted(RELEASED.glob("*/*/run.json"))
LISTS = [*RELEASED.glob("*/surface.txt"), *RELEASED.with_name("unreleased").glob("*.txt")]
PROMISED = {line for file in LISTS for line in file.read_text().splitlines() if line}
PROMISED_WORDS = {line for line in PROMISED if line.startswith(("lanebench", "--"))}
MODULES = {"aio": aio, "plugin": plugin, "stores": store_plugin, "conformance": conformance}


def flags_of(name, command):
    yield name
    yield from (f"{name} {flag}" for each in command.params for flag in each.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags_of(f"{name} {word}", inner)


def test_the_commands_and_flags_are_those_that_are_listed():
    app = cli.make_app(cli.COMMANDS)
    offered = {*flags_of("lanebench", typer.main.get_command(app))}
    choices = {"transport": registry._BUILT_IN, "workload": workloads.NAMES, "store": stores.STORES}
    offered |= {f"--{flag} {value}" for flag, values in choices.items() for value in values}
    assert PROMISED_WORDS - offered == set()
    assert offered - PROMISED_WORDS == set(), "if it is meant, list it in tests/unreleased"


def test_no_name_becomes_public_by_accident():
    exported = {*library.__all__}
    for name, module in MODULES.items():
        exported |= {f"{name}.{each}" for each in getattr(module, "__all__", ())}
    paths = {line.partition("(")[0] for line in PROMISED}
    listed = paths | {path.rpartition(".")[0] for path in paths}
    assert exported - listed == set(), "if it is meant, list it in tests/unreleased"


def calls(arguments):
    """The fewest arguments, the most by position, and the most by name, that a line allows."""
    by_position, _, rest = arguments.rpartition("/")
    either, _, by_name = rest.partition("*")
    first, middle, last = (
        each.replace(",", " ").split() for each in (by_position, either, by_name)
    )

    def named(words):
        return dict.fromkeys(word.removesuffix("=") for word in words)

    def required(words):
        return [word for word in words if not word.endswith("=")]

    return [
        (required(first + middle), named(required(last))),
        (first + middle, named(last)),
        (first, named(middle + last)),
    ]


@pytest.mark.parametrize("line", sorted(PROMISED - PROMISED_WORDS))
def test_a_promised_name_remains_and_takes_its_arguments(line):
    path, is_call, arguments = line.removesuffix(")").partition("(")
    *owners, name = path.split(".")
    owner = MODULES[owners.pop(0)] if owners and owners[0] in MODULES else library
    for each in owners:
        owner = getattr(owner, each)
    if not is_call:
        declared = [inspect.get_annotations(base) for base in getattr(owner, "__mro__", ())]
        assert hasattr(owner, name) or any(name in each for each in declared)
        return
    function = getattr(owner, name)
    is_method = inspect.isclass(owner) and not inspect.ismethod(function)
    for positional, named in calls(arguments):
        inspect.signature(function).bind(*["self"] * is_method, *positional, **named)


def holds(new, old):
    """Whether all that is in `old` is in `new`, whose objects may have further keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_released_record_opens_whole(path, tmp_path):
    stored = json.loads(path.read_text())
    assert holds(saved(path), stored)
    for suffix in ("txt", "csv", "md", "html"):
        output = tmp_path / f"report.{suffix}"
        assert lanebench("report", path, "--output", output).returncode == 0
        assert all(each["workload"] in output.read_text() for each in stored["results"])
    done = lanebench("compare", path, path, "--fail-over", "5%", "--json")
    ratios = [each["time_ratio"] for each in json.loads(done.stdout)["comparisons"]]
    # One with too few trials in its band has no interval, and the gate refuses to judge it.
    ran = [each["status"] == "ok" for each in stored["results"]]
    judged = [any((each["ci95"] or {}).values()) for each in stored["results"]]
    assert done.returncode == (0 if judged == ran else 2)
    assert ratios == [1 if each else None for each in judged]


def test_a_released_job_file_runs_the_cases_of_its_record(tmp_path):
    jobs = sorted(RELEASED.glob("*/job.toml"))
    assert jobs and RECORDS
    for job in jobs:
        out, stored = tmp_path / job.parent.name, job.parent / "run"
        assert lanebench("run", job, "--repeat", 1, "--out", out).returncode == 0
        keys = ("layer", "transport", "workload", "size_bytes", "wait", "rows", "batch")
        old, new = (
            [[each[key] for key in keys] for each in saved(folder)["results"]]
            for folder in (stored, out)
        )
        assert new == old


@pytest.mark.parametrize(
    "trace", sorted(RELEASED.glob("*/trace.csv")), ids=lambda it: it.parent.name
)
def test_a_released_trace_is_read_as_its_record_says(trace):
    stored = saved(trace.parent / "replay")["results"][0]
    result = measure(trace=trace, transport="uds")[0]
    assert result["trace_file"]["digest"] == stored["trace_file"]["digest"]
