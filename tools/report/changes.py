"""A comparison of two records: for the terminal, as Markdown for a pull request, and as JSON."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from lanebench.bench.engine.analysis import names
from lanebench.bench.engine.analysis.compare import (
    BETTER,
    CANNOT_TELL,
    WORSE,
    Change,
    Comparison,
    Gate,
)
from lanebench.bench.engine.analysis.elements import (
    ABSENT,
    Column,
    Line,
    Lines,
    Note,
    Outline,
    Section,
    Table,
)
from lanebench.bench.engine.record.types import Result
from lanebench.tools.report import markdown, terminal

_MOST_NAMED = 10
_LONGEST_FACT = 36
_SETTINGS = ("layer", "transport", "workload", "loop", "wait", "depth", "size_bytes")


class View:
    def __init__(self, comparison: Comparison, gate: Gate | None, byline: str) -> None:
        self._comparison, self._gate, self._byline = comparison, gate, byline
        changes = comparison.changes
        results = {id(each.new): each.new for each in changes}
        results |= {id(each): each for each in (*comparison.only_old, *comparison.only_new)}
        found = map(names.one_line, names.case_names(list(results.values())))
        self._names = dict(zip(results, found, strict=True))
        self._by_headline = all(each.figure is each.new.headline for each in changes)

    def text(self, form: str) -> str:
        stream = io.StringIO()
        self.write(stream, form)
        return stream.getvalue()

    def write(self, stream: TextIO, form: str) -> None:
        if form == "json":
            print(json.dumps(self._json(), allow_nan=False), file=stream)
        elif form == "md":
            stream.write(markdown.render(self._outline()))
        else:
            terminal.render(terminal.console(stream), self._outline())

    def blindness(self) -> tuple[str, str]:
        """The cause and the remedy of a gate that could not judge every case."""
        blind = self._gate.blind if self._gate else []
        reasons = "\n  ".join(self._by_reason((self._names[id(r)], why) for r, why in blind))
        count = len({id(result) for result, _ in blind})
        return (
            f"--fail-over cannot judge {count} of OLD's cases.\n  {reasons}",
            "Measure both with the same cases, and for long enough (--repeat, --duration).",
        )

    def _name(self, change: Change) -> str:
        return self._names[id(change.new)] + f" ({change.figure.name})" * (not self._by_headline)

    def _by_reason(self, reasons: Iterable[tuple[str, str]]) -> list[str]:
        cases: dict[str, dict[str, None]] = {}
        for name, reason in reasons:
            cases.setdefault(reason, {})[name] = None
        return [f"{_some(list(found))}: {reason}." for reason, found in cases.items()]

    def _outline(self) -> Outline:
        comparison = self._comparison
        blind = {(id(result), why) for result, why in (self._gate.blind if self._gate else ())}
        noted = [c for c in comparison.changes if c.note and (id(c.new), c.note) not in blind]
        notes = self._by_reason((self._name(each), each.note or "") for each in noted)
        key = (
            "Time is NEW over OLD within a band, so above 1 is worse, for rates too. Each interval "
            f"is at {comparison.confidence * 100:.4g}%, for 95% over the whole table."
        )
        parts = [
            Section("Verdict", [Lines(list(self._verdict()))]),
            Section("Cases", [self._table(key), *map(Note, notes)]),
        ]
        if comparison.host_differences:
            rows = [[_fact(cell) for cell in row] for row in comparison.host_differences]
            parts.append(Section("The hosts differ", [_table(("fact", "OLD", "NEW"), rows, 1)]))
        return Outline("lanebench compare", self._byline, parts)

    def _verdict(self) -> Iterator[Line]:
        comparison, gate = self._comparison, self._gate
        if gate:
            yield from self._gate_lines(gate)
        counts = Counter(change.verdict for change in comparison.changes)
        yield Line(
            ", ".join(f"{counts[name]} {name}" for name in (BETTER, WORSE, CANNOT_TELL)) + "."
        )
        if comparison.changed_cpu:
            facts = ", ".join(f"{fact} {old} to {new}" for fact, old, new in comparison.changed_cpu)
            yield Line(f"The CPU changed ({facts}), which may explain any difference.", "warn")
        said = {id(result) for result, _ in gate.blind} if gate else set()
        for side, results in (("OLD", comparison.only_old), ("NEW", comparison.only_new)):
            if found := [self._names[id(each)] for each in results if id(each) not in said]:
                yield Line(f"Only in {side}: {_some(found)}.", "warn")

    def _gate_lines(self, gate: Gate) -> Iterator[Line]:
        limit = f"by more than {gate.share * 100:g}%"
        for change in gate.regressions[:_MOST_NAMED]:
            how = f"it ran in OLD, and ends in {change.new.status} in NEW"
            if change.slowdown and change.at_least:
                how = (
                    f"{change.slowdown.value:.3g} × the time, and at least {change.at_least:.3g} ×"
                )
            yield Line(f"Regression {limit}: {self._name(change)}: {how}.", "bad")
        if more := gate.regressions[_MOST_NAMED:]:
            yield Line(f"And {len(more):,} more regressions.", "bad")
        for reason in self._by_reason((self._names[id(r)], why) for r, why in gate.blind):
            yield Line(f"Not judged, so the gate fails: {reason}", "bad")
        if gate.passed:
            yield Line(f"No case is shown to be worse {limit}.", "good")
        if gate.doubtful:
            found = _some(list(map(self._name, gate.doubtful)))
            yield Line(f"Perhaps worse {limit}, but within the noise: {found}.", "warn")

    def _table(self, note: str) -> Table:
        def row(change: Change) -> list[str]:
            sides = zip(change.values, (change.old, change.new), strict=True)
            values = [
                names.amount(change.figure, value) if value else ABSENT if side.ok else side.status
                for value, side in sides
            ]
            ratios = [ABSENT, ABSENT]
            if it := change.slowdown:
                ratios = [f"{it.value:.3g} ×", f"{it.low:.3g} to {it.high:.3g}"]
            return [self._name(change), *values, *ratios, change.verdict]

        heads = ("case", "OLD", "NEW", "time", "interval", "verdict")
        return _table(heads, list(map(row, self._comparison.changes)), 1, note)

    def _json(self) -> dict[str, Any]:
        comparison, gate = self._comparison, self._gate

        def case(result: Result) -> dict[str, Any]:
            settings = {key: result.case.values.get(key) for key in _SETTINGS}
            return {"case": self._names[id(result)], **settings, "cpus": result.cpus}

        def change(each: Change) -> dict[str, Any]:
            return case(each.new) | {
                "figure": each.figure.interval_key,
                "old": each.values[0],
                "new": each.values[1],
                "time_ratio": each.slowdown and each.slowdown.value,
                "interval": each.slowdown and [each.slowdown.low, each.slowdown.high],
                "at_least": each.at_least,
                "verdict": each.verdict,
                "regression": gate and each.exceeds(gate.share),
                "note": each.note,
            }

        return {
            "fail_over": gate and gate.share,
            "passed": gate and gate.passed,
            "confidence": comparison.confidence,
            "comparisons": list(map(change, comparison.changes)),
            "not_judged": gate and [case(result) | {"note": why} for result, why in gate.blind],
            "only_old": list(map(case, comparison.only_old)),
            "only_new": list(map(case, comparison.only_new)),
            "host_differences": [
                {"fact": fact, "old": old, "new": new}
                for fact, old, new in comparison.host_differences
            ],
        }


def _table(
    heads: Sequence[str], rows: Sequence[Sequence[str]], naming: int, note: str = ""
) -> Table:
    columns = list(map(Column, heads, zip(*rows, strict=True)))
    return Table(columns[:naming], columns[naming:], note=note)


def _fact(value: object) -> str:
    return names.one_line(value)[:_LONGEST_FACT]


def _some(found: Sequence[str]) -> str:
    more = len(found) - _MOST_NAMED
    return "; ".join(found[:_MOST_NAMED]) + f"; and {more:,} more" * (more > 0)
