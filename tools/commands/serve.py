"""`lanebench serve`: the far end of a two-node run."""

import contextlib
import math
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from lanebench.bench import DEFAULT_PORT
from lanebench.units import parse_size, printable


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    bind: Annotated[
        str, typer.Option(metavar="ADDR", help="Any address but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="For control.")
    ] = DEFAULT_PORT,
    data_port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="For the lanes, and N + 1 for RPC.")
    ] = 0,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The shared secret. [$LANEBENCH_TOKEN]")
    ] = None,
    max_memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The most that a case may use. [half of the free]"),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME:WORDS", help="The Python and VAR=VALUE of a client's variant."),
    ] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Exit when the first client leaves.")
    ] = False,
) -> None:
    """Be the far end of `lanebench run --peer`. The client sends each case."""
    from lanebench.bench.engine.plan import catalogue
    from lanebench.bench.engine.plan.variants import interpreters_of, read_variants
    from lanebench.bench.engine.run.peer import read_token
    from lanebench.bench.engine.run.serve import Policy, open_doorway, serve_one
    from lanebench.bench.host.facts import free_memory_bytes
    from lanebench.transports.meeting.addresses import join_host_port

    def log(text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    limit_bytes = parse_size(max_memory) if max_memory else free_memory_bytes() // 2
    interpreters = interpreters_of(read_variants(variant or [], catalogue.of_run()))
    policy = Policy(read_token(token_file), limit_bytes, data_port, interpreters=interpreters)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    with contextlib.closing(open_doorway(bind.strip("[]"), port, policy.token)) as doorway:
        assert doorway.bound
        log(f"listening on {join_host_port(*doorway.bound)}")
        serve_one(doorway, policy, log, math.inf)
        while not once:
            serve_one(doorway, policy, log, math.inf)
