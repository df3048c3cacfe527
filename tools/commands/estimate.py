"""`lanebench estimate`: ceilings from arithmetic, before anything is measured."""

import json
import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from lanebench.bench.workloads.embeddings import estimate
from lanebench.bench.workloads.shared import traffic
from lanebench.errors import UsageError
from lanebench.tools.flags import HARDWARE, OUTPUT, TABLES, Command
from lanebench.units import (
    format_count,
    format_time,
    parse_bandwidth,
    parse_count,
    parse_size,
    printable,
)

_T = TypeVar("_T")
_GATHER_NOTE = (
    "The rates are upper bounds: they leave out caching, random access, the MLPs and overlap."
)
_TABLE_NOTE = "`fits` leaves out index metadata, replicas and allocator reserve."
_CLUSTER_NOTE = "The times are lower bounds: links are full duplex, and pushes overlap pulls."


def _option(flag: str, metavar: str, text: str, topic: str | None = None) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=topic)


Text = str | None
Dataset = Annotated[
    Text, _option("--dataset", "criteo", "Take the features or rows from it.", TABLES)
]
Features = Annotated[Text, _option("--features", "N", "Categorical features in a request.", TABLES)]
Rows = Annotated[Text, _option("--rows", "N", "Rows in each table, such as 100M.", TABLES)]
Tables = Annotated[str, _option("--tables", "N", "Tables of that size.", TABLES)]
Width = Annotated[str, _option("--width", "N", "Values in a row.", TABLES)]
ValueBytes = Annotated[
    float, _option("--bytes-per-value", "N", "4 for float32, 0.5 for int4.", TABLES)
]
Name = Annotated[Text, _option("--hardware", "NAME", ", ".join(estimate.HARDWARE) + ".", HARDWARE)]
Memory = Annotated[
    Text, _option("--memory-bandwidth", "RATE", "The device's, such as 3350GB/s.", HARDWARE)
]
Link = Annotated[
    Text, _option("--link-bandwidth", "RATE", "Host to device, such as 64GB/s.", HARDWARE)
]
Capacity = Annotated[
    Text, _option("--capacity", "SIZE", "The device's memory, such as 80GB.", HARDWARE)
]
Against = Annotated[
    Path | None, _option("--against", "RUN", "Set its lookups beside the estimate.", OUTPUT)
]
Json = Annotated[
    bool,
    typer.Option("--json", help="Print one JSON object, in base units.", rich_help_panel=OUTPUT),
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    for command in (gather, table):
        group.command(cls=Command)(command)
    group.command()(cluster)
    app.add_typer(group, name="estimate", help="Work out a ceiling without measuring.")


def gather(
    features: Features = None,
    dataset: Dataset = None,
    width: Width = "128",
    bytes_per_value: ValueBytes = 4,
    hardware: Name = None,
    memory_bandwidth: Memory = None,
    link_bandwidth: Link = None,
    capacity: Capacity = None,
    against: Against = None,
    as_json: Json = False,
) -> None:
    """How many embedding requests a second the hardware can feed.

    It gives one ceiling for device memory, and one for the host link.
    """
    count = _given_or_dataset("--features", features, dataset, estimate.CRITEO_FEATURES)
    device = _hardware(hardware, memory_bandwidth, link_bandwidth, capacity)
    values = _count("--width", width)
    result = estimate.gather(count, values, _row_bytes(values, bytes_per_value), device)
    notes = [_GATHER_NOTE]
    if result.bandwidth_ratio is None:
        notes.append("For both rates, give --hardware, or --memory-bandwidth and --link-bandwidth.")
    _show(asdict(result), notes, as_json, _measured(against, result))


def table(
    rows: Rows = None,
    dataset: Dataset = None,
    tables: Tables = "1",
    width: Width = "128",
    bytes_per_value: ValueBytes = 4,
    hardware: Name = None,
    memory_bandwidth: Memory = None,
    link_bandwidth: Link = None,
    capacity: Capacity = None,
    against: Against = None,
    as_json: Json = False,
) -> None:
    """Whether embedding tables fit in a device's memory."""
    count = _given_or_dataset("--rows", rows, dataset, estimate.CRITEO_ROWS)
    copies = _count("--tables", tables)
    if dataset and copies != 1:
        raise UsageError("--dataset counts the rows of all its tables.", "Leave out --tables.")
    device = _hardware(hardware, memory_bandwidth, link_bandwidth, capacity)
    row_bytes = _row_bytes(_count("--width", width), bytes_per_value)
    result = estimate.table(count, copies, row_bytes, device)
    note = "To see whether it fits, give --hardware or --capacity."
    notes = [note if result.fits is None else _TABLE_NOTE]
    _show(asdict(result), notes, as_json, _measured(against, result))


def cluster(
    workers: Annotated[str, _option("--workers", "N", "Worker machines.")],
    model_size: Annotated[str, _option("--model-size", "SIZE", "What each worker pushes: 1GB.")],
    link_bandwidth: Annotated[str, _option("--link-bandwidth", "RATE", "100Gb/s or 12.5GB/s.")],
    servers: Annotated[str, _option("--servers", "K", "Dedicated server machines.")] = "0",
    transport: Annotated[str, _option("--transport", "NAME", "tcp or rdma.")] = "tcp",
    as_json: Json = False,
) -> None:
    """How long summing a model takes.

    It compares dedicated servers, co-located servers and all-reduce.
    """
    n, k = _count("--workers", workers), _parsed("--servers", parse_count, servers)
    link = _parsed("--link-bandwidth", parse_bandwidth, link_bandwidth)
    if transport.lower() not in ("tcp", "rdma"):
        raise UsageError(f"there is no estimate for {transport!r}.", "Use --transport tcp or rdma.")
    model_bytes = _count("--model-size", model_size, parse_size)
    result = traffic.cluster(n, k, model_bytes, link, transport.lower())
    warnings = traffic.cluster_warnings(n, k, link)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    quantities = asdict(result) | ({"warning": " ".join(warnings) or None} if as_json else {})
    _show(quantities, [*traffic.cluster_advice(n, k, result), _CLUSTER_NOTE], as_json)


def _parsed(flag: str, parse: Callable[[str], _T], text: str) -> _T:
    try:
        return parse(text)
    except UsageError as error:
        raise UsageError(f"{flag}: {error}") from None


def _count(flag: str, text: str, parse: Callable[[str], int] = parse_count) -> int:
    value = _parsed(flag, parse, text)
    if not 1 <= value <= 10**18:
        raise UsageError(f"{flag} is {text}.", "Give a value from 1 to 1e18.")
    return value


def _given_or_dataset(flag: str, text: Text, dataset: Text, of_criteo: int) -> int:
    if dataset is None and text is not None:
        return _count(flag, text)
    if dataset is None or text is not None:
        raise UsageError(f"exactly one of {flag} and --dataset is needed.", "Try --dataset criteo.")
    if dataset.lower() != "criteo":
        raise UsageError(f"there is no dataset {dataset!r}.", f"Use criteo, or give {flag}.")
    return of_criteo


def _row_bytes(width: int, bytes_per_value: float) -> int:
    if not 0 < bytes_per_value <= 16:
        raise UsageError(f"--bytes-per-value is {bytes_per_value:g}.", "Give over 0, up to 16.")
    return math.ceil(width * bytes_per_value)


def _hardware(name: Text, memory: Text, link: Text, capacity: Text) -> estimate.Hardware:
    if name is not None and name.upper() not in estimate.HARDWARE:
        raise UsageError(
            f"there is no hardware named {name!r}.",
            f"Use one of {', '.join(estimate.HARDWARE)}, or give --memory-bandwidth, "
            "--link-bandwidth and --capacity.",
        )
    device = estimate.HARDWARE[name.upper()] if name else estimate.Hardware()
    if memory is not None:
        rate = _parsed("--memory-bandwidth", parse_bandwidth, memory)
        device = replace(device, memory_bytes_per_s=rate)
    if link is not None:
        rate = _parsed("--link-bandwidth", parse_bandwidth, link)
        device = replace(device, link_bytes_per_s=rate)
    if capacity is not None:
        if re.fullmatch(r"[\d.]{1,5}", capacity):
            raise UsageError(f"--capacity {capacity} has no unit.", f"Write {capacity}GB.")
        device = replace(device, capacity_bytes=_count("--capacity", capacity, parse_size))
    return device


def _measured(
    run: Path | None, result: estimate.Gather | estimate.Table
) -> list[estimate.Measured]:
    from lanebench.bench.engine.record import reading as record

    return estimate.against(record.load(run), result) if run else []


def _decimal_size(size_bytes: int) -> str:
    """Decimal, as a device's label is."""
    scaled = format_count(size_bytes)
    return f"{size_bytes:,} B" + (f" ({scaled}B)" if size_bytes >= 10**6 else "")


def _formatted(name: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if name.endswith("_bytes"):
        return _decimal_size(value)
    if name.endswith("_rate"):
        return f"{format_count(value)} requests/s"
    if name.endswith("_s"):
        return format_time(value * 1e9)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.7g}"


def _describe(lane: estimate.Measured) -> str:
    words = [lane.layer, lane.transport, lane.store, lane.loop, lane.wait, lane.dist]
    words += [f"{name} {n}" for name, n in (("batch", lane.batch), ("depth", lane.depth)) if n]
    words += [
        lane.pool_at and f"pooled at {lane.pool_at}",
        "prefetching" * (lane.prefetch == "on"),
        lane.accelerator and f"on {lane.accelerator}",
    ]
    figures = [f"{format_count(lane.keys_per_s)} keys/s"]
    if lane.request_rate is not None:
        figures.append(f"{format_count(lane.request_rate)} requests/s")
    shares = {"host_rate": lane.host_share, "device_rate": lane.device_share}
    for name, share in shares.items():
        if share is not None:
            figures.append(f"{share:.3g} of {name}" + " (its ceiling)" * (name == lane.ceiling))
    if lane.transfer_rate is not None:
        of = "" if lane.transfer_share is None else f" ({lane.transfer_share:.3g} of host_rate)"
        figures.append(
            f"the copy to the device alone {format_count(lane.transfer_rate)} requests/s{of}"
        )
    if lane.table_share is not None:
        figures.append(f"on a table {lane.table_share:.3g} of this size")
    if lane.note:
        figures.append(f"not compared: {lane.note}")
    # The words come from a file, and must not steer the terminal.
    title = printable(", ".join(filter(None, words))).replace("\n", "?")
    return f"  {title}\n    {', '.join(figures)}"


def _show(
    quantities: dict[str, Any],
    notes: list[str],
    as_json: bool,
    measured: Sequence[estimate.Measured] = (),
) -> None:
    if as_json:
        lanes = {"against": [asdict(lane) for lane in measured]} if measured else {}
        print(json.dumps(quantities | {"note": " ".join(notes)} | lanes, indent=2))
        return
    for name, value in quantities.items():
        print(f"{name:<18}{_formatted(name, value)}")
    if measured:
        print("\nMeasured lookups", *map(_describe, measured), sep="\n")
    print("", *notes, sep="\n")
