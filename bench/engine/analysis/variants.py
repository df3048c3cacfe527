"""Judges each later variant against the first, with which it took turns."""

from collections.abc import Mapping, Sequence

from lanebench.bench.engine.analysis import names
from lanebench.bench.engine.analysis.compare import (
    CANNOT_TELL,
    Change,
    Comparison,
    compare_variants,
)
from lanebench.bench.engine.analysis.requirements import figure_named
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.plan.product import Plan
from lanebench.bench.engine.record.types import Result, VariantComparison
from lanebench.errors import UsageError

#: The gate could not have seen a regression in this case, so it does not pass.
NOT_JUDGED = "not judged"


class Judge:
    def __init__(self, plan: Plan) -> None:
        given, self._baselines = plan.site.given, plan.baselines
        self.fail_over = given.one(catalogue.FAIL_OVER)
        try:
            self._figures = list(map(figure_named, given.many(catalogue.ON)))
        except UsageError as error:
            raise UsageError(f"--on: {error}") from None

    def settled(self, results: Mapping[Case, Result], step_ns: float) -> bool | None:
        """Whether more trials of these cases would not change the gate. None if there is none."""
        if self.fail_over is None:
            return None
        return self._compare(results, step_ns).settled(self.fail_over)

    def comparisons(
        self, results: Mapping[Case, Result], step_ns: float
    ) -> list[VariantComparison]:
        """`results` are in the order of the record."""
        compared = self._compare(results, step_ns)
        places = {id(result): place for place, result in enumerate(results.values())}
        firsts = {id(each.old): each.old for each in compared.changes}
        named = dict(zip(firsts, names.case_names(list(firsts.values())), strict=True))
        blind = compared.gate(self.fail_over).blind if self.fail_over is not None else ()
        return [
            VariantComparison(
                variant=str(each.new.case.variant),
                case=named[id(each.old)],
                result=places[id(each.new)],
                baseline=places[id(each.old)],
                figure=each.figure.name,
                values=each.values,
                ratio=each.slowdown.value if each.slowdown else None,
                ci95=(each.slowdown.low, each.slowdown.high) if each.slowdown else None,
                verdict=each.verdict,
                **self._gated(each, blind),
            )
            for each in compared.changes
        ]

    def unused_figures(self, results: Sequence[Result]) -> list[str]:
        """The names in --on of figures that no case has."""
        ran = [each for each in results if each.ok]
        return [it.name for it in self._figures if ran and not any(map(it.of, ran))]

    def _compare(self, results: Mapping[Case, Result], step_ns: float) -> Comparison:
        pairs = [
            (results[first], result)
            for case, result in results.items()
            if (first := self._baselines.get(case)) and first in results
        ]
        return compare_variants(pairs, self._figures, step_ns)

    def _gated(self, change: Change, blind: Sequence[tuple[Result, str]]) -> dict[str, str | None]:
        if self.fail_over is None:
            return {"note": change.note}
        outcome = change.against(self.fail_over)
        causes = (why for result, why in blind if result is change.new)
        if outcome == CANNOT_TELL and (cause := next(causes, None)) is not None:
            return {"gate": NOT_JUDGED, "note": cause}
        return {"gate": outcome, "note": change.note}
