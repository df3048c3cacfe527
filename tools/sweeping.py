"""Carrying out a sweep: showing its plan first, and taking up one that was interrupted."""

import contextlib
import json
import math
import os
import shlex
import sys
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import msgspec

from lanebench.bench.engine.case import LEAST_TRIALS, Case
from lanebench.bench.engine.driver import Run, launcher_for
from lanebench.bench.engine.plan import batches, catalogue
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.product import Plan, make_plan
from lanebench.bench.engine.plan.sweep import PAIRS, Sweep
from lanebench.bench.engine.record.reading import load
from lanebench.bench.engine.record.types import Record, Result
from lanebench.bench.engine.record.writing import RECORD, RecordFolder
from lanebench.bench.host import numa
from lanebench.errors import ConfigurationError, UsageError
from lanebench.settings import as_text
from lanebench.tools import exits, measuring

_RESULTS = Path("results")
_MOST_LISTED = 12


def carry_out(
    given: Given, resume: bool, dry_run: bool, sysfs: Path | None, as_json: bool, details: bool
) -> int:
    folder, earlier = _earlier(given) if resume else (None, None)
    if earlier:
        given = Given({**(earlier.sweep or {}), **given.raw}, given.known)
    with contextlib.closing(launcher_for(given)) as launcher:
        # The plan needs the peer's topology. The run keeps the connection, for `serve --once`.
        try:
            peer = launcher.peer().facts["topology"] if Case.peer in given else None
        except ConfigurationError as error:
            raise UsageError(f"--peer: {error}") from None
        site = Sweep(given, sysfs or numa.SYS, peer)
        plan = make_plan(site)
        kept = _kept(earlier, plan) if earlier else {}
        outline = _outline(site, plan, kept)
        if dry_run:
            print(json.dumps(msgspec.to_builtins(outline)) if as_json else _text(outline))
            return 0
        command = given.command_line("sweep") + " --pairs classes" * (PAIRS not in given)
        run = Run(plan, command, launcher, kept)
        run.head.sweep = {name: as_text(raw) for name, raw in given.raw.items() if name != "out"}
        if folder and earlier:
            _require_same_host(earlier, run.record())
            run.head.started, run.folder = earlier.started, RecordFolder(folder)
        else:
            run.claim_folder()
        print(_summary(outline), file=sys.stderr, flush=True)
        status = measuring.carry_out(run, as_json, details)
    if status == exits.INTERRUPTED and run.folder:
        where = shlex.quote(str(run.folder.path))
        print(f"To finish it: lanebench sweep --resume --out {where}", file=sys.stderr)
    return status


class _Pair(msgspec.Struct, omit_defaults=True):
    cpus: tuple[int, int]
    placement: str
    placement_detail: str | None = None


class _Outline(msgspec.Struct):
    """What `--dry-run --json` prints."""

    pairs: list[_Pair]
    cases: int
    finished_cases: int
    cannot_run: dict[str, int]
    #: At least.
    trials: int
    estimated_s: float


def _outline(site: Sweep, plan: Plan, kept: Collection[Case]) -> _Outline:
    todo = [case for case in plan.cases if case not in kept and case not in plan.obstacles]
    return _Outline(
        [_Pair(place.cpus, place.placement, place.detail) for place in site.pairs],
        len(plan.cases),
        len(kept),
        dict(Counter(map(str, plan.obstacles.values()))),
        sum(case.repeat or LEAST_TRIALS for case in todo),
        round(sum(map(batches.estimate_s, todo)), 1),
    )


def _summary(plan: _Outline) -> str:
    time_s = plan.estimated_s
    unit_s, unit = (3600, "hours") if time_s > 7200 else (60, "min") if time_s > 120 else (1, "s")
    apart = {"finished": plan.finished_cases, "cannot run": sum(plan.cannot_run.values())}
    aside = ", ".join(f"{count:,} {what}" for what, count in apart.items() if count)
    return (
        f"{len(plan.pairs):,} pair(s), {plan.cases:,} case(s){f' ({aside})' * bool(aside)}: "
        f"about {math.ceil(time_s / unit_s):,} {unit} for {plan.trials:,} trial(s)."
    )


def _text(plan: _Outline) -> str:
    classes = {"placement": ["client:server"]}
    for pair in plan.pairs:
        name = pair.placement + f" ({pair.placement_detail})" * bool(pair.placement_detail)
        classes.setdefault(name, []).append("{}:{}".format(*pair.cpus))
    lines, width = [], max(map(len, classes))
    for name, pairs in classes.items():
        more = len(pairs) - _MOST_LISTED
        lines.append(
            f"{name:{width}}  {' '.join(pairs[:_MOST_LISTED])}" + f" and {more:,} more" * (more > 0)
        )
    reasons = [f"Cannot run: {reason}" for reason in list(plan.cannot_run)[:3]]
    return "\n".join([*lines, "", *reasons, _summary(plan)])


def _earlier(given: Given) -> tuple[Path | None, Record | None]:
    """A script may always pass --resume with its flags: where nothing was begun, it begins."""
    if (out := given.one(catalogue.OUT)) is None:
        for path in sorted(_RESULTS.glob(f"*/{RECORD}"), key=os.path.getmtime, reverse=True):
            with contextlib.suppress(UsageError):
                if (record := load(path)).sweep is not None and not record.complete:
                    return path.parent, record
        raise UsageError(f"{_RESULTS}/ holds no unfinished sweep.", "Name its folder with --out.")
    folder = Path(out).expanduser()
    if len(given.raw) > 1 and not os.path.lexists(folder / RECORD):
        return None, None
    if (record := load(folder / RECORD)).sweep is None:
        raise UsageError(f"the record in {out} is not a sweep's.", "Give --out a sweep's folder.")
    return folder, record


def _kept(record: Record, plan: Plan) -> dict[Case, Result]:
    """The finished results. Cases that failed are tried again."""
    finished = [result for result in record.results if result.stopped_by]
    kept = {
        result.case if "repeat" in record.given else result.case.replace(repeat=None): result
        for result in finished
    }
    if strays := kept.keys() - set(plan.cases):
        raise UsageError(
            f"{len(strays)} finished case(s) of the record are not among those asked for now.",
            "Leave out the flags to resume it as it was, or start anew with another --out.",
        )
    return kept


def _require_same_host(earlier: Record, now: Record) -> None:
    for old, new in zip(earlier.hosts, now.hosts, strict=False):
        for key in ("cpu_model", "topology", "emulated", "lanebench"):
            if old.get(key) != new.get(key):
                raise UsageError(
                    f"the sweep began on a host with another {key.replace('_', ' ')}.",
                    "Resume it where it began, or start anew with another --out.",
                )
