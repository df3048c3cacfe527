"""The settings of the embedding workloads: the table, and the keys that are asked of it."""

import re
from dataclasses import replace

from lanebench.bench.workloads.embeddings import stores, tables
from lanebench.errors import UsageError
from lanebench.settings import COUNT, PATH, SIZE, TEXT, Kind, Role, Setting, choice, parse_number
from lanebench.units import MIB, format_count

#: Of the model layer's SGD, for the tables and the dense weights alike.
LEARNING_RATE = 0.01
_DEVICES = ("cpu", "cuda", "xpu", "mps", "mtia", "hpu", "npu")


def _read_ratio(text: str) -> float:
    named = {"a": 0.5, "b": 0.95, "c": 1.0}.get(text.lower().removeprefix("ycsb").lstrip("-_ "))
    if named is not None:
        return named
    return parse_number(text[:-1]) / 100 if text.endswith("%") else parse_number(text)


def _dist(text: str) -> str:
    name, _, exponent = text.lower().partition(":")
    if name == "uniform" and not exponent:
        return name
    if name not in ("zipf", "zipfian") or not 0 < parse_number(exponent or "0.99") <= 4:
        raise UsageError(f"{text!r} is not known.", "Use uniform, or zipf:S with S in (0, 4].")
    return f"zipf:{parse_number(exponent or '0.99'):g}"


def _device(text: str) -> str:
    if not re.fullmatch(f"({'|'.join(_DEVICES)})(:(0|[1-9][0-9]?))?", text.lower()):
        remedy = f"Use {', '.join(_DEVICES)}, with a number if there are several: cuda:1."
        raise UsageError(f"{text!r:.60} is no torch device.", remedy)
    return text.lower()


_CASE, _ADJUSTED = Role.CASE, Role.CASE | Role.ADJUSTED
# fmt: off
STORE = Setting(
    "store", Kind[str]("NAME", str, stores.canonical),
    f"{', '.join(stores.STORES)}, or a plug-in.", "dense",
    role=_CASE | Role.APPARATUS, label="{}")
ROWS = Setting(
    "rows", replace(COUNT, show=lambda rows: format_count(rows).replace(" ", "")),
    "Rows in the table; with --tables, the most in any. [1M]",
    limits=(1, tables.MOST_ROWS), role=_CASE, label="{} rows")
VALUE_SIZE = Setting(
    "value_size", SIZE, "Bytes in a row.", "512",
    limits=(16, 16 * MIB), role=_CASE | Role.SIZE, key="value_size_bytes", label="{} values")
BATCH = Setting(
    "batch", COUNT, "Keys in a request, rounded to whole samples.", "500",
    limits=(1, 10**7), role=_ADJUSTED | Role.SIZE, label="{} keys", replaces=("samples",))
DIST = Setting(
    "dist", Kind[str]("DIST", str, _dist), "uniform or zipf:0.99. [uniform]",
    role=_CASE, label="{}", replaces=("keys",))
READ_RATIO = Setting(
    "read_ratio", Kind[float]("SHARE", float, _read_ratio),
    "For mixed: 0 to 1, or YCSB A, B or C.", "0.5",
    limits=(0, 1), role=_CASE, label=lambda share: f"{share:.0%} reads")
KEYS = Setting(
    "keys", PATH, "Your own keys: a click log, a table, a list or .npy.",
    role=_CASE | Role.FILE, many=False, label="{}", replaces=("dist",))
KEY_COLUMNS = Setting(
    "key_columns", Kind[tuple[str, ...]]("LIST", tuple[str, ...], lambda text: (text,), ",".join),
    "The columns of --keys that hold ids.", role=_CASE, many=False, label="columns {}",
    absent=())
KEY_SEPARATOR = Setting(
    "key_separator", TEXT, "What parts the keys in a cell of --keys, which is then a bag.",
    role=_CASE, many=False, label=lambda text: f"cells split at {text!r}")
TABLES = Setting(
    "tables", Kind[str]("TABLES", str, tables.parse),
    "criteo, columns (of --keys), a number, or each one's rows and width: 1Mx64,20kx16.",
    role=_ADJUSTED, many=False, label=tables.label)
SAMPLES = Setting(
    "samples", COUNT, "Samples in a request, each with a bag for every table. [from --batch]",
    limits=(1, 10**7), role=_CASE, key="batch_size", label="{} sample{s}", replaces=("batch",))
POOLING = Setting(
    "pooling", COUNT, "Keys in a bag, whose rows are summed.",
    limits=(1, 10**5), role=_CASE, label="bags of {}")
POOL_AT = Setting(
    "pool_at", choice("client", "server"), "Where bags are summed: client or server. [server]",
    label="pooled at {}")
PREFETCH = Setting(
    "prefetch", choice("off", "on"), "on: a step asks for the next one's rows first. [off]",
    label=lambda switch: "prefetching" if switch == "on" else "not prefetching")
ACCELERATOR = Setting(
    "accelerator", Kind[str]("DEVICE", str, _device),
    "The torch device of the model, and of a torch or torchrec store: cpu, cuda, cuda:1.",
    role=_CASE | Role.APPARATUS, label="on {}")
# fmt: on
