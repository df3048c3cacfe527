"""A sweep in the terminal: its plan, a table by class, a heat map, and where to pin."""

import math
import statistics
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from lanebench.bench import ranking, recommend, sweep
from lanebench.bench.case import Case
from lanebench.bench.plan import Plan
from lanebench.bench.ranking import Result
from lanebench.bench.recommend import Standing, format_headline
from lanebench.bench.topology import format_cpu_list
from lanebench.tools.views import grid, tables, terminal
from lanebench.tools.views.terminal import WIDTH, say
from lanebench.units import format_time

#: From the best figure to the worst.
_SHADES = (("·", "green"), ("░", "green"), ("▒", "yellow"), ("▓", "red"), ("█", "red"))
#: The least factor that the shades span, so that noise does not look like structure.
_LEAST_SPAN = 1.5
_MOST_FIGURES, _MOST_CELLS, _MOST_LISTED = 8, 64, 8


def outline(places: Sequence[sweep.Place], plan: Plan, kept: Collection[Case]) -> dict[str, Any]:
    """What `--dry-run --json` prints."""
    todo = [case for case in plan.cases if case not in kept and case not in plan.obstacles]
    return {
        "pairs": [
            {"cpus": list(place.cpus), "placement": place.placement}
            | ({"placement_detail": place.detail} if place.detail else {})
            for place in places
        ],
        "cases": len(plan.cases),
        "finished_cases": len(kept),
        "cannot_run": dict(Counter(map(str, plan.obstacles.values()))),
        "trials": sum(case.repeat for case in todo),
        "estimated_s": round(sum(map(sweep.estimate_s, todo)), 1),
    }


def plan_summary(plan: Mapping[str, Any]) -> str:
    time_s = plan["estimated_s"]
    unit_s, unit = (3600, "hours") if time_s > 7200 else (60, "min") if time_s > 120 else (1, "s")
    apart = {"finished": plan["finished_cases"], "cannot run": sum(plan["cannot_run"].values())}
    aside = ", ".join(f"{count:,} {what}" for what, count in apart.items() if count)
    return (
        f"{len(plan['pairs']):,} pair(s), {plan['cases']:,} case(s){f' ({aside})' * bool(aside)}, "
        f"{plan['trials']:,} trial(s): about {math.ceil(time_s / unit_s):,} {unit}."
    )


