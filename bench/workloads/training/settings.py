"""The settings of `pushpull` and `allreduce`: the model, and the layers and compute times that
make a whole training step of it (native/workloads/training.h)."""

import re
from collections.abc import Callable
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from lanebench.bench.engine.case import MAX_SIZE_BYTES, Case
from lanebench.errors import ConfigurationError, UsageError
from lanebench.settings import Kind, Role, Setting, choice
from lanebench.units import GIB, format_size, format_time, parse_size, parse_time

VALUE_BYTES, MOST_MODEL_BYTES = 4, 1024 * GIB
MOST_LAYERS, _LONGEST_S = 4096, 60
_REPEATED = re.compile(r"(?:([0-9]{1,9})\s*[x×*]\s*)?(.*)", re.S)
_T = TypeVar("_T")


def parse_floats(text: str) -> int:
    if (size := parse_size(text)) % VALUE_BYTES:
        raise UsageError(f"{text} is no size for float32 values.", "Use a multiple of 4 bytes.")
    return size


def _by_layer(text: str, parse: Callable[[str], _T]) -> tuple[_T, ...]:
    values = list[_T]()
    for item in text.split(","):
        match = _REPEATED.match(item.strip())
        assert match
        if not 0 < (count := int(match[1] or 1)) <= MOST_LAYERS - len(values):
            raise UsageError(f"a model can have 1 to {MOST_LAYERS:,} layers.", "Merge small ones.")
        values += [parse(match[2])] * count
    return tuple(values)


def _sizes(text: str) -> tuple[int, ...]:
    sizes = _by_layer(text, parse_floats)
    if not min(sizes) or sum(sizes) > MOST_MODEL_BYTES:
        raise UsageError(
            "a layer is empty, or the model is too large.",
            f"Give each layer 4 B at least, and all {format_size(MOST_MODEL_BYTES)} at most.",
        )
    return sizes


def _times(text: str) -> tuple[float, ...]:
    if max(times := _by_layer(text, parse_time)) > _LONGEST_S:
        raise UsageError(f"a layer cannot take over {_LONGEST_S} s.", "Give a unit, like 5ms.")
    return times


def _timing(way: str) -> Callable[[tuple[float, ...]], str]:
    return lambda times: f"{way} {format_time(sum(times) * 1e9)}" + " a layer" * (len(times) == 1)


_Size = Annotated[int, msgspec.Meta(ge=VALUE_BYTES, multiple_of=VALUE_BYTES)]
_Time = Annotated[float, msgspec.Meta(ge=0, le=_LONGEST_S)]
_TIMES: Kind[tuple[float, ...]] = Kind("TIMES", tuple[_Time, ...], _times)
_FLOATS: Kind[int] = Kind("SIZE", int, parse_floats, format_size)
# fmt: off
MODEL_SIZE = Setting(
    "model_size", _FLOATS, "Each worker's tensor, in pushpull or allreduce.", "32MiB",
    limits=(VALUE_BYTES, MOST_MODEL_BYTES), role=Role.CASE, key="model_bytes",
    label="{} model")
#: It is the case's size.
PARTITION_SIZE = Setting(
    "partition_size", _FLOATS, "For pushpull: the most in one push.", "1MiB",
    limits=(VALUE_BYTES, MAX_SIZE_BYTES), role=Role.UNMATCHED, key="partition_bytes")
LAYER_SIZES = Setting(
    "layer_sizes", Kind[tuple[int, ...]]("SIZES", tuple[_Size, ...], _sizes),
    "Makes pushpull a training step: each layer's gradient, first to last, like 90MiB,12x28MiB.",
    role=Role.CASE, key="layer_bytes", many=False, replaces=("model_size",),
    label=lambda sizes: f"{len(sizes):,} layer{'s' * (len(sizes) != 1)}")
FORWARD_TIME = Setting(
    "forward_time", _TIMES, "The forward compute of every layer, or a list of each one's.",
    role=Role.CASE, key="forward_s", many=False, label=_timing("forward"))
BACKWARD_TIME = Setting(
    "backward_time", _TIMES, "The same for backward. [twice the forward time]",
    role=Role.CASE, key="backward_s", many=False, label=_timing("backward"))
SCHEDULE = Setting[str | None](
    "schedule", choice("fifo", "priority"),
    "Push layers as they are made (fifo), or the earliest first (priority). [fifo]", label="{}")
# fmt: on
#: Those that make `pushpull` a training step.
STEP_SETTINGS = (LAYER_SIZES, FORWARD_TIME, BACKWARD_TIME, SCHEDULE)


class ModelLayer(NamedTuple):
    size_bytes: int
    forward_s: float
    backward_s: float


def layers_of(case: Case) -> list[ModelLayer]:
    """From first to last. None, if the case is no training step."""
    if not (sizes := case.get(LAYER_SIZES)):
        for setting in (each for each in STEP_SETTINGS if case.get(each)):
            remedy = "Add them, like --layer-sizes 12x28MiB --forward-time 5ms."
            raise UsageError(f"{setting.flag} needs the model's layers.", remedy)
        return []
    if not (forward := case.get(FORWARD_TIME)):
        raise UsageError("--layer-sizes needs compute times.", "Add one, like --forward-time 5ms.")
    backward = case.get(BACKWARD_TIME) or tuple(2 * each for each in forward)
    for setting, times in ((FORWARD_TIME, forward), (BACKWARD_TIME, backward)):
        if len(times) not in (1, len(sizes)):
            raise UsageError(
                f"{setting.flag} has {len(times):,} times, for {LAYER_SIZES.say(sizes)}.",
                "Give one for each layer, or one that they all take.",
            )
    spread = (times * (len(sizes) // len(times)) for times in (forward, backward))
    return list(map(ModelLayer, sizes, *spread))


def compute_s(case: Case) -> float | None:
    """Of a training step, if the case is one."""
    layers = layers_of(case)
    return sum(each.forward_s + each.backward_s for each in layers) if layers else None


def layer_bytes(case: Case) -> tuple[int, ...]:
    """A plain tensor is one layer."""
    sizes = case.get(LAYER_SIZES) or (case[MODEL_SIZE],)
    if sum(sizes) != case[MODEL_SIZE]:
        raise ConfigurationError("the case's layers do not add up to its model.")
    return sizes
