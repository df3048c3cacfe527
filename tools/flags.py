"""The settings of a run as flags, for the commands that take them."""

import inspect
import shlex
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from lanebench.bench.settings import SETTINGS, Setting, Values, read_settings

_Command = TypeVar("_Command", bound=Callable[..., None])
#: Two ways to say one thing. A flag for either replaces the other in a job file.
_RIVALS = (
    ("count", "duration"),
    ("cpus", "client_cpus"),
    ("cpus", "server_cpus"),
    ("keys", "dist"),
)

Job = Annotated[
    Path | None,
    typer.Argument(metavar="[JOB.toml]", help="Settings, named as the flags are. Flags win."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the record, and nothing else.")]
Require = Annotated[
    list[str] | None,
    typer.Option(metavar="LIMIT", help="Exit 3 unless every case meets it, like 'p99<5us'."),
]


def with_settings(without: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Gives a command whose last parameter is `**flags` a flag for each setting."""

    def decorate(command: _Command) -> _Command:
        *own, _ = inspect.signature(command).parameters.values()
        added = [_parameter(each) for each in SETTINGS.values() if each.name not in without]
        first = [each for each in own if each.name == "job"]
        rest = [each.replace(kind=each.KEYWORD_ONLY) for each in own if each.name != "job"]
        command.__signature__ = inspect.Signature([*first, *added, *rest])  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter(setting: Setting) -> inspect.Parameter:
    names = [setting.flag, *filter(None, [setting.short])]
    option = typer.Option(*names, metavar=setting.metavar or None, help=setting.help)
    kind: Any = (list[str] if setting.many else str) if setting.metavar else bool
    return inspect.Parameter(
        setting.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def read(job: Path | None, flags: Mapping[str, object]) -> tuple[dict[str, object], Values]:
    """The settings as they were given, and as they were parsed."""
    return read_with(job, flags)[:2]


def read_with(
    job: Path | None, flags: Mapping[str, object], **own: object
) -> tuple[dict[str, object], Values, dict[str, object]]:
    """As `read`, and then the command's `own` flags, which its job file may also set."""
    given = {name: raw for name, raw in flags.items() if raw not in (None, [])}
    values = read_settings(given)
    own_given = {name: raw for name, raw in own.items() if raw not in (None, [])}
    if job is None:
        return given, values, own_given
    from lanebench.bench.inputs.job import read_job

    in_job = read_job(job)
    own_in_job = {name: in_job.pop(name) for name in own if name in in_job}
    for name in in_job.keys() & {"keys", "trace", "token_file"}:  # they lie beside the job file
        in_job[name] = job.parent / Path(str(in_job[name])).expanduser()
    values_in_job = read_settings(in_job, str(job))
    for one, other in _RIVALS:
        for flagged, replaced in ((one, other), (other, one)):
            if flagged in given and replaced in in_job:
                del in_job[replaced], values_in_job[replaced]
    return in_job | given, values_in_job | values, own_in_job | own_given


def as_text(raw: object) -> str:
    return ",".join(map(as_text, raw)) if isinstance(raw, list) else str(raw)


def words(**own: object) -> str:
    """A command's own flags, for the command line that repeats it."""
    return shlex.join(
        word for name, raw in own.items() if raw for word in (f"--{name}", as_text(raw))
    )
