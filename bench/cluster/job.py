"""A cluster job from start to end. Every rank runs this, and reaches the same decisions."""

import contextlib
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from lanebench import __version__
from lanebench.bench import host, results
from lanebench.bench.cluster import figures
from lanebench.bench.cluster.figures import Bandwidth
from lanebench.bench.cluster.layout import Layout, Offer, lay_out
from lanebench.bench.cluster.lifeline import Lifeline, give_up
from lanebench.bench.cluster.plan import Plan, make_plan
from lanebench.bench.cluster.rank import Rank
from lanebench.bench.cluster.wiring import Wiring, find_faults, wire
from lanebench.bench.cluster.witness import LAUNCH_S, Present, fork_witness
from lanebench.bench.cluster.world import World, launched_rank, load_mpi
from lanebench.bench.record import SCHEMA
from lanebench.bench.record_file import RecordFolder
from lanebench.bench.topology import Topology
from lanebench.errors import LanebenchError, UnavailableError, UsageError, explain
from lanebench.transports.addresses import join_host_port
from lanebench.transports.wire import Frame, Wire
from lanebench.units import MIB

_T = TypeVar("_T")
_BAD_USAGE = 2
_PROBE_BYTES, _PROBE_S = 64 * MIB, 0.2


def run(given: Mapping[str, Any], command: str, present: Present) -> int:
    """Returns the exit status. Bad usage is raised on rank 0 alone, so that it is said once."""
    try:
        mpi = load_mpi()
    except UsageError:
        if not launched_rank():
            raise
        time.sleep(1)  # some launchers end the job at the first exit, before rank 0 has spoken
        return _BAD_USAGE
    pid, witness = fork_witness(present)
    world = World(mpi)
    witness.send({}, LAUNCH_S)
    if world.rank:
        witness.close()
    status, misuse = _BAD_USAGE, None
    try:
        status = _Job(world, given, command).run(witness)
    except UsageError as error:
        misuse = error
    except (LanebenchError, OSError, MemoryError) as error:
        give_up(world, explain(error))
    world.finish()
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGKILL)  # every rank has had its last word
        os.waitpid(pid, 0)
    if misuse and not world.rank:
        raise misuse
    return status


