"""What a report says of variants: the gate's answer, each change, and a pull request's comment."""

from collections.abc import Iterator, Sequence

from lanebench.bench.engine.analysis import doubts, names
from lanebench.bench.engine.analysis.compare import BETTER, CANNOT_TELL, OVER, WORSE
from lanebench.bench.engine.analysis.elements import (
    Element,
    Line,
    Lines,
    Outline,
    Section,
    Table,
    column,
)
from lanebench.bench.engine.analysis.scope import counted
from lanebench.bench.engine.analysis.variants import NOT_JUDGED
from lanebench.bench.engine.record.figures import all_figures
from lanebench.bench.engine.record.types import Record, VariantComparison

#: The file in a record's folder that holds `for_pull_request`.
COMMENT = "comparison.md"
_MOST_NAMED = 6
#: From this ratio on, a factor is easier to read than a percentage.
_TWICE = 2


def with_gate(record: Record, outcome: str) -> list[VariantComparison]:
    return [each for each in record.comparisons if each.gate == outcome]


def answer(record: Record) -> list[Line]:
    """The gate's verdict if there is a gate, and then how each variant differs from the first."""
    if not record.comparisons:
        return []
    lines = list(_gate(record)) if record.fail_over is not None else []
    for variant in dict.fromkeys(each.variant for each in record.comparisons):
        own = [each for each in record.comparisons if each.variant == variant and each.ratio]
        if any(each.gate != OVER for each in own):  # or the gate has said it all
            lines.append(Line(_summary(record, variant, own), "strong"))
    return lines


def elements(record: Record) -> Iterator[Element]:
    if not (rows := [each for each in record.comparisons if any(each.values)]):
        return

    def value(row: VariantComparison, side: int) -> str | None:
        figure, number = all_figures().get(row.figure), row.values[side]
        return names.amount(figure, number) if figure and number else None

    first = _baseline(record)
    naming = [
        column("case", rows, lambda row: row.case),
        column("variant", rows, lambda row: row.variant),
        column("by", rows, lambda row: row.figure.replace("_per_", "/")),
    ]
    figures = [
        column(first, rows, lambda row: value(row, 0), 2),
        column("the variant", rows, lambda row: value(row, 1), 2),
        column("change in time", rows, lambda row: _change(row.ratio) if row.ratio else None),
        column("interval", rows, _interval),
        column("verdict", rows, lambda row: row.verdict if row.ratio else "not judged"),
    ]
    note = (
        f"The change is how much longer the variant takes than {first}, while the two took "
        "turns. Each interval is of that change, and they all hold together at 95%."
    )
    unjudged = dict.fromkeys(f"Not judged: {it.note}." for it in rows if it.note and not it.ratio)
    yield Table(naming, figures, title="Variants", note=" ".join([note, *unjudged]))


def for_pull_request(record: Record) -> Outline:
    words = [Line(text or "as it is", tag=name) for name, text in record.variants.items()]
    warnings = [
        Line(f"{each.where}: " * bool(each.where) + each.message, "warn", each.kind)
        for each in (*doubts.failures(record.results), *doubts.warnings(record))
    ]
    sections = [
        Section("Verdict", [Lines(answer(record)), *elements(record)]),
        Section("Variants", [Lines(words)]),
        *[Section("Warnings", [Lines(warnings)])] * bool(warnings),
    ]
    unfinished = " The run was interrupted." * (not record.complete)
    return Outline("lanebench", f"{_baseline(record)} is the baseline.{unfinished}", sections)


def _gate(record: Record) -> Iterator[Line]:
    limit = f"slower than {_baseline(record)} by more than {100 * (record.fail_over or 0):g}%"
    over, blind = with_gate(record, OVER), with_gate(record, NOT_JUDGED)
    unsure = [each for each in with_gate(record, CANNOT_TELL) if each.ratio]
    for each in over[:_MOST_NAMED]:
        how = f"{_change(each.ratio)} ({_interval(each)})" if each.ratio else each.note
        yield Line(f"{each.variant} is {limit} on {_name(each)}: {how}.", "bad", "FAIL")
    if more := over[_MOST_NAMED:]:
        yield Line(f"The table has {counted(len(more), 'more regression')}.", "bad")
    for cause in dict.fromkeys(each.note for each in blind):
        which = _some([each for each in blind if each.note == cause])
        yield Line(f"The gate cannot judge {which}: {cause}.", "bad", "FAIL")
    if not (over or blind) and record.complete:
        shown = "shown to be " * bool(unsure)
        yield Line(f"No variant is {shown}{limit}.", "good", "PASS")
    if unsure or any(each.ratio for each in blind):
        which = f"The noise could hide such a change on {_some(unsure)}. " * bool(unsure)
        yield Line(f"{which}To see more, raise --max-time or use quieter CPUs.", "warn")


def _summary(record: Record, variant: str, own: Sequence[VariantComparison]) -> str:
    first, said = _baseline(record), []
    for verdict, word, pick in ((WORSE, "slower", max), (BETTER, "faster", min)):
        if some := [each for each in own if each.verdict == verdict]:
            most = pick(some, key=lambda each: each.ratio or 1)
            where = f" in {len(some):,} of {counted(len(own), 'comparison')}, most" * bool(some[1:])
            change = f"{_change(most.ratio or 1)} in time ({_interval(most)})"
            said.append(f"{word} than {first}{where} on {_name(most)}: {change}")
    if said:
        return f"{variant} is {'; and '.join(said)}."
    widest = max(own, key=lambda each: each.ci95[1] / each.ci95[0] if each.ci95 else 0)
    where = f"At the widest, on {_name(widest)}, its" if own[1:] else "Its"
    return f"{variant} cannot be told from {first}. {where} time differs by {_interval(widest)}."


def _baseline(record: Record) -> str:
    return next(iter(record.variants), "the baseline")


def _name(row: VariantComparison) -> str:
    return f"{row.case} ({row.figure})"


def _some(rows: Sequence[VariantComparison]) -> str:
    return names.listed([f"{each.variant}'s {_name(each)}" for each in rows], _MOST_NAMED)


def _change(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if ratio < _TWICE else f"{ratio:.3g} ×"


def _interval(row: VariantComparison) -> str | None:
    if row.ci95 and row.ci95[1] >= _TWICE:
        return "{:.3g} to {:.3g} ×".format(*row.ci95)
    return " to ".join(map(_change, row.ci95)) if row.ci95 else None
