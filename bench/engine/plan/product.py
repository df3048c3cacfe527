"""From settings to a plan: the product of the lists, with defaults filled in and limits checked."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lanebench.bench import workloads
from lanebench.bench.engine.case import LAYER, MAX_RATE, Case
from lanebench.bench.engine.layers import LAYERS, Layer
from lanebench.bench.engine.plan import catalogue, needs
from lanebench.bench.engine.plan.batches import question_of
from lanebench.bench.engine.plan.site import Site
from lanebench.bench.engine.plan.variants import paired, variants_of
from lanebench.bench.engine.workload import Input, Warnings, load, spec_of
from lanebench.errors import (
    ConfigurationError,
    InapplicableError,
    LanebenchError,
    UnavailableError,
    UsageError,
)
from lanebench.settings import Role, Setting, declared_in
from lanebench.transports.library import registry
from lanebench.units import MIB

MAX_CASES = 100_000
#: The timed work in a trial of a case that needs long blocks.
_LONG_TRIAL_S = 0.1
_APART = (Case.workload, Case.size_bytes, Case.loop, Case.transport, Case.wait)
_COMMON = [each for each in declared_in(Case) if each not in _APART]

#: The values of each setting, by key.
_Axes = dict[str, tuple[Any, ...]]


class SharedCpuError(ConfigurationError):
    """Spinning where two ends share a CPU. A sweep skips such a case."""


@dataclass(frozen=True)
class Plan:
    site: Site
    cases: tuple[Case, ...]
    #: The cases that cannot run, and why.
    obstacles: Mapping[Case, LanebenchError]
    #: By workload and variant.
    inputs: Mapping[tuple[str, str | None], Input]
    warnings: Warnings
    #: For each case of a later variant, the first variant's case that it is compared with.
    baselines: Mapping[Case, Case] = field(default_factory=dict)

    def input_of(self, case: Case) -> Input:
        return self.inputs[case.workload, case.variant]

    def question_of(self, case: Case) -> object:
        """Cases for which this is equal are compared, and so should take turns."""
        return question_of(self.baselines.get(case, case))


def make_plan(site: Site) -> Plan:
    """Settings with which no lane can run are bad usage. A missing package or device is not."""
    plans: dict[str, Plan] = {}
    for variant in variants_of(site.given):
        try:
            plans[variant.name] = _plan(site.with_flags(variant.flags), variant.name)
        except UsageError as error:
            raise UsageError(f"--variant {variant.name}: {error}") from None
    if not plans:
        return _plan(site, None)
    groups = list(paired({name: plan.cases for name, plan in plans.items()}))
    return Plan(
        site,
        tuple(itertools.chain(*groups)),
        {case: error for plan in plans.values() for case, error in plan.obstacles.items()},
        {key: given for plan in plans.values() for key, given in plan.inputs.items()},
        [warning for plan in plans.values() for warning in plan.warnings],
        {case: first for first, *later in groups for case in later},
    )


def _plan(site: Site, variant: str | None) -> Plan:
    names = _workloads(site)
    grids = [axes | {Case.variant.key: (variant,)} for name in names for axes in _grids(site, name)]
    if not grids:
        raise UsageError(
            f"{', '.join(names)} cannot run at the layer {', '.join(site.given.many(LAYER))}.",
            f"Use --workload {_with_most_layers()}, or leave --layer out.",
        )
    if site.places * sum(_size(site, axes) for axes in grids) > MAX_CASES:
        raise UsageError(f"the plan has over {MAX_CASES:,} cases.", "Shorten the lists.")
    inputs: dict[tuple[str, str | None], Input] = {}
    cases: dict[Case, None] = {}
    dropped: list[InapplicableError] = []
    for draft in (draft for axes in grids for draft in _drafts(site, axes, dropped)):
        workload = load(draft.workload)
        if (key := (draft.workload, variant)) not in inputs:
            judged = catalogue.REQUIRE in site.given
            inputs[key] = replace(workload.read_input(draft), whole=judged)
        given = inputs[key]
        cases[case := _complete(site, draft, given)] = None
        cases |= dict.fromkeys(_companions(site, draft, case, given))
        if case.search:  # this raises if there is nothing to turn
            workload.pace(case, given)
    if dropped and not cases:
        raise UsageError(str(dropped[0]))
    found = {case: _obstacle(site, case) for case in cases}
    obstacles = site.reconsider(cases, {case: error for case, error in found.items() if error})
    if len(obstacles) == len(cases):
        for error in obstacles.values():
            if not isinstance(error, UnavailableError):
                raise UsageError(str(error))
    warnings = [*_unused(site, list(cases)), *site.warnings(cases)]
    return Plan(site, tuple(cases), obstacles, inputs, warnings)


def has_long_blocks(case: Case, local: bool) -> bool:
    """Several threads start unevenly, a network needs time to fill, and a pace time to show."""
    return not local or bool(case.rate or case.search) or max(case.clients, case.server_threads) > 1


def _workloads(site: Site) -> tuple[str, ...]:
    if names := site.given.many(Case.workload, site.defaults().get(Case.workload)):
        return names
    for name in reversed(workloads.NAMES):
        if any(each in site.given for each in load(name).implied_by):
            return (name,)
    return (workloads.DEFAULT,)


def _with_most_layers() -> str:
    return max(workloads.NAMES, key=lambda name: len(load(name).layers))


def _grids(site: Site, name: str) -> Iterator[_Axes]:
    """One for each layer. Lanes vary fastest, so that cases to be compared stand together."""
    workload, given = load(name), site.given
    defaults = {**workload.defaults, **site.defaults()}
    # A transport with only a Python loop can be ranked only against others under that loop.
    transports = given.many(Case.transport, defaults[Case.transport])
    python_only = any("native" not in needs.capabilities(each).loops for each in transports)
    defaults.setdefault(Case.loop, "native,python" if python_only else "native")
    settings = (Case.loop, *workload.settings, *_COMMON, *site.settings, Case.transport, Case.wait)
    axes = {each.key: given.many(each, defaults.get(each)) or (None,) for each in settings}
    for layer in _layers(site, defaults.get(LAYER), workload.layers):
        fixed = {LAYER.key: layer.name, Case.workload.key: name, **layer.fixed}
        yield axes | {key: (value,) for key, value in fixed.items()}


def _layers(site: Site, default: str | None, possible: tuple[Layer, ...]) -> list[Layer]:
    wanted = [LAYERS[name] for name in site.given.many(LAYER, default)] or possible
    return [layer for layer in wanted if layer in possible]


def _lane_axes(site: Site, lanes: list[str], *others: Setting[Any]) -> _Axes:
    settings = (*others, *(each for lane in lanes for each in catalogue.of_transport(lane)))
    return {each.key: site.given.many(each) or (None,) for each in settings}


def _size(site: Site, axes: _Axes) -> int:
    def count(some: _Axes) -> int:
        return math.prod(map(len, some.values()))

    lanes = sum(count(_lane_axes(site, [name])) for name in axes["transport"])
    return count(axes) // len(axes["transport"]) * lanes


def _product(axes: _Axes) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*axes.values()))


def _drafts(site: Site, axes: _Axes, dropped: list[InapplicableError]) -> Iterator[Case]:
    """The cases of a grid, not yet settled. Why any cannot exist is added to `dropped`."""
    chosen = len(axes["loop"]) == 1 or Case.loop in site.given
    for draft in map(Case, _product(axes)):
        if chosen or draft.loop in needs.capabilities(draft.transport).loops:
            workload = load(draft.workload)
            try:
                narrowed = workload.narrow(draft)
            except InapplicableError as error:
                dropped.append(error)
                continue
            for case in site.place(narrowed):
                extra = _lane_axes(site, case.lanes, *workload.extra_settings(case))
                yield from (case.replace(**own) for own in _product(extra))


def _complete(site: Site, draft: Case, given: Input) -> Case:
    workload = load(draft.workload)
    return workload.complete(_settle(site, workload.settle(draft, given), given), given)


def _companions(site: Site, draft: Case, case: Case, given: Input) -> Iterator[Case]:
    """A variant gets none, since its cases are paired one by one with those of the others."""
    if case.variant:
        return
    for transport, wait in load(case.workload).companions(case, draft.wait is None):
        foreign = catalogue.of_transport(draft.transport) if transport != draft.transport else []
        lane = {each.key: None for each in foreign} | {"transport": transport, "wait": wait}
        if not _obstacle(site, companion := _complete(site, draft.replace(**lane), given)):
            yield companion


def _settle(site: Site, case: Case, given: Input) -> Case:
    """Fill in the defaults that follow from the rest."""
    if not case.rate:
        case = case.replace(arrivals=None)
    if not case.has_lane:
        # The store is measured on the host that serves it, unless the user's file is needed.
        # A program runs where it would with a lane.
        program = case.layer.is_program
        local = program or case.peer is None or bool(given.data)
        cpus = case.client_cpus if program or (case.peer and local) else case.server_cpus
        case = case.replace(client_cpus=cpus, server_cpus=cpus, peer=None if local else case.peer)
    elif case.lanes:
        if not needs.has_server(case):
            case = case.replace(server_cpus=case.client_cpus)
        waits = needs.capabilities(case.lanes[0]).waits
        spec = spec_of(case)
        wait = "block" if site.shares_cpus(case) else spec.usual_wait
        case = case.replace(
            wait=case.wait or (wait if wait in waits else waits[0]),
            slots=case.slots or max(min(case.depth, 64 * MIB // max(spec.message_bytes, 1)), 2),
        )
    if case.duration_s is None and case.count is None:
        # To start a trial's processes takes longer than its blocks, of which a gate needs many.
        gated = catalogue.FAIL_OVER in site.given
        least_s = _LONG_TRIAL_S * (gated or has_long_blocks(case, site.cast(case).local))
        case = case.replace(duration_s=max(case.layer.duration_s, least_s))
    if case.rate == MAX_RATE:
        case = case.replace(rate=None, search=True)
    if catalogue.FAIL_OVER in site.given:  # a gate stops when it has its answer
        case = case.replace(precision=None)
    return case.replace(precision=None, max_time_s=None) if case.repeat else case


def _obstacle(site: Site, case: Case) -> LanebenchError | None:
    try:
        load(case.workload).check(case)
        for lane in case.lanes:
            _check_lane(site, case, lane)
        site.check(case)
    except LanebenchError as error:
        return error
    return None


def _check_lane(site: Site, case: Case, name: str) -> None:
    can = registry.load(name).capabilities
    if not (can.messages or spec_of(case).one_sided):
        raise InapplicableError(
            f"{name} has only regions, and this case sends messages.",
            "Use a one-sided workload on it: see docs/engines.md.",
        )
    for flag, value, known in (("--loop", case.loop, can.loops), ("--wait", case.wait, can.waits)):
        if value not in known:
            raise ConfigurationError(f"{name} has no {flag} {value}.", f"Use {' or '.join(known)}.")
    if case.server_threads > case.clients:
        raise ConfigurationError(
            f"{case.server_threads} server threads have only {case.clients} client(s) to serve.",
            "Raise --clients: each is served by one thread.",
        )
    if not can.crosses_processes and (case.clients > 1 or case.layer.is_program):
        raise ConfigurationError(
            f"{name} runs one client in the server's thread.",
            "Leave out --clients and the model layer, or use another transport.",
        )
    if case.wait == "spin" and site.shares_cpus(case):
        cpus = ", ".join(map(str, sorted({*case.client_cpus, *case.server_cpus})))
        raise SharedCpuError(
            "--wait spin needs a CPU for each client and server thread, and they share "
            f"{cpus or 'too few'}.",
            "Use --wait block, or give them more CPUs.",
        )


def _unused(site: Site, cases: list[Case]) -> Iterator[tuple[str, str]]:
    given = site.given

    def used(setting: Setting[Any], cases: list[Case]) -> bool:
        if (known := site.uses(setting, cases)) is not None:
            return known
        if Role.ADJUSTED in setting.role and not set(setting.replaces) & set(given.raw):
            return any(case.get(setting) for case in cases)
        values = given.many(setting)
        if MAX_RATE in values and any(case.search for case in cases):
            return True
        return Role.RUN in setting.role or any(case.get(setting) in values for case in cases)

    by_workload: dict[str, list[Case]] = {}
    for case in cases:
        by_workload.setdefault(case.workload, []).append(case)
    for setting in map(given.known.__getitem__, given.raw):
        if not used(setting, cases):
            yield "unused_setting", f"{setting.flag} applies to no case of this run."
        # A user expects these of every workload, unlike a flag that belongs to one.
        elif ignoring := [
            it for it, own in by_workload.items() if site.uses(setting, own) is False
        ]:
            yield "unused_setting", f"{setting.flag} does not apply to {' or '.join(ignoring)}."
