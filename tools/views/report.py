"""Everything that a report says about a record, before it is given a format."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.bench.case import MODEL, PS, STORAGE, TRANSPORT
from lanebench.bench.recommend import Recommendation, recommendations
from lanebench.tools.views import fairness, findings, tables
from lanebench.tools.views.labels import listed

#: What each layer measures, from the lowest up.
LAYERS = {
    TRANSPORT: "Messages between two processes, with no work behind them.",
    STORAGE: "The store alone, with no transport.",
    PS: "The store behind a transport: adds dispatch, serialisation and copies.",
    MODEL: "A whole training step: adds ID preparation, pooling, backward, the update and Python.",
}
_MOST_RECOMMENDATIONS = 12


@dataclass(frozen=True)
class Report:
    #: The run's goal, or else what it compared.
    title: str
    #: Names and values: when, where and with what it ran.
    facts: Sequence[tuple[str, str]]
    findings: Sequence[findings.Finding]
    recommendations: Sequence[Recommendation]
    #: The tables of each layer.
    layers: Mapping[str, Sequence[tables.Section]]
    failures: Sequence[tuple[str, str, str]]
    checks: Sequence[fairness.Check]
    warnings: Sequence[tuple[str, str, str]]
    command: str

    @property
    def results(self) -> list[Mapping[str, Any]]:
        """Those that were measured."""
        sections = (section for layer in self.layers.values() for section in layer)
        return [result for section in sections for result in section.results]


def build(record: Mapping[str, Any]) -> Report:
    results, command = record["results"], record.get("command") or ""
    layers: dict[str, list[tables.Section]] = {layer: [] for layer in LAYERS}
    for section in tables.sections(results):
        layers.setdefault(section.layer, []).append(section)
    return Report(
        record.get("goal") or _subject(results),
        [(name, str(value)) for name, value in _facts(record) if value],
        findings.findings(results),
        recommendations(results)[:_MOST_RECOMMENDATIONS],
        {layer: sections for layer, sections in layers.items() if sections},
        tables.failures(results),
        fairness.checklist(record),
        tables.warnings(record),
        command if isinstance(command, str) else shlex.join(command),
    )


def pinning(advice: Recommendation) -> str:
    """The lines that put a recommendation to use."""
    return "\n".join([f"lanebench run {advice.flags}", *advice.taskset])


def _subject(results: Sequence[Mapping[str, Any]]) -> str:
    workloads, transports = (
        listed([name for name in dict.fromkeys(r.get(key) for r in results) if name and name != no])
        for key, no in (("workload", None), ("transport", "none"))
    )
    return " over ".join(filter(None, (workloads, transports))) or "No results"


def _facts(record: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    yield "Started", record.get("started")
    if record.get("complete") is False:
        yield "State", "interrupted, so cases or trials are missing"
    hosts = record.get("hosts") or []
    for host in hosts if isinstance(hosts, list) else [hosts]:
        parts = (
            host.get("name"),
            host.get("cpu_model"),
            host.get("allowed_cpus") and f"CPUs {host['allowed_cpus']}",
            host.get("kernel") and f"Linux {host['kernel']}",
            "emulated" if host.get("emulated") else host.get("virtual") and "virtual machine",
        )
        name = "Peer" if host.get("role") == "peer" else "Host"
        yield name, ", ".join(str(part) for part in parts if part)
    git = record.get("git")
    if isinstance(git, dict) and git.get("commit"):
        dirty = ", with uncommitted changes" * bool(git.get("dirty"))
        yield "Commit", f"{git['commit']!s:.12} on {git.get('branch')}{dirty}"
    yield "lanebench", record.get("lanebench")
