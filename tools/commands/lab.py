"""`lanebench lab`: real verbs between two Soft-RoCE guests."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from lanebench.tools.flags import (
    LAB,
    Command,
    Details,
    Job,
    Json,
    MeasuringCommand,
    of_run,
    typed,
    with_settings,
)

lab = typer.Typer(
    help="Run real verbs without an RDMA card, in two Soft-RoCE guests.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Accel = Annotated[
    str,
    typer.Option(
        metavar="tcg|kvm", help="Software emulation, or KVM, which is faster.", rich_help_panel=LAB
    ),
]

Driver = Annotated[
    str,
    typer.Option(
        metavar="rxe|siw",
        help="The RDMA device: Soft-RoCE, or software iWARP.",
        rich_help_panel=LAB,
    ),
]


@lab.command()
def setup(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Fetch what the lab needs into a cache folder.

    As root, this also installs the Debian packages that are missing.
    """
    from lanebench.tools.lab import provision

    assets = provision.setup()
    if as_json:
        print(json.dumps({name: str(path) for name, path in vars(assets).items()}))
    else:
        print(f"The lab is ready: Linux {assets.modules.name}, in {assets.cache}.")
        print("Try: lanebench lab exec -- ibv_devinfo")


@lab.command(cls=MeasuringCommand)
@with_settings(of_run("peer", "token_file"))
def run(
    job: Job = None,
    accel: Accel = "tcg",
    driver: Driver = "rxe",
    as_json: Json = False,
    details: Details = False,
    **flags: object,
) -> None:
    """Serve in one guest, run in the other, and bring the record back.

    It takes the flags of `lanebench run`. Here the defaults are --transport tcp,rdma, --repeat 1
    and --timeout 60s. The results are emulated, and say nothing about hardware.
    """
    from lanebench.bench.engine.plan.given import Given
    from lanebench.tools import exits, measuring
    from lanebench.tools.lab.two_nodes import LabRun

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    this = LabRun(Given(typed(flags), job=job), accel, driver)
    try:
        status = this.measure()
    except KeyboardInterrupt:
        status = exits.INTERRUPTED
    if this.record.results:
        measuring.present(this.record, as_json, details)
        print(f"The record is in {this.folder.path}", file=sys.stderr)
    raise typer.Exit(status)


@lab.command("exec", cls=Command, context_settings={"allow_interspersed_args": False})
def execute(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The program, with its arguments.")
    ],
    server: Annotated[
        str | None,
        typer.Option(
            metavar="LINE",
            help="A shell line to start in lab1 first; prints to stderr.",
            rich_help_panel=LAB,
        ),
    ] = None,
    share: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A folder in which the guests' writes reach the host.",
            rich_help_panel=LAB,
        ),
    ] = None,
    accel: Accel = "tcg",
    driver: Driver = "rxe",
) -> None:
    """Run a command in guest lab0, and exit with its status.

    The guests lab0 (10.77.0.1) and lab1 (10.77.0.2) each have the device rxe0, or siw0. They see
    this host's files, but what they write outside --share is discarded.
    """
    from lanebench.tools.lab import boot

    with boot(accel=accel, shared=share, driver=driver) as running:
        near, far = running.guests
        out, err = sys.stdout.buffer, sys.stderr.buffer
        if server:
            far.start(server, stdout=err, stderr=err)
            far.run(_AWAIT_LISTENER)
        status = near.run(command, timeout_s=None, stdout=out, stderr=err).returncode
    raise typer.Exit(status if status >= 0 else 128 - status)


# Most clients try only once, so the server gets up to 30 s to open a TCP or rdma_cm port.
_AWAIT_LISTENER = (
    "timeout 30 sh -c 'until { ss -Hltn; rdma resource show cm_id; } | grep -q LISTEN; "
    "do sleep 0.2; done'"
)


def register(app: typer.Typer) -> None:
    app.add_typer(lab, name="lab")
