"""From settings to a plan: the product of the lists, with defaults filled in and limits checked."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lanebench.bench import host, lanes, workloads
from lanebench.bench.case import MODEL, NO_TRANSPORT, STORAGE, Case
from lanebench.bench.placement import Cpus, assign_cpus, shares_cpus
from lanebench.bench.settings import SETTINGS, Values
from lanebench.bench.topology import Topology
from lanebench.bench.workloads.base import Input, Warnings, Workload
from lanebench.errors import (
    ConfigurationError,
    LanebenchError,
    OutOfMemoryError,
    UnavailableError,
    UsageError,
)
from lanebench.transports import registry
from lanebench.transports.addresses import split_host_port
from lanebench.transports.base import Capabilities
from lanebench.units import MIB, format_size

MAX_CASES = 100_000
TOKEN_VARIABLE = "LANEBENCH_TOKEN"
_TRANSPORT_FIELDS = {
    "verb": "write",
    "device": None,
    "ib_port": None,
    "gid_index": None,
    "mtu": None,
    "qps": 1,
    "tclass": 0,
    "sl": 0,
    "relaxed_ordering": False,
    "rpc_mode": "stream",
}
_COMMON_FIELDS = (
    *("payload", "depth", "slots", "rate", "think_time_s", "clients", "server_threads", "memory"),
    *("duration_s", "count", "warmup_s", "repeat", "timeout_s", "seed", "peer"),
)
_ALWAYS_USED = {"transport", "workload", "layer", "cpus", "client_cpus", "server_cpus", "inject"}
_ALWAYS_USED |= {"goal", "out", "token_file", "wait", "loop"}


class SharedCpuError(ConfigurationError):
    """Spinning where two ends share a CPU. A sweep skips such a case."""


@dataclass(frozen=True)
class Plan:
    cases: tuple[Case, ...]
    topology: Topology
    #: The cases that cannot run, and why.
    obstacles: Mapping[Case, LanebenchError]
    #: By workload.
    inputs: Mapping[str, Input]
    warnings: Warnings
    #: The transports that were not asked for by name, and may be skipped without a failure.
    optional: frozenset[str]
    goal: str | None
    token: str | None = field(repr=False)

    def excuses(self, case: Case, error: LanebenchError) -> bool:
        """Whether the run still succeeds when this case ends with this error."""
        return case.transport in self.optional and isinstance(error, UnavailableError)

    def require_runnable(self) -> None:
        """Settings with which no lane can run are bad usage. A missing package or device is not."""
        errors = [self.obstacles.get(case) for case in self.cases]
        if all(errors):
            for error in errors:
                if not isinstance(error, UnavailableError):
                    raise UsageError(str(error))


def make_plan(
    values: Values, topology: Topology | None = None, pairs: Sequence[Cpus] | None = None
) -> Plan:
    """`pairs` repeats every case on each (client CPUs, server CPUs), in place of the CPU flags."""
    topology = topology or Topology.read()
    if "peer" in values:
        _check_peer(values["peer"])
    given = {SETTINGS[name].key: value for name, value in values.items()}
    defaults = ("tcp", "rdma") if "peer" in values else ("shm", "uds", "tcp", "rdma")
    given.setdefault("transport", defaults)
    names = values.get("workload", ("replay",) if "trace" in values else None)
    names = names or (("lookup",) if values.keys() & {"keys", "layer", "store"} else ("pingpong",))
    inputs = {name: workloads.load(name).read_input(values) for name in names}

    cases: dict[Case, None] = {}
    for name in names:
        workload = workloads.load(name)
        for draft in _drafts(name, workload, given):
            for cpus in pairs or [assign_cpus(draft, values, topology)]:
                case = replace(draft, client_cpus=cpus[0], server_cpus=cpus[1])
                cases[_settle(workload.settle(case, inputs[name]))] = None
                if len(cases) > MAX_CASES:
                    raise UsageError(
                        f"the plan has over {MAX_CASES:,} cases.", "Shorten the lists."
                    )
    if not cases:
        raise UsageError(
            f"{', '.join(names)} cannot run at the layer {', '.join(values['layer'])}.",
            "Use --workload lookup, or leave --layer out.",
        )
    free_bytes = host.free_memory_bytes()
    found = {case: _obstacle(case, free_bytes) for case in cases}
    return Plan(
        tuple(cases),
        topology,
        {case: error for case, error in found.items() if error},
        inputs,
        _plan_warnings(values, list(cases)),
        frozenset(() if "transport" in values else ("rdma",)),
        values.get("goal"),
        read_token(values.get("token_file")) if "peer" in values else None,
    )


def read_token(file: str | os.PathLike[str] | None) -> str | None:
    if file is None:
        return os.environ.get(TOKEN_VARIABLE, "").strip() or None
    try:
        with Path(file).open(encoding="utf-8-sig") as stream:
            token = stream.read(4096).strip()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise UsageError(f"cannot read the token in {file}: {reason}.", "Check the file.") from None
    if not token:
        raise UsageError(f"{file} holds no token.", f"Make one: openssl rand -hex 16 > {file}")
    return token


def _check_peer(peer: str) -> None:
    try:
        split_host_port(peer, 1)
    except ConfigurationError as error:
        raise UsageError(f"--peer: {error}") from None


def _capabilities(transport: str) -> Capabilities:
    try:
        return registry.load(transport).capabilities
    except LanebenchError:
        return Capabilities()


def _own_settings(transport: str) -> tuple[str, ...]:
    try:
        return registry.load(transport).settings
    except LanebenchError:
        return ()


def _listed(key: str, value: Any) -> tuple[Any, ...]:
    many = any(setting.many for setting in SETTINGS.values() if setting.key == key)
    return value if many else (value,)


def _drafts(name: str, workload: Workload, given: Values) -> Iterator[Case]:
    """Lanes vary fastest, so that cases to be compared stand together."""
    axes = dict(workload.defaults)
    axes |= {key: _listed(key, given[key]) for key in (*axes, *_COMMON_FIELDS) if key in given}
    inject, inject_s = given.get("inject", (None, 0))
    # A transport with only a Python loop can be ranked only against others under that loop.
    python_only = any("native" not in _capabilities(t).loops for t in given["transport"])
    loops = given.get("loop", ("native", "python") if python_only else ("native",))
    layers = given.get("layer", workload.default_layers)
    if math.prod(map(len, axes.values())) > MAX_CASES:
        raise UsageError(f"the plan has over {MAX_CASES:,} cases.", "Shorten the lists.")
    for layer, loop, chosen in itertools.product(layers, loops, itertools.product(*axes.values())):
        if layer not in workload.layers:
            continue
        common = Case(layer, workload=name, inject=inject, inject_s=inject_s, loop=loop)
        common = replace(common, **dict(zip(axes, chosen, strict=True)))
        for transport in given["transport"]:
            if "loop" in given or loop in _capabilities(transport).loops:
                yield from _lanes(replace(common, transport=transport), given)


def _lanes(case: Case, given: Values) -> Iterator[Case]:
    axes = {"wait": given.get("wait", (None,))}
    for key in _own_settings(case.transport):
        if key in _TRANSPORT_FIELDS:
            axes[key] = _listed(key, given[key]) if key in given else (_TRANSPORT_FIELDS[key],)
    for chosen in itertools.product(*axes.values()):
        yield replace(case, **dict(zip(axes, chosen, strict=True)))


def _settle(case: Case) -> Case:
    """Fill in the remaining defaults, and clear what the case's layer does not use."""
    if case.duration_s is None and case.count is None:
        case = replace(case, duration_s=1.0 if case.layer == MODEL else 0.1)
    if case.layer == STORAGE:
        unused = ("loop", "wait", "payload", "depth", "slots", "rate", "think_time_s", "clients")
        blank: Values = {key: getattr(Case, key) for key in (*unused, "inject", "inject_s")}
        blank |= dict.fromkeys(_TRANSPORT_FIELDS)
        # The store is measured on the host that serves it, unless the keys are only here.
        local = case.peer is None or case.keys is not None
        cpus = case.client_cpus if case.peer and local else case.server_cpus
        return replace(
            case,
            transport=NO_TRANSPORT,
            client_cpus=cpus,
            server_cpus=cpus,
            peer=None if local else case.peer,
            **blank,
        )
    if case.layer == MODEL:
        case = replace(case, loop="python", payload="copy", depth=1, rate=None, think_time_s=0)
    capabilities = _capabilities(case.transport)
    if not capabilities.crosses_processes:
        case = replace(case, server_cpus=case.client_cpus)
    wait = "block" if capabilities.crosses_processes and shares_cpus(case) else "spin"
    message_bytes = workloads.load(case.workload).message_bytes(case)
    return replace(
        case,
        wait=case.wait or (wait if wait in capabilities.waits else capabilities.waits[0]),
        slots=case.slots or max(min(case.depth, 64 * MIB // max(message_bytes, 1)), 2),
    )


def _obstacle(case: Case, free_bytes: int) -> LanebenchError | None:
    try:
        workload = workloads.load(case.workload)
        workload.check(case)
        if case.layer != STORAGE:
            _check_lane(case)
        needed_bytes = lanes.clients_bytes(case) if case.layer != STORAGE else 0
        if not case.peer:
            workload.check_server(case)
            needed_bytes += lanes.server_bytes(case)
        if needed_bytes > free_bytes:
            raise OutOfMemoryError(
                f"the case needs {format_size(needed_bytes)} of memory, and "
                f"{format_size(free_bytes)} are free.",
                "Lower --rows or --value-size." if case.store else "Lower --size or --slots.",
            )
    except LanebenchError as error:
        return error
    return None


def _check_lane(case: Case) -> None:
    name, transport = case.transport, registry.load(case.transport)
    can = transport.capabilities
    if case.peer and not can.crosses_hosts:
        raise ConfigurationError(
            f"{name} cannot reach another host.", "With --peer, use tcp or rdma."
        )
    for flag, value, known in (("--loop", case.loop, can.loops), ("--wait", case.wait, can.waits)):
        if value not in known:
            raise ConfigurationError(f"{name} has no {flag} {value}.", f"Use {' or '.join(known)}.")
    if case.server_threads > case.clients:
        raise ConfigurationError(
            f"{case.server_threads} server threads have only {case.clients} client(s) to serve.",
            "Raise --clients: each is served by one thread.",
        )
    if not can.crosses_processes and (case.clients > 1 or case.layer == MODEL):
        raise ConfigurationError(
            f"{name} runs one client in the server's thread.",
            "Leave out --clients and the model layer, or use another transport.",
        )
    if case.wait == "spin" and can.crosses_processes and shares_cpus(case):
        raise SharedCpuError(
            f"--wait spin needs a CPU for each client and server thread, and they share "
            f"{', '.join(map(str, sorted({*case.client_cpus, *case.server_cpus})))}.",
            "Use --wait block, or give them more CPUs.",
        )
    transport.check(lanes.options_for(case))


def _plan_warnings(values: Values, cases: list[Case]) -> Warnings:
    warnings = [
        ("unused_setting", f"{SETTINGS[name].flag} applies to no case of this run.")
        for name, value in values.items()
        if name not in _ALWAYS_USED
        and not any(
            getattr(case, SETTINGS[name].key) in _listed(SETTINGS[name].key, value)
            for case in cases
        )
    ]
    if "wait" not in values and any(case.wait == "block" and shares_cpus(case) for case in cases):
        warnings.append(("shared_cpu", "the ends share a CPU, so they block in place of spinning."))
    return warnings
