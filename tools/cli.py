"""The `lanebench` command: finds the commands, and turns errors into exit statuses."""

import importlib
import io
import os
import pkgutil
import sys
from typing import Annotated

import typer

from lanebench import __version__
from lanebench.errors import LanebenchError, UsageError, explain
from lanebench.tools import commands
from lanebench.units import printable

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lanebench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_print_version),
    ] = False,
) -> None:
    """Which transport, on which cores, for my workload, and where does the time go?

    Start with `lanebench run`.
    """


for _module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{_module.name}").register(app)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="lanebench")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (LanebenchError, OSError, MemoryError) as error:
        print(f"error: {printable(str(explain(error)))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
