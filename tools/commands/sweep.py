"""`lanebench sweep`: measure across CPU placements, and say where to pin."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lanebench.bench.settings import Values, command_line
from lanebench.errors import UsageError
from lanebench.tools import flags as run_flags
from lanebench.tools.flags import Job, Json, Require, with_settings

if TYPE_CHECKING:
    from lanebench.bench.peer import Peer

Pairs = Annotated[
    str | None,
    typer.Option(metavar="WHICH", help="classes, all, or CLIENT:SERVER like 0:1,0:2. [classes]"),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and measure nothing.")]
Sysfs = Annotated[
    Path | None, typer.Option(metavar="DIR", help="With --dry-run: another machine's /sys.")
]
Resume = Annotated[
    bool, typer.Option("--resume", help="Finish the sweep in --out, or the latest in results/.")
]
_OWN = ("pairs", "require")
_RESULTS = Path("results")
_NEW = (None, None)


def register(app: typer.Typer) -> None:
    app.command()(sweep)


@with_settings(without=("cpus",))
def sweep(
    job: Job = None,
    pairs: Pairs = None,
    dry_run: DryRun = False,
    sysfs: Sysfs = None,
    resume: Resume = False,
    require: Require = None,
    as_json: Json = False,
    **flags: object,
) -> None:
    """Measure across CPU placements, and say where to pin client and server.

    It takes the flags of `run`, with two other defaults: shm alone, at 64 bytes. --client-cpus and
    --server-cpus narrow the CPUs that it tries.
    """
    if sysfs and not dry_run:
        raise UsageError("--sysfs describes a machine that this is not.", "Add --dry-run.")
    if resume and job and (job.is_dir() or job.name == "run.json"):
        flags["out"], job = str(job if job.is_dir() else job.parent), None
    given, values, own = run_flags.read_with(job, flags, pairs=pairs, require=require)
    folder, earlier = _earlier(values.get("out"), bool(given.keys() - {"out"})) if resume else _NEW
    if earlier:
        stored = dict(earlier["sweep"])
        own = {name: stored.pop(name, None) for name in _OWN} | own
        given, values = run_flags.read(None, stored | given)

    from lanebench.bench import numa
    from lanebench.bench import sweep as sweeps
    from lanebench.bench.driver import Run
    from lanebench.bench.record_file import RecordFolder
    from lanebench.bench.requirements import read_requirements
    from lanebench.bench.topology import Topology
    from lanebench.tools.measuring import carry_out
    from lanebench.tools.views import placements

    requirements = read_requirements(own.get("require"))
    which = run_flags.as_text(own.get("pairs") or "classes")
    sweeps.read_pairs(which)
    topology, peer = Topology.read(sysfs or numa.SYS), _reach(values)
    this = sweeps.Sweep(values, which, topology, peer.facts["topology"] if peer else None)
    plan = this.plan()
    numa.check(plan.cases, sysfs or numa.SYS)
    kept = sweeps.kept_results(earlier, plan) if earlier else {}
    outline = placements.outline(this.places, plan, kept)
    if dry_run:
        print(json.dumps(outline) if as_json else placements.plan_text(outline))
        return

    words = run_flags.words(pairs=which, require=[each.text for each in requirements])
    run = Run(plan, f"{command_line(given, 'sweep')} {words}", kept, this.describe, peer)
    run.requirements = requirements
    run.notes["sweep"] = {
        name: run_flags.as_text(raw)
        for name, raw in (given | own).items()
        if raw is not None and name != "out"
    }
    if folder and earlier:
        _require_same_host(earlier, run.record())
        run.notes["started"] = earlier.get("started")
        run.folder = RecordFolder(folder)
    else:
        run.folder = RecordFolder.claim(values.get("out"), run.record())
    print(placements.plan_summary(outline), file=sys.stderr, flush=True)
    todo = [case for case in plan.cases if case not in kept and case not in plan.obstacles]
    status = carry_out(run, as_json, placements.show, list(sweeps.batches(todo)))
    if status == 130:
        where = shlex.quote(str(run.folder.path))
        print(f"To finish it: lanebench sweep --resume --out {where}", file=sys.stderr)
    raise typer.Exit(status)


def _earlier(out: str | None, can_start: bool) -> tuple[Path | None, dict[str, Any] | None]:
    """A script may always pass --resume with its flags: where nothing was begun, it begins."""
    from lanebench.bench.record import load

    if out is None:
        for path in sorted(_RESULTS.glob("*/run.json"), key=os.path.getmtime, reverse=True):
            try:
                record = load(path)
            except UsageError:
                continue
            if isinstance(record.get("sweep"), dict) and not record.get("complete"):
                return path.parent, record
        raise UsageError(f"{_RESULTS}/ holds no unfinished sweep.", "Name its folder with --out.")
    folder = Path(out).expanduser()
    if can_start and not os.path.lexists(folder / "run.json"):
        return _NEW
    record = load(folder / "run.json")
    if not isinstance(record.get("sweep"), dict):
        raise UsageError(f"the record in {out} is not a sweep's.", "Give --out a sweep's folder.")
    return folder, record


def _reach(values: Values) -> "Peer | None":
    """The plan needs the peer's topology. The run keeps this connection, for `serve --once`."""
    from lanebench.bench.case import Case
    from lanebench.bench.peer import Peer
    from lanebench.bench.plan import read_token
    from lanebench.errors import ConfigurationError

    if "peer" not in values:
        return None
    token = read_token(values.get("token_file"))
    try:
        return Peer(values["peer"], token, values.get("timeout", Case.timeout_s))
    except ConfigurationError as error:
        raise UsageError(f"--peer: {error}") from None


def _require_same_host(earlier: dict[str, Any], now: dict[str, Any]) -> None:
    hosts = earlier.get("hosts")
    for old, new in zip(hosts if isinstance(hosts, list) else (), now["hosts"], strict=False):
        for key in ("cpu_model", "topology", "emulated", "lanebench"):
            if old.get(key) != new.get(key):
                raise UsageError(
                    f"the sweep began on a host with another {key.replace('_', ' ')}.",
                    "Resume it where it began, or start anew with another --out.",
                )
