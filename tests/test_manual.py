"""The manual is true: its commands run, its flags exist, and its links lead somewhere."""

import os
import re
import shutil

import manual
import pytest
import typer
from engine_support import IN_C, require_engines
from support import ROOT, require, two_cpus

from lanebench.tools import cli

EVERY_PAGE = [manual.README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
#: What the output of each page must contain, whatever the figures are.
EXPECTED = {
    "check-rdma": ["tcp", "64 KiB"],
    "choose-a-transport": ["Median time for round trips", "Where the time goes", "How sure", "p99"],
    "choose-an-engine": ["path", "ucx", "libfabric", "Variants"],
    "gate-a-change": ["Variants"],
    "service-gain": ["Your requests take"],
    "use-the-library": ["[[ 9. 10. 11.]\n [ 0.  1.  2.]]"],
    "where-to-pin": ["taskset -c", "CLIENT", "CPU/op"],
}


@two_cpus
@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_the_commands_of_a_job_run(page, tmp_path):
    if page.stem == "choose-an-engine":
        require_engines(*IN_C)
    if page.stem == "service-gain":
        require(shutil.which("redis-server") and os.geteuid() == 0, "needs Redis, and root")
    printed = "".join(manual.run_page(page, tmp_path).values())
    assert [each for each in EXPECTED[page.stem] if each not in printed] == [], printed


def test_the_readme_shows_only_commands_that_a_job_runs():
    run = {command for page in manual.PAGES for command in manual.shown_commands(page)}
    assert set() < set(manual.shown_commands(manual.README)) <= run


def test_pasting_replaces_only_the_output_of_what_was_run():
    page = "```sh\na\n```\n\n```console\n$ a \\\n  b\nold\n```\n\n```console\n$ c\nkept\n```\n"
    assert manual.pasted(page, {"a": "no\n", "a \\\n  b": "new\n"}) == page.replace("old", "new")


def test_every_flag_in_an_example_exists():
    commands = typer.main.get_command(cli.make_app(cli.COMMANDS)).commands
    examples = [
        (page.name, name, flag)
        for page in EVERY_PAGE
        for language, text in manual.BLOCK.findall(page.read_text())
        for command in manual.commands_in(language or "sh", text)
        for name, words in re.findall(r"lanebench (\w+) ((?:(?! -- | # ).)*)", command, re.DOTALL)
        if name in commands and not hasattr(commands[name], "commands")
        for flag in re.findall(r"(?<!\S)--[\w-]+", words)
    ]
    known = {(name, it) for name, each in commands.items() for p in each.params for it in p.opts}
    assert len(examples) > 100
    assert [each for each in examples if each[1:] not in known] == []


def prose_of(page):
    return manual.BLOCK.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in EVERY_PAGE:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(([^)#]+)\)", manual.README.read_text())
    assert {str(each.relative_to(ROOT)) for each in EVERY_PAGE[1:]} - set(listed) == set()
