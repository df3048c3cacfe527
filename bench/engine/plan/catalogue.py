"""Every setting, gathered from its owner: the engine, a workload, a transport or a plug-in."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from lanebench.bench import workloads
from lanebench.bench.engine import workload
from lanebench.bench.engine.case import CLUSTER, LAYER, Case
from lanebench.errors import LanebenchError, UsageError
from lanebench.settings import PATH, TEXT, Kind, Role, Setting, choice, declared_in
from lanebench.transports.library import registry


def _pair(text: str) -> tuple[tuple[int], tuple[int]]:
    parts = [part.strip() for part in text.split(",")]
    if len(parts) != 2 or not all(part.isdecimal() and len(part) < 9 for part in parts):
        raise UsageError(f"cannot read {text!r} as two CPUs.", "Write CLIENT,SERVER, like 0,1.")
    return (int(parts[0]),), (int(parts[1]),)


def _inject(text: str) -> tuple[str | None, float]:
    stage, equals, time = text.partition("=")
    if not equals:
        raise UsageError(f"cannot read {text!r} as STAGE=TIME.", "Write it like copy=10us.")
    return Case.inject.read(stage)[0], Case.inject_s.read(time)[0]


# fmt: off
CPUS = Setting(
    "cpus", Kind[Any]("CLIENT,SERVER", tuple, _pair), "The two CPUs. [cores that share a cache]",
    role=Role.RUN, many=False, sets=(Case.client_cpus, Case.server_cpus),
    replaces=("client_cpus", "server_cpus"))
INJECT = Setting(
    "inject", Kind[Any]("STAGE=TIME", tuple, _inject), "Add a busy delay to slot, sync or copy.",
    role=Role.RUN, many=False, sets=(Case.inject, Case.inject_s))
REQUIRE = Setting(
    "require", Kind[str]("LIMIT", str, str), "Exit 3 unless every case meets it, like 'p99<5us'.",
    role=Role.RUN)
VARIANT = Setting(
    "variant", Kind[str]("NAME:WORDS", str, str),
    "Repeat it to compare builds or settings. WORDS: a Python, VAR=VALUE, flags.",
    role=Role.RUN, repeats=True)
FAIL_OVER = Setting(
    "fail_over", Case.precision.kind, "Exit 3 if a variant is surely slower by more than this.",
    limits=(0, 100), role=Role.RUN, many=False)
ON = Setting(
    "on", Kind[str]("FIGURES", str, str), "Compare variants by these, like p50,p99. [p50 or rate]",
    role=Role.RUN)
OF_VARIANTS = (VARIANT, FAIL_OVER, ON)
EXPECT_PATH = Setting(
    "expect_path", Kind[str]("NAME", str, str.strip),
    "Fail a lane unless this carried its bytes, like rc_mlx5 or verbs.", role=Role.RUN)
TOKEN_FILE = Setting(
    "token_file", PATH, "The peer's token. [$LANEBENCH_TOKEN]",
    role=Role.RUN | Role.FILE, many=False)
GOAL = Setting(
    "goal", TEXT, "What the run is meant to find out, for the record.", role=Role.RUN, many=False)
OUT = Setting(
    "out", Kind[str]("DIR", str, str), "Where the record goes. [results/DATE-TIME]",
    role=Role.RUN, many=False)
# fmt: on


def choice_of_workloads(names: list[str], default: str) -> Setting[str]:
    """The --workload flag of a command that offers these."""
    return replace(Case.workload, kind=choice(*names), help=f"{', '.join(names)}. [{default}]")


def _declared_by(transport: str) -> tuple[Setting[Any] | str, ...]:
    """None for a transport that fails to load, which costs only its own lane."""
    try:
        return registry.load(transport).settings
    except LanebenchError:
        return ()


@functools.cache
def of_run() -> Mapping[str, Setting[Any]]:
    """By name. Owners that choose one name share its flag."""
    named_workload = choice_of_workloads(list(workloads.NAMES), workloads.DEFAULT)
    settings = [named_workload if each is Case.workload else each for each in declared_in(Case)]
    settings += [CPUS, INJECT, LAYER]
    every = list(map(workload.load, workloads.NAMES))
    settings += [each for owner in every for each in owner.settings]
    settings += [each for owner in every for each in owner.extra_settings(None)]
    settings += [*OF_VARIANTS, REQUIRE, EXPECT_PATH, TOKEN_FILE, GOAL, OUT]
    for transport in registry.names():
        settings += [each for each in _declared_by(transport) if isinstance(each, Setting)]
    named: dict[str, Setting[Any]] = {}
    for setting in settings:
        if setting.help:
            named.setdefault(setting.name, setting)
    return named


@functools.cache
def of_transport(name: str) -> list[Setting[Any]]:
    """Its own, and those of other transports that it names."""
    named = (of_run().get(each) if isinstance(each, str) else each for each in _declared_by(name))
    return [each for each in named if each and Role.CASE not in each.role]


@functools.cache
def of_cases() -> Mapping[str, Setting[Any]]:
    """Those that a result holds, by key."""
    own = (each for name in workloads.NAMES for each in workload.load(name).settings)
    settings = (LAYER, *declared_in(Case), *of_run().values(), *own, *CLUSTER)
    return {each.key: each for each in settings if Role.RUN not in each.role}


@functools.cache
def with_role(role: Role) -> list[Setting[Any]]:
    """The settings of cases that have any of these roles."""
    return [each for each in of_cases().values() if each.role & role]


def read_case(values: Mapping[str, Any]) -> Case:
    """From a record or the network. A plain value of a setting that is unknown here is kept."""
    checked = {}
    for key, value in values.items():
        setting = of_cases().get(key)
        kind = setting.kind.type if setting else str | bool | int | float
        try:
            checked[key] = msgspec.convert(value, kind | None)
            if setting and value is not None:
                setting.check(value)
        except (msgspec.ValidationError, UsageError) as error:
            raise UsageError(f"{key:.40}: {error}") from None
    for setting in (
        LAYER,
        Case.workload,
        Case.transport,
        Case.size_bytes,
        Case.depth,
        Case.clients,
    ):
        if checked.get(setting.key) is None:
            raise UsageError(f"{setting.key} is missing.")
    return Case(checked)
