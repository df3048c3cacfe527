"""Every setting of a run. Flags, job files and `lanebench.run` all take these names."""

import math
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lanebench.bench import workloads
from lanebench.bench.case import LIMITS, MAX_SIZE_BYTES, MODEL, PS, STORAGE, TRANSPORT
from lanebench.bench.stores import STORES
from lanebench.bench.topology import parse_cpu_list
from lanebench.errors import LanebenchError, UsageError, suggest
from lanebench.units import format_size, parse_count, parse_size, parse_time

Values = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    name: str
    #: Reads one item; it may return a list of them.
    parse: Callable[[str], Any]
    metavar: str
    help: str
    #: The Case field that it sets, if that has another name.
    field: str = ""
    #: Whether it takes a list, which multiplies the cases.
    many: bool = True
    short: str = ""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def key(self) -> str:
        return self.field or self.name


def _choice(*names: str, **aliases: Any) -> Callable[[str], Any]:
    known = dict(zip(names, names, strict=True)) | aliases

    def parse(text: str) -> Any:
        if text.lower() not in known:
            raise UsageError(f"{text!r} is not known.", suggest(text.lower(), known))
        return known[text.lower()]

    return parse


def _transport(text: str) -> str:
    from lanebench.transports import registry

    return registry.canonical(text)


def _sizes(text: str) -> list[int]:
    first, dots, last = text.partition("..")
    low, high = parse_size(first), parse_size(last if dots else first)
    if high > MAX_SIZE_BYTES:
        raise UsageError(
            f"{text} is over the limit for a message.",
            f"Use at most {format_size(MAX_SIZE_BYTES)}.",
        )
    if low > high:
        raise UsageError(f"{text} runs backwards.", f"Write {last}..{first}.")
    return sorted({low, high, *(2**n for n in range(64) if low < 2**n < high)})


def _rate(text: str) -> float:
    text = text.removesuffix("/s")
    return _number(text) if text[-1:].isdigit() else parse_count(text)


def _number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise UsageError(f"cannot read {text!r} as a number.", "Write it like 0.5 or 1000.")


def _read_ratio(text: str) -> float:
    named = {"a": 0.5, "b": 0.95, "c": 1.0}.get(text.lower().removeprefix("ycsb").lstrip("-_ "))
    if named is not None:
        return named
    return _number(text[:-1]) / 100 if text.endswith("%") else _number(text)


def _dist(text: str) -> str:
    name, _, exponent = text.lower().partition(":")
    if name == "uniform" and not exponent:
        return name
    if name not in ("zipf", "zipfian") or not 0 < _number(exponent or "0.99") <= 4:
        raise UsageError(f"{text!r} is not known.", "Use uniform, or zipf:S with S in (0, 4].")
    return f"zipf:{_number(exponent or '0.99'):g}"


def _pair(text: str) -> tuple[int, int]:
    parts = [part.strip() for part in text.split(",")]
    if len(parts) != 2 or not all(part.isdecimal() and len(part) < 9 for part in parts):
        raise UsageError(f"cannot read {text!r} as two CPUs.", "Write CLIENT,SERVER, like 0,1.")
    return int(parts[0]), int(parts[1])


def _inject(text: str) -> tuple[str, float]:
    stage, equals, time = text.partition("=")
    if not equals:
        raise UsageError(f"cannot read {text!r} as STAGE=TIME.", "Write it like copy=10us.")
    return _choice("slot", "sync", "copy")(stage.strip()), parse_time(time)


def _memory(text: str) -> str:
    return str(int(text)) if text.isdecimal() else str(_choice("client", "server")(text))


def _mtu(text: str) -> int:
    return int(_choice("256", "512", "1024", "2048", "4096")(str(parse_size(text))))


def _coalesce(text: str) -> int:
    return 0 if text.lower() in ("off", "false") else parse_size(text)


_LAYER = _choice(TRANSPORT, STORAGE, PS, MODEL, storage=STORAGE, ps=PS, model=MODEL)
_SWITCH = _choice(true=True, false=False, yes=True, no=False, on=True, off=False)


def _one(name: str, parse: Callable[[str], Any], metavar: str, text: str, **more: str) -> Setting:
    return Setting(name, parse, metavar, text, many=False, **more)