def plan_text(plan: Mapping[str, Any]) -> str:
    classes: dict[str, list[str]] = {}
    for pair in plan["pairs"]:
        classes.setdefault(recommend.class_name(pair), []).append("{}:{}".format(*pair["cpus"]))
    rows = [("placement", "client:server")]
    for name, pairs in classes.items():
        more = len(pairs) - _MOST_LISTED
        rows.append((name, " ".join(pairs[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)))
    reasons = [f"Cannot run: {reason}" for reason in list(plan["cannot_run"])[:3]]
    return "\n".join([*grid.lines(rows, 2), "", *reasons, plan_summary(plan)])


def show(record: Mapping[str, Any]) -> None:
    out, results = terminal.console(sys.stdout), record["results"]
    if record.get("goal"):
        say(out, f"Goal: {record['goal']}\n")
    scopes = recommend.scopes(results)
    for scope, group in scopes:
        say(out, f"{scope}, {group[0]['layer']} layer", "bold")
        grid.show(out, _class_rows(recommend.standings(group)), 3)
        if len(group) > 1:
            _show_heat(out, group)
    _show_unplaced(out, results, {id(result) for _, group in scopes for result in group})
    for advice in recommend.recommendations(results):
        say(out, advice.sentence, "bold")
        for line in (advice.flags, *advice.taskset, ""):
            say(out, line, indent="  ")
    if not record.get("complete", True):
        done = sum(map(recommend.finished, results))
        say(out, f"Only {done} of {record.get('planned_cases')} cases are finished, and shown.")


def _show_unplaced(out: Console, results: Sequence[Result], shown: Collection[int]) -> None:
    """Storage alone, and the null lane, have no pair to rank."""
    rest = [each for each in results if id(each) not in shown and recommend.finished(each)]
    for section in tables.sections(rest):
        say(out, section.title, "bold")
        grid.show(out, [section.columns, *section.rows], section.naming_columns)
    failures = tables.failures(results)
    for lanes, status, message in failures[:_MOST_LISTED]:
        say(out, f"{lanes}: {status}: {message}", "dim" if status == "skipped" else "red")
    if failures:
        more = len(failures) - _MOST_LISTED
        say(out, f"The record has {more} more like these.\n" if more > 0 else "")


def _class_rows(standings: Sequence[Standing]) -> list[Sequence[str]]:
    latency = ranking.by_latency(standings[0].results[0])

    def middle(standing: Standing, key: str) -> str:
        figures = ((each.get("latency_ns") or {}) | dict(each) for each in standing.results)
        known = [each[key] for each in figures if each.get(key)]
        return format_time(statistics.median(known)) if known else tables.ABSENT

    def against(standing: Standing) -> str:
        factor = (standing.headline / standings[0].headline) ** (1 if latency else -1)
        return "best" if standing is standings[0] else f"{factor:.2f} ×{' ?' * standing.level}"

    heads = ("placement", "best CPUs", "wait", "pairs", "p50" if latency else "rate", "time")
    rows = [
        (*heads, "p99", "CPU/op", "floor", "pages on"),
        *(
            (
                each.name,
                "{},{}".format(*each.results[0]["cpus"]),
                str(each.results[0].get("wait")),
                str(len(each.results)),
                format_headline(each.headline, latency),
                against(each),
                *(middle(each, key) for key in ("p99", "cpu_ns_per_op", "floor_ns")),
                _nodes(each.results[0]),
            )
            for each in standings
        ),
    ]
    columns = [each for each in zip(*rows, strict=True) if set(each[1:]) != {tables.ABSENT}]
    return list(zip(*columns, strict=True))


def _nodes(result: Result) -> str:
    parts = (result.get("memory_pages") or {}).values() if result.get("memory") else ()
    nodes = {int(node) for shares in parts for node in shares or ()}
    return f"node {format_cpu_list(nodes)}" if nodes else tables.ABSENT


def _show_heat(out: Console, group: Sequence[Result]) -> None:
    """Where a cell has several results, as under several --memory, it shows their median."""
    latency = ranking.by_latency(group[0])
    ends = [sorted({result["cpus"][end] for result in group}) for end in (0, 1)]
    steps = [math.ceil(len(cpus) / _MOST_CELLS) for cpus in ends]
    starts = [cpus[::step] for cpus, step in zip(ends, steps, strict=True)]
    index = [
        {cpu: n // step for n, cpu in enumerate(cpus)}
        for cpus, step in zip(ends, steps, strict=True)
    ]
    found: dict[tuple[int, int], list[float]] = {}
    for result in group:
        cell = (index[0][result["cpus"][0]], index[1][result["cpus"][1]])
        found.setdefault(cell, []).append(ranking.headline(result, latency) or 0)
    cells = {cell: statistics.median(values) for cell, values in found.items()}
    best, worst = sorted((min(cells.values()), max(cells.values())), reverse=not latency)
    span = max(abs(math.log(worst / best)), math.log(_LEAST_SPAN))
    figures = len(ends[1]) <= _MOST_FIGURES
    width = 11 if figures else min((WIDTH - 8) // len(starts[1]), 4)

    def draw(value: float | None) -> Text:
        if value is None:
            return Text(" " * width)
        share = abs(math.log(value / best)) / span
        shade, colour = _SHADES[min(int(share * len(_SHADES)), len(_SHADES) - 1)]
        figure = f"{format_headline(value, latency).removesuffix(' ops/s')} {shade}"
        return Text(figure.rjust(width) if figures else shade * width, colour)

    say(out, "client CPU down, server CPU across", "dim")
    every = math.ceil((len(str(starts[1][-1])) + 1) / width)
    heads = (
        f"{cpu}  ".rjust(width) if figures else str(cpu).ljust(width * every)
        for cpu in starts[1][::every]
    )
    out.print(Text((" " * 6 + "".join(heads)).rstrip(), "bold"), soft_wrap=True)
    for row, cpu in enumerate(starts[0]):
        line = Text.assemble(
            (f"{cpu:>5} ", "bold"), *(draw(cells.get((row, n))) for n in range(len(starts[1])))
        )
        line.rstrip()
        out.print(line, soft_wrap=True)
    darkest = best * math.exp(span if latency else -span)
    scale = "".join(shade for shade, _ in _SHADES)
    say(out, f"{format_headline(best, latency)} {scale} {format_headline(darkest, latency)}\n")
