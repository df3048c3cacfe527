"""The `lanebench` command: finds the commands, and turns errors into exit statuses."""

import importlib
import io
import os
import sys
from collections.abc import Collection
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from lanebench import __version__
from lanebench.errors import LanebenchError
from lanebench.tools import exits

#: The headings of --help, and under each its commands with their summaries. A command is a module
#: in `commands`, which is imported only when it is run, so that --help stays quick.
_TOPICS = {
    "Measure on this host": {
        "run": "Measure transports side by side, and show where the time goes.",
        "sweep": "Measure across CPU placements, and say where to pin client and server.",
        "capture": "Record a program's traffic as a trace of times and sizes, never payloads.",
        "doctor": "Say what this host can measure, what would distort it, and how to mend each.",
    },
    "Measure between hosts": {
        "serve": "Be the far end of `lanebench run --peer`.",
        "cluster": "Measure workers and parameter servers on many hosts.",
        "perftest": "Compare rdma with perftest between this node and another, like for like.",
        "lab": "Run real verbs without an RDMA card, in two virtual machines.",
    },
    "Analyse": {
        "report": "Show the results of earlier runs again, or write them as a page.",
        "compare": "Say whether each case got better or worse between two runs.",
        "estimate": "Work out a ceiling without measuring.",
    },
}
COMMANDS = [name for summaries in _TOPICS.values() for name in summaries]


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for heading, summaries in _TOPICS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), text) for name, text in summaries.items()])


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lanebench {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Which transport, on which cores, for my workload, and where does the time go?

    Start with `lanebench run`.
    """


def make_app(names: Collection[str]) -> typer.Typer:
    """Only the named commands can be run. The others are there to be suggested after a typo."""
    app = typer.Typer(
        cls=_Commands,
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in COMMANDS:
        if name in names:
            importlib.import_module(f"lanebench.tools.commands.{name}").register(app)
        else:
            app.command(name)(lambda: None)
    return app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        words = [word for word in sys.argv[1:] if not word.startswith("-")]
        make_app(words[:1])(prog_name="lanebench")
    except KeyboardInterrupt:
        sys.exit(exits.INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(exits.FAILED)
    except (LanebenchError, OSError, MemoryError) as error:
        sys.exit(exits.complain(error))
