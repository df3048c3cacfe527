"""A comparison of OLD and NEW: for the terminal, as Markdown for a pull request, and as JSON."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from lanebench.bench.engine.analysis import doubts, names
from lanebench.bench.engine.analysis.compare import (
    BETTER,
    CANNOT_TELL,
    OVER,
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
from lanebench.bench.engine.analysis.faster import Noise
from lanebench.bench.engine.analysis.scope import counted
from lanebench.bench.engine.record.types import Result
from lanebench.tools.report import markdown, terminal

_MOST_NAMED, _MOST_ALIKE = 10, 3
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
            "Measure the same cases on both sides, on CPUs that nothing else uses, and for longer "
            "(--max-time, --repeat).",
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
            "NEW/OLD is NEW's figure over OLD's, where both met the CPUs in the same state: above "
            "1 is worse for a time, and better for a rate. Each interval is of that ratio, and "
            "they all hold together at 95%."
        )
        parts = [
            Section("Verdict", [Lines([*self._verdict(), *self._noise()])]),
            Section("Cases", [self._table(key), *map(Note, notes)]),
        ]
        if warnings := list(self._warning_lines()):
            parts.append(Section("Warnings", [Lines(warnings)]))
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
            yield Line(f"Regression {limit}: {self._name(change)}: {_harm(change)}.", "bad")
        if more := gate.regressions[_MOST_NAMED:]:
            yield Line(f"And {len(more):,} more regressions.", "bad")
        for reason in self._by_reason((self._names[id(r)], why) for r, why in gate.blind):
            yield Line(f"Not judged, so the gate fails: {reason}", "bad")
        if gate.passed:
            sure = "shown to be " * bool(gate.unsure)
            yield Line(f"No case is {sure}worse {limit}.", "good")
        if gate.unsure:
            found = _some(list(map(self._name, gate.unsure)))
            yield Line(f"Cannot tell whether these are worse {limit}: {found}.", "warn")

    def _noise(self) -> Iterator[Line]:
        """What the intervals rest on, and how to make them narrower."""
        comparison = self._comparison
        noises = Counter(each.tested.noise for each in comparison.changes if each.tested)
        if Noise.RUNS in noises:
            old, new = (counted(len(side), "run") for side in comparison.runs)
            yield Line(f"The noise is the spread between whole runs: {old} of OLD, {new} of NEW.")
            times = [[each.started or "" for each in side] for side in comparison.runs]
            if min(map(len, times)) > 1 and max(map(min, times)) > min(map(max, times)):
                text = (
                    "All the runs of one side were made before those of the other, so a slow "
                    "change in the host would look like a change in NEW. Alternate them if you can."
                )
                yield Line(text, "warn")
        guessed = [c for c in comparison.changes if c.tested and c.tested.noise is Noise.ALLOWANCE]
        if widths := [it.high / it.value for each in guessed if (it := each.slowdown)]:
            which = f" of {_some(list(map(self._name, guessed)))}" * (len(noises) > 1)
            text = (
                f"There are too few runs{which} to show how this host drifts, so a change of under "
                f"{min(widths):.2g} × cannot be told from drift. To see smaller ones, compare "
                "folders of five runs a side, or use `lanebench run --variant`."
            )
            yield Line(text, "warn")

    def _warnings(self) -> dict[doubts.Problem, list[str]]:
        """Every warning of every run, with the sides that gave it."""
        found: dict[doubts.Problem, list[str]] = {}
        for side, records in zip(("OLD", "NEW"), self._comparison.runs, strict=True):
            for problem in dict.fromkeys(it for each in records for it in doubts.warnings(each)):
                found.setdefault(problem, []).append(side)
        return found

    def _warning_lines(self) -> Iterator[Line]:
        seen = Counter[tuple[str, str]]()
        for (code, where, message), sides in self._warnings().items():
            seen[code, who := " and ".join(sides)] += 1
            if seen[code, who] <= _MOST_ALIKE:
                yield Line(f"{who}{f' ({where})' * bool(where)}: {message}", "warn", code)
        for (code, who), count in seen.items():
            if count > _MOST_ALIKE:
                yield Line(f"{who}: --json lists {count - _MOST_ALIKE:,} more.", "warn", code)

    def _table(self, note: str) -> Table:
        def row(change: Change) -> list[str]:
            sides = zip(change.values, (change.old, change.new), strict=True)
            values = [
                names.amount(change.figure, value) if value else ABSENT if side.ok else side.status
                for value, side in sides
            ]
            ratios = [ABSENT, ABSENT]
            if it := change.ratio:
                ratios = [f"{it.value:.3g} ×", f"{it.low:.3g} to {it.high:.3g}"]
            return [self._name(change), *values, *ratios, change.verdict]

        heads = ("case", "OLD", "NEW", "NEW/OLD", "interval", "verdict")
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
                "ratio": each.ratio and each.ratio.value,
                "ci95": each.ratio and [each.ratio.low, each.ratio.high],
                "noise": each.tested and each.tested.noise.value,
                "time_ratio": each.slowdown and each.slowdown.value,
                "interval": each.slowdown and [each.slowdown.low, each.slowdown.high],
                "at_least": each.at_least,
                "verdict": each.verdict,
                "gate": gate and each.against(gate.share),
                "regression": gate and each.against(gate.share) == OVER,
                "note": each.note,
            }

        return {
            "fail_over": gate and gate.share,
            "passed": gate and gate.passed,
            "confidence": comparison.confidence,
            "runs": dict(zip(("old", "new"), map(len, comparison.runs), strict=True)),
            "warnings": [
                {"side": side.lower(), "code": code, "cases": where or None, "message": message}
                for (code, where, message), sides in self._warnings().items()
                for side in sides
            ],
            "comparisons": list(map(change, comparison.changes)),
            "not_judged": gate and [case(result) | {"note": why} for result, why in gate.blind],
            "only_old": list(map(case, comparison.only_old)),
            "only_new": list(map(case, comparison.only_new)),
            "host_differences": [
                {"fact": fact, "old": old, "new": new}
                for fact, old, new in comparison.host_differences
            ],
        }


def _harm(change: Change) -> str:
    """How a regression shows, in the direction of its own figure."""
    if not (change.ratio and change.at_least):
        failed = f"it ran in OLD, and ends in {change.new.status} in NEW"
        return change.note or failed if change.new.ok else failed
    bound = f"at least {change.at_least:.3g}"
    if not change.figure.lower_is_better:
        bound = f"at most {1 / change.at_least:.3g}"
    return f"NEW's {change.figure.name} is {change.ratio.value:.3g} × OLD's, and {bound} ×"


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
