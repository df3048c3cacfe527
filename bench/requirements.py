"""--require: absolute limits on a run's figures, such as p99<5us."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.errors import UsageError, suggest
from lanebench.units import (
    format_bandwidth,
    format_count,
    format_time,
    parse_count,
    parse_size,
    parse_time,
)

Result = Mapping[str, Any]

_FORM = re.compile(r"([^<>=]+)(<=|>=|<|>)([^<>=]+)")
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Figure:
    path: tuple[str, ...]
    parse: Callable[[str], float]
    format: Callable[[float], str]

    def of(self, result: Result) -> float | None:
        value: Any = result
        for key in self.path:
            value = (value or {}).get(key)
        return None if value is None else float(value)


def _time_ns(text: str) -> float:
    if text[-1].isdigit():  # it would be read as seconds, and so always be met
        raise UsageError(f"the time {text!r} has no unit.", f"Write {text}us or {text}ns.")
    return round(parse_time(text) * 1e9, 3)


def _number(text: str) -> float:
    text = text.removesuffix("/s")
    return float(text) if re.fullmatch(r"[0-9]*\.[0-9]+", text) else parse_count(text)


FIGURES = {
    **{
        name: Figure(("latency_ns", name), _time_ns, format_time)
        for name in ("mean", "p50", "p99", "p999", "max")
    },
    "cpu": Figure(("cpu_ns_per_op",), _time_ns, format_time),
    "ops_per_s": Figure(("ops_per_s",), _number, format_count),
    "keys_per_s": Figure(("keys_per_s",), _number, format_count),
    "bytes_per_s": Figure(
        ("bytes_per_s",), lambda text: parse_size(text.removesuffix("/s")), format_bandwidth
    ),
    "retention": Figure(("retention",), _number, "{:.3g}".format),
}
_ALIASES = {"p99.9": "p999", "median": "p50", "cpu_ns_per_op": "cpu"}
_ALIASES |= {f"{name}{end}": f"{name}_per_s" for name in ("ops", "keys") for end in ("", "/s")}
_ALIASES |= {"bytes/s": "bytes_per_s"}


@dataclass(frozen=True)
class Requirement:
    text: str
    figure: str
    test: str
    limit: float

    def judge(self, results: Sequence[Result]) -> dict[str, Any]:
        """For the record. It binds every result that has the figure, and is not met if none has."""
        values = {n: FIGURES[self.figure].of(result) for n, result in enumerate(results)}
        known = {n: value for n, value in values.items() if value is not None}
        broken = [
            {"result": n, "value": value}
            for n, value in known.items()
            if not _TESTS[self.test](value, self.limit)
        ]
        return {
            "require": self.text,
            "figure": self.figure,
            "limit": self.limit,
            "met": bool(known) and not broken,
            "checked": len(known),
            "broken": broken,
        }


def read_requirements(given: object) -> list[Requirement]:
    """From a text or a list of them, each of which may hold several, between commas."""
    texts: Iterable[object] = given if isinstance(given, list) else [] if given is None else [given]
    try:
        return [_read(part) for text in texts for part in str(text).split(",")]
    except UsageError as error:
        raise UsageError(f"--require: {error}") from None


def _read(text: str) -> Requirement:
    text = "".join(text.split())
    if not (match := _FORM.fullmatch(text)):
        raise UsageError(
            f"cannot read {text!r} as a limit.",
            "Write it like 'p99<5us' or 'ops_per_s>1M', in quotes, or the shell takes the <.",
        )
    name = _ALIASES.get(match[1].lower(), match[1].lower())
    if name not in FIGURES:
        raise UsageError(f"there is no figure {match[1]!r}.", suggest(name, FIGURES))
    return Requirement(text, name, match[2], FIGURES[name].parse(match[3]))
