"""What --help shows of a command that has a flag for every setting: the few that most runs need."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanebench.errors import LanebenchError

EVERYTHING = "--help-all"
MORE = (
    ("--workload NAME --help", "Also show the flags of that workload."),
    ("--transport NAME --help", "Also show the flags of that transport."),
    (EVERYTHING, "Show every flag."),
)


class Page(NamedTuple):
    #: The names of the settings that it shows.
    common: str
    examples: tuple[str, ...]


_PAGES = {
    "run": Page(
        "transport workload size trace rate wait cpus peer variant fail_over require out",
        (
            "run",
            "run --transport shm,uds --size 64,1MiB --wait block",
            "run --size 2KiB --reply-size 20KiB --rate max --require 'p99<1ms'",
            "run --trace requests.csv",
            "run --variant old:v1/bin/python --variant new:v2/bin/python --fail-over 3%",
        ),
    ),
    "sweep": Page(
        "pairs transport workload size wait memory require out",
        ("sweep --transport shm --size 64", "sweep --pairs all --dry-run"),
    ),
    "cluster": Page(
        "workers servers colocate workload transport model_size interface require out",
        ("cluster --workers 2 --servers 2", "cluster --workload links"),
    ),
    "lab run": Page("transport workload size verb out", ("lab run --size 4KiB",)),
}


def page_of(command_path: str) -> Page:
    return _PAGES[command_path.partition(" ")[2]]


def shown(page: Page, words: Sequence[str]) -> set[str]:
    """The names of the page's settings, and of those of the workloads and transports in `words`."""
    from lanebench.bench import workloads
    from lanebench.bench.engine.plan import catalogue
    from lanebench.bench.engine.workload import load
    from lanebench.transports.library import registry

    names = set(page.common.split())
    for name in _values(words, "--workload"):
        if name in workloads.NAMES:
            workload = load(name)
            names |= {each.name for each in (*workload.settings, *workload.extra_settings(None))}
            names |= {"layer"} if workload.layers[1:] else set()
    for name in _values(words, "--transport"):
        try:
            names |= {each.name for each in catalogue.of_transport(registry.canonical(name))}
        except LanebenchError:
            continue  # the list of transports is on the page
    return names


def _values(words: Sequence[str], flag: str) -> Iterator[str]:
    split = [part for word in words for part in word.split("=", 1)]
    for word, following in itertools.pairwise(split):
        yield from following.lower().split(",") if word == flag else ()