class _Job:
    def __init__(self, world: World, given: Mapping[str, Any], command: str) -> None:
        self._world = world
        topology = Topology.read()
        mine = [asdict(Offer.read(topology)), f"{__version__} {command}", secrets.token_hex(16)]
        offers, commands, proposed = zip(*world.share(mine, LAUNCH_S), strict=True)
        if len(set(commands)) > 1:
            raise UsageError(
                "the ranks differ in their flags, or in their version of lanebench.",
                "Start the same command on every host.",
            )
        self._secret: str = proposed[0]
        self._plan = plan = make_plan(given)
        self._layout = layout = lay_out(plan, [Offer(**offer) for offer in offers])
        faults = world.share([find_faults(job, layout, plan.ipc) for job in plan.cases], LAUNCH_S)
        self._wirings = [
            wire(job, layout, plan.ipc, [each[index] for each in faults])
            for index, job in enumerate(plan.cases)
        ]
        errors = [wiring.obstacle for wiring in self._wirings]
        if all(errors) and not all(isinstance(error, UnavailableError) for error in errors):
            raise UsageError(str(next(e for e in errors if not isinstance(e, UnavailableError))))
        first_here = [offer.host for offer in layout.offers].index(layout.offers[world.rank].host)
        facts = world.gather(first_here == world.rank and host.describe(topology), LAUNCH_S)
        self._record = _new_record(plan, layout, facts, command, world.library) if facts else {}
        self._emulated = any(each and each["emulated"] for each in facts)

    def run(self, witness: Wire) -> int:
        world, timeout_s = self._world, self._plan.timeout_s
        address = self._from_rank_0(lambda: self._brief(witness))
        lifeline = Lifeline(world, address, self._secret, timeout_s)
        try:
            rank = Rank(world, self._layout, self._secret, timeout_s)
            for number, wiring in enumerate(self._wirings, 1):
                if world.rank == 0:
                    lifeline.send({"record": self._record, "running": self._blank(wiring)})
                    print(f"case {number} of {len(self._wirings)}", file=sys.stderr, flush=True)
                self._measure(rank, wiring)
            if world.rank == 0:
                failed = any(wiring.obstacle for wiring in self._wirings)
                lifeline.send({"record": self._record | {"complete": True}, "status": int(failed)})
        except Exception as error:
            lifeline.fail(explain(error))
        return lifeline.exit_status()

    def _from_rank_0(self, work: Callable[[], _T]) -> _T:
        """What rank 0 makes, on every rank. If it cannot, that is bad usage on every rank."""
        outcome: Frame = {}
        try:
            outcome = {} if self._world.rank else {"value": work()}
        except LanebenchError as error:
            outcome = {"error": str(error)}
        outcome = self._world.share(outcome, LAUNCH_S)[0]
        if "error" in outcome:
            raise UsageError(outcome["error"])
        value: _T = outcome["value"]
        return value

    def _brief(self, witness: Wire) -> str:
        """Start the record, and hand it to the witness. Returns where the ranks can reach it."""
        self._record["out"] = str(RecordFolder.claim(self._plan.out, self._record).path)
        brief = {
            "address": join_host_port(self._layout.addresses[0], 0),
            "secret": self._secret,
            "names": [self._layout.describe(rank) for rank in range(self._world.size)],
            "timeout_s": self._plan.timeout_s,
            "out": self._record["out"],
            "state": {"record": self._record, "running": self._blank(self._wirings[0])},
        }
        witness.send(brief, LAUNCH_S)
        return str(witness.recv(LAUNCH_S)["address"])

    def _blank(self, wiring: Wiring) -> results.Result:
        base = figures.blank(self._plan, self._layout, wiring, self._emulated)
        cpus, machines = base["cpus"], {offer.machine for offer in self._layout.offers}
        if not base["placement"] and len(machines) == 1 and None not in cpus:
            base["placement"] = Topology.read().placement(*cpus)
        return base

    def _measure(self, rank: Rank, wiring: Wiring) -> None:
        if wiring.obstacle:
            if self._world.rank == 0:
                self._record["results"].append(results.failed(self._blank(wiring), wiring.obstacle))
            return
        link = self._bandwidth(rank, wiring)
        if reports := rank.measure(wiring):
            base = self._blank(wiring)
            result = figures.conclude(base, self._plan, self._layout, wiring, reports, link)
            self._record["results"].append(result)

    def _bandwidth(self, rank: Rank, wiring: Wiring) -> Bandwidth | None:
        """What was given, or else what one worker and one server reach with the rest idle."""
        job, layout = wiring.job, self._layout
        if self._plan.link_bytes_per_s:
            return Bandwidth(self._plan.link_bytes_per_s, "given")
        if not job.model_bytes:
            return None
        link = min(
            wiring.links,
            key=lambda link: (
                layout.same_host(link.worker, link.server),
                self._plan.colocate and link.worker.index == link.server.index,
            ),
        )
        case = replace(job.case, clients=1, repeat=1, duration_s=_PROBE_S, count=None)
        alone = replace(job, case=case, servers=1, model_bytes=min(job.model_bytes, _PROBE_BYTES))
        pair = replace(
            link, worker=replace(link.worker, index=0), server=replace(link.server, index=0)
        )
        probe = Wiring(alone, [pair], [], None)
        reports = rank.measure(probe)
        return Bandwidth(figures.bytes_per_s(probe, reports), "measured") if reports else None


def _new_record(
    plan: Plan, layout: Layout, facts: Sequence[Any], command: str, library: str
) -> dict[str, Any]:
    """`facts` is by rank, and only the first rank of each host has any."""
    hosts = [
        {
            "role": "cluster",
            **each,
            "address": layout.addresses[first],
            "ranks": [
                {"rank": rank, "pid": offer.pid}
                for rank, offer in enumerate(layout.offers)
                if offer.host == layout.offers[first].host
            ],
        }
        for first, each in enumerate(facts)
        if each
    ]
    warnings = list(plan.warnings)
    if crowded := layout.crowded():
        text = "has too few CPUs for one to each worker and server, so they share, and waits block."
        warnings.append(("shared_cpu", f"{', '.join(crowded)} {text}"))
    for each in hosts:
        doubts = [check for check in host.checks(each) if not check.fine]
        warnings += [(c.name, f"on {each['name']}, {c.detail}. {c.mend}") for c in doubts]
    if any(each["emulated"] for each in hosts):
        text = "results are emulated: they show that the lanes work, and nothing about hardware."
        warnings.append(("emulated", text))
    return {
        "schema": SCHEMA,
        "lanebench": __version__,
        "goal": plan.goal,
        "command": f"mpiexec -n {len(layout.offers)} {command}",
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "complete": False,
        "planned_cases": len(plan.cases),
        "out": None,
        "git": host.git_state(),
        "mpi": library,
        "hosts": hosts,
        "warnings": results.as_warnings(dict.fromkeys(warnings)),
        "results": [],
    }
