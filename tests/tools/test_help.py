"""--help lists commands and flags by topic."""

import pkgutil
import re

import pytest
from support import lanebench

from lanebench.bench.engine.plan import catalogue
from lanebench.tools import commands
from lanebench.tools.cli import COMMANDS
from lanebench.tools.perftest.pointers import POINTERS


def sections(command):
    """The flags, arguments or commands under each heading."""
    done = lanebench(*command.split(), "--help")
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
    found = sections(command)
    assert found["Options"] == ["--help"]
    assert "Plug-ins" not in found


def test_no_setting_is_left_out():
    listed = {flag for flags in sections("run").values() for flag in flags}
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
