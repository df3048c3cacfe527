"""What became of each --require, in sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.bench.requirements import FIGURES
from lanebench.tools.views.labels import lane_name, varying, workload_size

_MOST_NAMED = 10
_SAID = ("layer", "workload", "size_bytes", "value_size_bytes", "batch", "slots")


def case_names(results: Sequence[Result]) -> list[str]:
    """Names that tell these results apart."""
    keys = varying(results, [key for key in (*CONTEST_KEYS, *LANE_KEYS) if key not in _SAID])
    keys += varying([each for each in results if each.get("store")], ["layer"])
    return [
        f"{lane_name(each, keys)}, {each['workload']} {workload_size(each)}" for each in results
    ]


def sentences(record: Mapping[str, Any]) -> list[tuple[bool, str]]:
    """For each requirement, whether it was met, and the words for that."""
    found = []
    for each in record.get("requirements") or ():
        text, broken, checked = each["require"], each["broken"], each["checked"]
        if each["met"]:
            words = [f"{text} is met by all {checked} case(s) that have the figure."]
        elif not checked:
            words = [f"{text} is NOT met: no case has that figure."]
        else:
            names, form = case_names(record["results"]), FIGURES[each["figure"]].format
            words = [f"{text} is NOT met by {len(broken)} of {checked} case(s):"]
            words += [f"  {names[b['result']]}: {form(b['value'])}" for b in broken[:_MOST_NAMED]]
        found.append((each["met"], "\n".join(words)))
    return found
