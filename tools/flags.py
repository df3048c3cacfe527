"""Settings as flags, for the commands that take them, and their topics in --help."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer.core import TyperArgument, TyperCommand

from lanebench.errors import UsageError
from lanebench.tools import short_help
from lanebench.tools.perftest.pointers import POINTERS

if TYPE_CHECKING:
    from lanebench.bench.engine.plan.given import Known
    from lanebench.settings import Setting

_Command = TypeVar("_Command", bound=Callable[..., None])

TRIALS, PEER, OUTPUT = "Trials", "Two nodes", "Results"
TABLES, HARDWARE, SWEEP, LAB = "Embedding tables", "Hardware", "Sweep", "The guests"
_PLUG_INS = "Plug-ins"
#: The headings of --help in their order, and the settings under each.
_TOPICS = {
    SWEEP: "pairs",
    LAB: "",
    "Ranks and network": "workers servers colocate connections no_ipc interface link_bandwidth",
    "What to measure": "transport workload size bidirectional layer access",
    "Load": "rate arrivals depth clients server_threads reply_size server_time think_time",
    "Comparing builds and settings": "variant fail_over on",
    "Lanes": "wait loop payload slots copy rpc_mode provider expect_path",
    "GPUs": "buffers peer_buffers route gather",
    "CPUs and memory": "cpus client_cpus server_cpus memory",
    PEER: "peer token_file",
    TRIALS: "precision max_time repeat duration count warmup timeout seed inject",
    TABLES: "store tables rows value_size batch samples dist read_ratio pooling pool_at",
    "Your own keys": "keys key_columns key_separator",
    "The model layer": "prefetch accelerator",
    "Traces": "trace speed coalesce size_column reply_column time_column server_time_column "
    "count_column header time_unit bytes_per_unit trace_port endpoint turns",
    "Broadcasts": "readers slow_reader",
    "KV caches": "bytes_per_token fragment pool_size block_tokens",
    "Summing gradients": "model_size partition_size collective layer_sizes forward_time "
    "backward_time schedule",
    "RDMA": "verb device ib_port gid_index peer_device peer_ib_port peer_gid_index pkey_index "
    "inline mtu qps tclass sl relaxed_ordering",
    HARDWARE: "",
    _PLUG_INS: "",
    OUTPUT: "require goal out",
}
_TOPIC_OF = {name: topic for topic, names in _TOPICS.items() for name in names.split()}

Job = Annotated[
    Path | None,
    typer.Argument(metavar="[JOB.toml]", help="Settings, named as the flags are. Flags win."),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print the record, and nothing else.", rich_help_panel=OUTPUT)
]
Details = Annotated[
    bool,
    typer.Option("--details", help="Print every figure and warning.", rich_help_panel=OUTPUT),
]


class Command(TyperCommand):
    """Lists flags under their `rich_help_panel`, which typer's plain help ignores."""

    def listed(self, ctx: Any) -> list[Any]:
        return list(self.get_params(ctx))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ("Arguments", *_TOPICS, "Options")
        }
        for each in self.listed(ctx):
            if isinstance(each, TyperArgument):
                if each.help:
                    sections["Arguments"].append((str(each.metavar or each.name), each.help))
            elif row := each.get_help_record(ctx):
                sections[getattr(each, "rich_help_panel", None) or "Options"].append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


class MeasuringCommand(Command):
    """Its --help is short, and it answers a flag of perftest's with the way to do the same here."""

    #: The command line, from which --help learns whose flags are wanted.
    _words: Sequence[str] = ()

    def listed(self, ctx: Any) -> list[Any]:
        if short_help.EVERYTHING in self._words:
            return super().listed(ctx)
        shown = short_help.shown(short_help.page_of(ctx.command_path), self._words)
        hidden = {f"{name}_" for name in _TOPIC_OF.keys() - shown}  # a plug-in's flags stay
        return [each for each in self.params if each.name not in hidden]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        if short_help.EVERYTHING in self._words:
            return super().format_options(ctx, formatter)
        with formatter.section("Examples"):
            for example in short_help.page_of(ctx.command_path).examples:
                formatter.write(f"  lanebench {example}\n")
        listed = self.listed(ctx)
        rows = (each.get_help_record(ctx) for each in listed if not isinstance(each, TyperArgument))
        with formatter.section("Flags"):
            formatter.write_dl(list(filter(None, rows)))
        with formatter.section("More help"):
            formatter.write_dl(short_help.MORE)
        return None

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._words = tuple(args)
        try:
            return super().parse_args(ctx, ["--help"] if short_help.EVERYTHING in args else args)
        except Exception as error:  # typer does not export the class of an unknown option's error
            flag = getattr(error, "option_name", "")
            ours = {name for each in self.params for name in each.opts}
            if flag in POINTERS and flag not in ours:
                cause = f"{flag} is a flag of perftest's, which lanebench does not take."
                raise UsageError(cause, POINTERS[flag]) from None
            raise


def of_run(*without: str) -> "Known":
    from lanebench.bench.engine.plan import catalogue

    return {name: each for name, each in catalogue.of_run().items() if name not in without}


def with_settings(known: "Known") -> Callable[[_Command], _Command]:
    """Gives a command a flag for each setting, in place of its last parameter, `**flags`.

    typer makes options only from a function's signature, and has no call that adds one.
    """
    places = {name: place for place, name in enumerate(_TOPIC_OF)}
    listed = sorted(known.values(), key=lambda each: places.get(each.name, len(places)))

    def decorate(command: _Command) -> _Command:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *map(_parameter, listed)]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        return command

    return decorate


def typed(flags: Mapping[str, object]) -> dict[str, object]:
    """The flags that were given, by the names of their settings."""
    return {name.removesuffix("_"): raw for name, raw in flags.items() if raw not in (None, [])}


def _parameter(setting: "Setting[Any]") -> inspect.Parameter:
    names, metavar = [setting.flag, *filter(None, [setting.short])], setting.kind.metavar
    if not metavar and setting.value_in({}):
        names[0] += f"/{setting.off_flag}"
    shown = setting.default not in (None, "0") and metavar
    text = f"{setting.help} [{setting.default}]" if shown else setting.help
    kind: Any = (list[str] if setting.many else str) if metavar else bool
    topic = _TOPIC_OF.get(setting.name, _PLUG_INS)
    option = typer.Option(*names, metavar=metavar or None, help=text, rich_help_panel=topic)
    return inspect.Parameter(
        f"{setting.name}_",  # a plug-in may choose a name that Python or the command has taken
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )
