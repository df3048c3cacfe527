"""What a setting is. Its owner declares it once; flags, job keys, checks and labels follow."""

import enum
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Generic, Protocol, TypeVar, overload

from typing_extensions import Self

from lanebench.errors import ConfigurationError, UsageError, suggest
from lanebench.units import format_size, format_time, parse_count, parse_size, parse_time

_T = TypeVar("_T", covariant=True)
_V = TypeVar("_V")
#: In a list, 1,024 would be 1 and 24. Nobody writes 24 as 024.
_THOUSANDS = re.compile(r"(?<![\w.])\d{1,3}(?:,\d{3})*,0\d\d(?:,\d{3})*(?!\d)")


class Role(enum.Flag):
    """What a setting means to those who rank, match and name results."""

    #: It poses the question: lanes are ranked only where it is equal.
    CASE = enum.auto()
    #: It tells one lane from another.
    LANE = enum.auto()
    #: Two runs measure the same case whatever it is.
    UNMATCHED = enum.auto()
    #: Unless the user sets it, it follows from other settings or from the machine.
    DERIVED = enum.auto()
    #: A case may hold it rounded or written out, and not as it was given.
    ADJUSTED = enum.auto()
    #: It has another name or number on another host.
    LOCAL = enum.auto()
    #: A path, which in a job file is relative to that file.
    FILE = enum.auto()
    #: It says how to read a file. Two runs match if they read the same, whichever flags that took.
    READING = enum.auto()
    #: It belongs to the run, and to no case.
    RUN = enum.auto()
    #: An earlier release had another default, so unless the user sets it any value matches.
    REVISED = enum.auto()
    #: It says how much one operation moves, so reports name it as the case's size.
    SIZE = enum.auto()
    #: It names what does the work, such as a store or a device, and not the work that is asked.
    APPARATUS = enum.auto()


@dataclass(frozen=True)
class Kind(Generic[_T]):
    #: Stands for the value in --help. A switch has none.
    metavar: str
    #: Of the value, as JSON holds it.
    type: Any
    #: Reads one item of a list, which may stand for several.
    parse: Callable[[str], _T | list[_T]]
    show: Callable[[Any], str] = str
    #: Every value that there can be, if they are few.
    choices: tuple[object, ...] = ()


def one_of(known: Mapping[str, _V], text: str) -> _V:
    if text.lower() not in known:
        raise UsageError(f"{text!r:.60} is not known.", suggest(text.lower(), known))
    return known[text.lower()]


def choice(*names: str, **aliases: str) -> Kind[str]:
    known = dict(zip(names, names, strict=True)) | aliases
    return Kind("NAME", str, lambda text: one_of(known, text), choices=names)


def parse_number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise UsageError(f"cannot read {text!r} as a number.", "Write it like 0.5 or 1000.")


_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)

COUNT: Kind[int] = Kind("N", int, parse_count)
SIZE: Kind[int] = Kind("SIZE", int, parse_size, format_size)
TIME: Kind[float] = Kind("TIME", float, parse_time, lambda time_s: format_time(time_s * 1e9))
TEXT: Kind[str] = Kind("TEXT", str, str)
PATH: Kind[str] = Kind("FILE", str, str)
SWITCH: Kind[bool] = Kind("", bool, lambda text: one_of(_TRUTHS, text))


class _Holder(Protocol):
    def get(self, setting: "Setting[Any]") -> Any: ...


