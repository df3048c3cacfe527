"""--help lists commands and flags by topic."""

import pkgutil
import re

import pytest
from support import lanebench

from lanebench.bench.engine.plan import catalogue
from lanebench.tools import commands
from lanebench.tools.cli import COMMANDS
from lanebench.tools.perftest.pointers import POINTERS

MEASURING = ("run", "sweep", "cluster", "lab run")


def sections(command, flag="--help"):
    """The flags, arguments or commands under each heading."""
    done = lanebench(*command.split(), flag)
    assert done.returncode == 0, done.stderr
    return {
        heading: re.findall(r"^  (?:-\w, )?(\S+)", body, re.MULTILINE)
        for heading, body in re.findall(r"^(\w.*):\n((?:  .*\n)+)", done.stdout, re.MULTILINE)
    }


def test_every_command_has_a_topic_and_a_whole_summary():
    found = sections("")
    assert found.pop("Options") == ["--version", "--help"]
    assert sorted(name for names in found.values() for name in names) == sorted(COMMANDS)
    assert not re.search(r"\w\.\.\.$", lanebench("--help").stdout, re.MULTILINE)


@pytest.mark.parametrize(
    "command",
    ["run", "sweep", "cluster", "perftest", "lab run", "estimate gather", "estimate table"],
)
def test_every_flag_of_a_long_help_has_a_topic(command):
    found = sections(command, "--help-all" if command in MEASURING else "--help")
    assert found["Options"] == ["--help"]
    assert "Plug-ins" not in found


@pytest.mark.parametrize("command", MEASURING)
def test_help_is_short_and_has_examples(command):
    found = sections(command)
    assert 5 < len(found["Flags"]) <= 14 and "--details" in found["Flags"]
    assert found["Examples"] and "--help-all" in found["More help"]


def test_help_adds_the_flags_of_the_workload_or_transport_that_is_named():
    usual = set(sections("run")["Flags"])
    added = set(sections("run --workload=kvcache --transport rdma")["Flags"]) - usual
    assert {"--fragment", "--coalesce", "--gid-index"} <= added and "--rows" not in added


def test_no_setting_is_left_out():
    listed = {flag for flags in sections("run", "--help-all").values() for flag in flags}
    assert {each.flag for each in catalogue.of_run().values()} <= listed


def test_every_module_of_commands_is_listed():
    assert {each.name for each in pkgutil.iter_modules(commands.__path__)} == set(COMMANDS)


@pytest.mark.parametrize(
    ("words", "pointer"),
    [
        ("run -a", "--size 2..8MiB"),
        ("run -s 64 -bF", "--bidirectional"),
        ("sweep --tx-depth=128", "--depth"),
        ("lab run -q 4", "--qps"),
    ],
)
def test_a_flag_of_perftests_gets_a_pointer_to_ours(words, pointer):
    done = lanebench(*words.split())
    assert done.returncode == 2 and "perftest" in done.stderr and pointer in done.stderr


def test_the_pointers_name_only_flags_that_exist():
    ours = {flag for each in catalogue.of_run().values() for flag in (each.flag, each.off_flag)}
    named = set(re.findall(r"--[\w-]+", " ".join(POINTERS.values())))
    assert named - ours == {"--json", "--port"}
