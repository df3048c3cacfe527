"""How much of one layer's speed survives in the next. It is never called a speedup."""

from collections.abc import Sequence

from lanebench.bench.engine.layers import Layer
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.workload import load


def add_retention(results: Sequence[Result]) -> None:
    """Set `retention`, `retention_of` and `retention_note` where the layer below was measured."""
    # A paced case shows the rate that was asked for, and not what its layer can do.
    measured = [
        result
        for result in results
        if result.keys_per_s and not (result.case.rate or result.case.search)
    ]
    for layer in {result.case.layer for result in measured}:
        bases: dict[object, list[Result]] = {}
        for result in measured:
            if result.case.layer is layer.below:
                bases.setdefault(_key(result, layer), []).append(result)
        for result in measured:
            if result.case.layer is layer and (matches := bases.get(_key(result, layer))):
                _retain(result, min(matches, key=lambda base: len(_differences(result, base))))


def _key(result: Result, layer: Layer) -> object:
    """The operation, value size, distribution and scale: without these equal there is no ratio."""
    case = result.case
    workload, below = load(case.workload), layer.below or layer
    extra = workload.extra_settings(case.replace(layer=below.name))
    own = [setting.key for setting in (*workload.settings, *extra)]
    keys = (*own, *layer.same_below)
    return case.workload, case.variant, result.emulated, *map(case.values.get, keys)


def _differences(result: Result, base: Result) -> list[str]:
    ours, theirs = result.case.values, base.case.values
    return [
        f"{key} is {ours.get(key)} here and {theirs.get(key)} at {base.case.layer}"
        for key in result.case.layer.near_below
        if ours.get(key) != theirs.get(key)
    ]


def _retain(result: Result, base: Result) -> None:
    assert result.keys_per_s and base.keys_per_s
    result.retention, result.retention_of = (
        result.keys_per_s / base.keys_per_s,
        base.case.layer.name,
    )
    notes = _differences(result, base)
    if result.retention > 1:
        notes.append(
            "above 1 does not make this layer faster; the layers are timed differently: "
            + result.case.layer.above_one
        )
    result.retention_note = "; ".join(notes) or None