@dataclass(frozen=True, eq=False)
class Setting(Generic[_T]):
    """As an attribute of a class that holds values, it reads as its value."""

    #: Of the flag, with underscores, and of the key in a job file or a URL.
    name: str
    kind: Kind[_T]
    #: Without one there is no flag.
    help: str
    #: As a user would write it.
    default: str | None = None
    _: KW_ONLY
    limits: tuple[float, float] | None = None
    role: Role = Role.LANE
    #: Its key in the record, where that is not its name.
    key: str = ""
    #: Whether it takes a list, which multiplies the cases.
    many: bool = True
    #: Whether a list is given by repeating the flag, because one value may hold commas.
    repeats: bool = False
    #: How a name says it: `{}` is the value, and `{s}` the ending of a plural.
    label: str | Callable[[Any], str] = ""
    short: str = ""
    #: The settings that the parts of its value go to, if it is short for several.
    sets: "tuple[Setting[Any], ...]" = ()
    #: The names of settings that say the same in another way. A flag replaces them in a job file.
    replaces: tuple[str, ...] = ()
    #: The key of the setting whose place it takes at the server's end of a run.
    overrides: str = ""
    #: What a record holds for it in a result that it does not apply to.
    absent: object = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", self.key or self.name)

    @overload
    def __get__(self, holder: None, owner: object) -> Self: ...
    @overload
    def __get__(self, holder: _Holder, owner: object) -> _T: ...
    def __get__(self, holder: _Holder | None, owner: object) -> Any:
        return self if holder is None else holder.get(self)

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def off_flag(self) -> str:
        """Of a switch that is on by default."""
        return "--no-" + self.name.replace("_", "-")

    def at_server(self, name: str, text: str) -> Self:
        """Its twin, for what may have another name or number on the server's host."""
        return replace(self, name=name, key=name, help=text, short="", overrides=self.key)

    def read(self, raw: object) -> tuple[_T, ...]:
        """The values of a flag's text, or of what a job file or a program gave."""
        text, values = as_text(raw), list[_T]()
        if self.many and not self.repeats and (number := _THOUSANDS.search(text)):
            raise UsageError(
                f"commas part a list, so {number[0]} would be several values.",
                f"Write {number[0].replace(',', '')}.",
            )
        for part in self.texts(raw) if self.repeats else text.split(",") if self.many else [text]:
            if not part.strip() and self.kind is not TEXT:
                raise UsageError(
                    f"{text!r} has an empty value.", "Give one, or leave the setting out."
                )
            item = self.kind.parse(part if self.kind.parse is str else part.strip())
            values += item if isinstance(item, list) else [item]
            self.check(values[-1], part)
        return tuple(dict.fromkeys(values))

    def texts(self, raw: object) -> list[str]:
        """What follows each use of the flag, in a command that says the same."""
        several = raw if self.repeats and isinstance(raw, list | tuple) else [raw]
        return list(map(as_text, several))

    def value_in(self, given: Mapping[str, object]) -> _T | None:
        """Its one value in `Options.settings`, or else its default."""
        raw = self.default if given.get(self.key) is None else given[self.key]
        if raw == "" and self.kind is SWITCH:  # as in a URL's ?switch
            raw = True
        try:
            values = () if raw is None else self.read(raw)
            if len(values) > 1:
                raise UsageError(f"{raw!r:.60} is a list.", "Give one value.")
        except UsageError as error:
            raise ConfigurationError(f"{self.name}: {error}") from None
        return values[0] if values else None

    def check(self, value: Any, written: str = "") -> None:
        written = written or f"{value!r:.40}"
        if self.kind.choices and value not in self.kind.choices:
            known = map(str, self.kind.choices)
            raise UsageError(f"{written} is not known.", suggest(str(value), known))
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            least, most = (
                self.kind.show(limit) if self.kind.show is not str else f"{limit:.16g}"
                for limit in self.limits
            )
            raise UsageError(f"{written} is out of range.", f"Use {least} to {most}.")

    def say(self, value: object) -> str:
        """As in the name of a result: "depth 4", "2 clients"."""
        if callable(self.label):
            return self.label(value)
        form = self.label or self.name.replace("_", " ") + " {}"
        return form.format(self.kind.show(value), s="s" * (value != 1))


def as_text(raw: object) -> str:
    """What a flag would have to hold to say the same."""
    if isinstance(raw, os.PathLike):
        return os.fsdecode(raw)
    if isinstance(raw, Iterable) and not isinstance(raw, str | bytes | Mapping):
        return ",".join(map(as_text, raw))
    return str(raw)


def declared_in(owner: type) -> tuple[Setting[Any], ...]:
    """The settings among a class's attributes, in their order."""
    return tuple(each for each in vars(owner).values() if isinstance(each, Setting))
