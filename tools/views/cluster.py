"""A cluster's record in the terminal: each case's totals, its prediction, and its ranks."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lanebench.tools.views import terminal
from lanebench.tools.views.labels import Result, varying, words, workload_size
from lanebench.tools.views.tables import ABSENT
from lanebench.units import format_bandwidth, format_count, format_size, format_time, printable

_STAGES = ("slot", "sync", "copy", "serve")
_SETTINGS = ("store", "rows", "dist", "slots", "verb", "mtu", "qps")


def present(record: Mapping[str, Any], error: Exception | None, as_json: bool) -> None:
    """All that a job prints at its end. `error` is what ended it early, or stopped the saving."""
    if as_json:
        print(json.dumps(record, allow_nan=False))
    else:
        show(record)
    sys.stdout.flush()
    # The error comes last and once, though the record has it twice.
    told = {
        "warnings": [each for each in record["warnings"] if each["code"] != "job_ended"],
        "results": [each for each in record["results"] if each["message"] != str(error)],
    }
    terminal.show_problems(told, with_failures=True)
    interrupted = not (record["complete"] or error)
    print(f"{'Interrupted. ' * interrupted}The record is in {record['out']}", file=sys.stderr)
    if error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
    sys.stderr.flush()


def show(record: Mapping[str, Any]) -> None:
    out = terminal.console(sys.stdout)
    if record.get("goal"):
        terminal.say(out, f"Goal: {record['goal']}\n")
    measured = [result for result in record["results"] if result["status"] == "ok"]
    for result in measured:
        alike = [each for each in measured if each["workload"] == result["workload"]]
        terminal.say(out, _title(result), "bold")
        terminal.say(out, _conditions(result, varying(alike, _SETTINGS)), "dim")
        for line in _totals(result):
            terminal.say(out, line)
        for index, line in enumerate(_rank_table(result["cluster"])):
            out.print(printable(line), style="" if index else "bold", soft_wrap=True)
        out.print()
    if measured:
        terminal.say(
            out,
            "Goodput counts each byte one way. Stages are a rank's own time for one worker's step "
            "or batch, and busy is the share that it does not spend waiting.",
            "dim",
        )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _title(result: Result) -> str:
    servers = _counted(result["servers"], "co-located server" if result["colocate"] else "server")
    return (
        f"{result['workload']}, {result['layer']} layer, {_counted(result['workers'], 'worker')} "
        f"and {servers}{' (EMULATED)' * result['emulated']}"
    )


def _conditions(result: Result, differing: Sequence[str]) -> str:
    size = workload_size(result)
    if result["model_bytes"]:
        size = f"{format_size(result['model_bytes'])} in partitions of {size}"
    lanes = Counter((link["lane"], link["connections"]) for link in result["cluster"]["links"])
    links = [
        _counted(count, f"{lane} link") + f" of {connections} connections" * (connections > 1)
        for (lane, connections), count in lanes.items()
    ]
    return ", ".join([size, *words(result, ["depth", "wait", *differing]), *links])


def _rate(bytes_per_s: float) -> str:
    return f"{format_bandwidth(bytes_per_s)} ({bytes_per_s * 8 / 1e9:.3g} Gb/s)"


def _totals(result: Result) -> Iterator[str]:
    cluster, latency = result["cluster"], result["latency_ns"]
    keys = f", {format_count(result['keys_per_s'])} keys/s" if result["keys_per_s"] else ""
    yield f"goodput    {_rate(result['bytes_per_s'])}{keys}"
    note = cluster.get("prediction_note")
    if predicted := cluster["predicted_bytes_per_s"]:
        yield (
            f"predicted  {_rate(predicted)}, from a {cluster['link_source']} link of "
            f"{format_bandwidth(cluster['link_bytes_per_s'])}"
        )
        ratio = f"{cluster['measured_over_predicted']:.2f} of the prediction"
        yield f"measured   {ratio}" + f"; {note}" * bool(note)
    else:
        yield f"predicted  none: {note}"
    times = ", ".join(f"{name} {format_time(latency[name])}" for name in ("p50", "p99", "max"))
    yield f"{'step' if result['model_bytes'] else 'batch':11}{times}"
    slowest = next(each for each in cluster["ranks"] if each["rank"] == cluster["slowest_rank"])
    yield f"slowest    rank {slowest['rank']} on {slowest['host']}"


def _cell(form: Callable[[float], str], value: float | None) -> str:
    return ABSENT if value is None else form(value)


def _rank_table(cluster: Result) -> list[str]:
    rows = [["rank", "role", "host", "rate", "p99", *_STAGES, "busy"]]
    rows += [
        [
            str(each["rank"]),
            f"{each['role']} {each['index']}",
            each["host"][:20],
            format_bandwidth(each["bytes_per_s"]),
            _cell(format_time, (each["latency_ns"] or {}).get("p99")),
            *(_cell(format_time, each["stages_ns"][stage]) for stage in _STAGES),
            f"{each['busy_share']:.0%}",
        ]
        for each in cluster["ranks"]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < 3 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
