"""`lanebench perftest`: rdma beside perftest between two real nodes, into one file."""

import re
import shlex
import shutil
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from lanebench import __version__
from lanebench.bench.engine.plan.given import Given
from lanebench.errors import LanebenchError, UsageError
from lanebench.tools import outputs
from lanebench.tools.flags import OUTPUT, PEER, TRIALS, Command, of_run, typed, with_settings
from lanebench.tools.perftest.contest import LANEBENCH, Comparison, Contest
from lanebench.tools.perftest.remote import Remote
from lanebench.units import printable

#: The settings that say where to run, and that perftest can be given too.
_NAMES = (
    *("device", "ib_port", "gid_index", "peer_device", "peer_ib_port", "peer_gid_index"),
    *("pkey_index", "mtu", "tclass", "sl", "cpus", "timeout"),
)
_KNOWN = {name: replace(each, many=False) for name, each in of_run().items() if name in _NAMES}


def register(app: typer.Typer) -> None:
    app.command(cls=Command)(perftest)


@with_settings(_KNOWN)
def perftest(
    peer: Annotated[
        str,
        typer.Option(
            metavar="HOST",
            help="The other node, best by its RDMA network's address.",
            rich_help_panel=PEER,
        ),
    ],
    shell: Annotated[
        str | None,
        typer.Option(
            metavar="LINE", help="What runs a shell line there. [ssh HOST]", rich_help_panel=PEER
        ),
    ] = None,
    program: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="lanebench there. [as here]", rich_help_panel=PEER),
    ] = None,
    rounds: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=1000, help="Of each tool.", rich_help_panel=TRIALS),
    ] = 5,
    count: Annotated[
        int,
        typer.Option(
            metavar="N", min=100, max=10**7, help="Round trips in each.", rich_help_panel=TRIALS
        ),
    ] = 100_000,
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="For the result.", rich_help_panel=OUTPUT)
    ] = Path("lanebench-perftest.json"),
    **flags: object,
) -> None:
    """Compare rdma with perftest between this node and another, like for like.

    It starts both tools' servers there by ssh, and writes one file to send back.
    """
    own = shlex.split(Given(typed(flags), _KNOWN).command_line("run"))[2:]
    remote = Remote(peer, _shell(peer, shell))
    if not shutil.which("ib_send_lat"):
        raise UsageError("perftest is not installed.", "Run: sudo apt-get install perftest")
    contest, done = Contest(remote, own, count), list[Comparison]()

    def save(error: str | None) -> None:
        sent = {"lanebench": __version__, "perftest": version, "error": error}
        whole = msgspec.json.encode({**sent, "hosts": contest.hosts, "comparisons": done})
        outputs.write(output, [], msgspec.json.format(whole).decode() + "\n")

    with remote.lanebench_serving([program] if program else LANEBENCH):
        version = remote.run(["ib_send_lat", "--version"]).stdout.strip()
        save("it was interrupted")
        try:
            for each in contest.play(rounds):
                done.append(each)
                save("it was interrupted")
                ratio = statistics.median(each.ratios)
                print(f"{each.name}: {ratio:.2f} × {each.rival}\n    {each.detail}", flush=True)
        except LanebenchError as error:
            save(str(error))
            raise
    save(None)
    for notice in dict.fromkeys(it for each in done for it in each.warnings):
        if notice.code != "inplace":  # which perftest is too
            print(printable(f"warning: {notice.message}"), file=sys.stderr)
    for note in contest.notes:
        print(note)
    if any(end["emulated"] for each in done for end in each.lane.values()):
        print("The device is emulated, so this says nothing about a card.")
    print(f"The result is in {output}. It holds host names and addresses, and no token.")


def _shell(peer: str, line: str | None) -> list[str]:
    if not re.fullmatch(r"\w[\w.-]*", peer):
        raise UsageError(
            f"--peer: {peer!r:.60} is not a host name or an IPv4 address.",
            "Give one. For a user or a port, add --shell 'ssh -p 2222 user@host'.",
        )
    try:
        words = ["ssh", "-o", "BatchMode=yes", peer] if line is None else shlex.split(line)
    except ValueError as error:
        raise UsageError(f"--shell: {error}.", "Write it like 'ssh user@host'.") from None
    if not words or not shutil.which(words[0]):
        raise UsageError(
            f"there is no program {''.join(words[:1])!r} to reach {peer} with.",
            "Install ssh, or give --shell, like 'srun -N1 -w HOST sh -c'.",
        )
    return words
