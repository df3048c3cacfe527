"""What a user gave: flags, a job file or the arguments of `lanebench.run`."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from lanebench.bench.engine.plan import catalogue
from lanebench.errors import LanebenchError, UsageError, suggest
from lanebench.settings import SWITCH, Role, Setting

_T = TypeVar("_T")
Known = Mapping[str, Setting[Any]]


class Given:
    """`raw` is by name, as it was written. `known` are the command's settings, by default `run`'s.

    A `job` file adds the settings that `raw` neither has nor replaces.
    """

    def __init__(
        self, raw: Mapping[str, object], known: Known | None = None, job: Path | None = None
    ) -> None:
        self.known = known or catalogue.of_run()
        self.raw: dict[str, object] = {}
        #: Of the settings that were given, and of those that they stand for.
        self.keys: list[str] = []
        self._values: dict[str, tuple[Any, ...]] = {}
        flags = {self._setting(name): value for name, value in raw.items()}
        flags = {setting: value for setting, value in flags.items() if value is not None}
        if job:
            self._read_job(job, {name for each in flags for name in (each.name, *each.replaces)})
        for setting, value in flags.items():
            self._take(setting, value, setting.flag)

    def __contains__(self, setting: Setting[Any]) -> bool:
        return setting.name in self._values

    def many(self, setting: Setting[_T], default: str | None = None) -> tuple[_T, ...]:
        """What was given, or else `default`, or else the setting's own. An empty one is none."""
        if setting in self:
            return self._values[setting.name]
        text = setting.default if default is None else default
        return self.known.get(setting.name, setting).read(text) if text else ()

    def one(self, setting: Setting[_T]) -> _T | None:
        return next(iter(self.many(setting)), None)

    def changed(self, flags: Mapping[str, object]) -> "Given":
        """The same, with these settings in the place of any that they replace."""
        gone = {name for each in flags for name in self.known[each].replaces}
        return Given({k: v for k, v in self.raw.items() if k not in gone} | dict(flags), self.known)

    def command_line(self, command: str) -> str:
        """The command that repeats the run, with a job file's settings written out."""
        words = ["lanebench", *command.split()]
        for name, raw in self.raw.items():
            setting = self.known[name]
            if setting.kind is SWITCH:
                off = [setting.off_flag] * bool(setting.value_in({}))
                words += [setting.flag] if self.one(setting) else off
            elif setting is not catalogue.OUT:
                words += [word for text in setting.texts(raw) for word in (setting.flag, text)]
        return shlex.join(words)

    def _setting(self, name: str, place: str = "") -> Setting[Any]:
        if name not in self.known:
            raise UsageError(f"{place}there is no setting {name!r}.", suggest(name, self.known))
        return self.known[name]

    def _read_job(self, job: Path, overridden: set[str]) -> None:
        from lanebench.bench.inputs.job import read_job

        for name, raw in read_job(job).items():
            setting = self._setting(name, f"{job}: ")
            if Role.FILE in setting.role:
                raw = job.parent / Path(str(raw)).expanduser()
            if name not in overridden:
                self._take(setting, raw, f"{job}: {name}")

    def _take(self, setting: Setting[Any], raw: object, place: str) -> None:
        try:
            values = {setting: setting.read(raw)}
        except LanebenchError as error:
            raise UsageError(f"{place}: {error}") from None
        if setting.sets:
            values |= {part: (v,) for part, v in zip(setting.sets, values[setting][0], strict=True)}
        for each, value in values.items():
            if each in self:
                raise UsageError(f"{each.flag} is set twice, once by {place}.", "Leave one out.")
            self._values[each.name] = value
        self.raw[setting.name] = raw
        self.keys += [each.key for each in setting.sets or [setting]]