# fmt: off
SETTINGS = {setting.name: setting for setting in (
    Setting("transport", _transport, "NAME",
            "shm, uds, tcp, rdma, grpc, brpc, null, or a plug-in. [shm,uds,tcp,rdma]"),
    Setting("workload", _choice(*workloads.NAMES), "NAME",
            f"{', '.join(workloads.NAMES)}. [pingpong]"),
    Setting("size", _sizes, "SIZE", "Like 8, 4KiB, 1MB, or 8..1MiB. [64,4KiB,64KiB,1MiB]",
            "size_bytes", short="-s"),
    Setting("wait", _choice("spin", "block", "adaptive"), "MODE",
            "spin, block or adaptive. [spin; block on a shared CPU]"),
    Setting("loop", _choice("native", "python"), "LOOP", "native or python. [native]"),
    Setting("payload", _choice("copy", "inplace"), "HOW", "copy or inplace. [copy]"),
    Setting("depth", parse_count, "N", "Requests in flight; for a stream, its slots. [1]"),
    Setting("slots", parse_count, "N", "Slots in each direction. [by size and depth]"),
    Setting("rate", _rate, "N", "Requests a second, timed from when each is due. [closed loop]"),
    Setting("think_time", parse_time, "TIME", "Busy time after each reply.", "think_time_s"),
    _one("inject", _inject, "STAGE=TIME", "Add a busy delay to slot, sync or copy."),
    Setting("clients", parse_count, "N", "Client processes. [1]"),
    Setting("server_threads", parse_count, "N", "Serving threads. [1]"),
    _one("cpus", _pair, "CLIENT,SERVER", "The two CPUs. [two cores that share a cache]"),
    _one("client_cpus", parse_cpu_list, "LIST", "CPUs for the clients, like 0-3,8."),
    _one("server_cpus", parse_cpu_list, "LIST", "CPUs for the server's threads."),
    Setting("memory", _memory, "WHERE", "Place ring and table: client, server or a NUMA node."),
    _one("duration", parse_time, "TIME", "The headline pass of one trial. [100ms]",
         field="duration_s", short="-D"),
    _one("count", parse_count, "N", "Operations in that pass, in place of a time.", short="-n"),
    _one("warmup", parse_time, "TIME", "The pass that checks every byte. [20ms]", field="warmup_s"),
    _one("repeat", parse_count, "N", "Trials of each case. [5]"),
    _one("timeout", parse_time, "TIME", "Time without progress. [10s]", field="timeout_s"),
    _one("seed", parse_count, "N", "For payloads and keys. [1]"),
    Setting("layer", _LAYER, "LAYER", "storage, ps or model. [storage,ps]"),
    Setting("store", _choice(*STORES), "NAME", f"{', '.join(STORES)}. [dense]"),
    Setting("rows", parse_count, "N", "Rows in the table. [1M]"),
    Setting("value_size", parse_size, "SIZE", "Bytes in a row. [512]", "value_size_bytes"),
    Setting("batch", parse_count, "N", "Keys in a request. [500]"),
    Setting("dist", _dist, "DIST", "uniform or zipf:0.99. [uniform]"),
    Setting("read_ratio", _read_ratio, "SHARE", "For mixed: 0 to 1, or YCSB A, B or C. [0.5]"),
    _one("keys", str, "FILE", "Your own keys: a click log, CSV, list or .npy."),
    _one("key_columns", lambda text: (text,), "LIST", "The columns of --keys that hold ids."),
    _one("trace", str, "FILE", "For replay: message sizes, and optional times."),
    Setting("coalesce", _coalesce, "SIZE", "For replay: batch up to this size. [off]",
            "coalesce_bytes"),
    _one("peer", str, "HOST[:PORT]", "Where `lanebench serve` runs."),
    _one("token_file", str, "FILE", "The peer's token. [$LANEBENCH_TOKEN]"),
    Setting("verb", _choice("write", "send", "read"), "VERB", "RDMA: write, send or read. [write]"),
    _one("device", str, "NAME", "RDMA device. [automatic]", short="-d"),
    _one("ib_port", parse_count, "N", "Its port. [automatic]", short="-i"),
    _one("gid_index", parse_count, "N", "Its GID. [automatic]", short="-x"),
    Setting("mtu", _mtu, "BYTES", "256 to 4096. [the lower of the two ports']"),
    Setting("qps", parse_count, "N", "Queue pairs. [1]"),
    _one("tclass", parse_count, "N", "Traffic class. [0]"),
    _one("sl", parse_count, "N", "Service level. [0]"),
    _one("relaxed_ordering", _SWITCH, "", "Register memory with PCIe relaxed ordering."),
    Setting("rpc_mode", _choice("unary", "stream", streaming="stream"), "MODE",
            "gRPC: unary or stream. [stream]"),
    _one("goal", str, "TEXT", "What the run is meant to find out, for the record."),
    _one("out", str, "DIR", "Where the record goes. [results/DATE-TIME]"),
)}
# fmt: on


def read_settings(given: Mapping[str, object], job: str = "") -> Values:
    """Parse what a user gave, by setting name. A setting that takes a list becomes a tuple."""
    values: Values = {}
    for name, raw in given.items():
        if name not in SETTINGS:
            place = f"{job}: " if job else ""
            raise UsageError(f"{place}there is no setting {name!r}.", suggest(name, SETTINGS))
        if raw is None:
            continue
        setting = SETTINGS[name]
        try:
            values[name] = _read(setting, _as_text(raw))
        except LanebenchError as error:
            raise UsageError(f"{f'{job}: {name}' if job else setting.flag}: {error}") from None
    return values


def _as_text(raw: object) -> str:
    if isinstance(raw, os.PathLike):
        return os.fsdecode(raw)
    if isinstance(raw, Iterable) and not isinstance(raw, str | bytes | Mapping):
        return ",".join(map(_as_text, raw))
    return str(raw)


def _read(setting: Setting, text: str) -> Any:
    items: list[Any] = []
    for part in text.split(",") if setting.many else [text]:
        if not part.strip() and setting.name != "goal":
            raise UsageError(f"{text!r} has an empty value.", "Give one, or leave the setting out.")
        item = setting.parse(part if setting.parse is str else part.strip())
        least, most = LIMITS.get(setting.key, (None, None))
        for value in item if isinstance(item, list) else [item]:
            if least is not None and most is not None and not least <= value <= most:
                unit = " s" if setting.key.endswith("_s") else ""
                raise UsageError(
                    f"{part} is out of range.", f"Use {least:.16g} to {most:.16g}{unit}."
                )
            items.append(value)
    return tuple(dict.fromkeys(items)) if setting.many else items[0]


def command_line(given: Mapping[str, object], command: str = "run") -> str:
    """The command that repeats a run, whether it came from flags, a job file or Python."""
    words = ["lanebench", command]
    for name, raw in given.items():
        if raw is None or name == "out":
            continue
        if SETTINGS[name].metavar:
            words += [SETTINGS[name].flag, _as_text(raw)]
        elif _SWITCH(_as_text(raw)):
            words.append(SETTINGS[name].flag)
    return shlex.join(words)
