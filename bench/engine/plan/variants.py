"""--variant NAME:WORDS: another build, environment or set of flags, which takes turns with ours."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanebench.bench.engine.case import COLOCATE, LAYER, SERVERS, WORKERS, Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.plan.given import Given, Known
from lanebench.bench.host.python import OURS, Interpreter
from lanebench.errors import UsageError, suggest
from lanebench.settings import SWITCH, Role, Setting

_MOST = 8
_NAME = re.compile(r"\w[\w.+-]{0,39}")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_EXAMPLE = "Write it like --variant old:v1/bin/python --variant 'new:FOO=1 --wait block'."
#: All variants do the same work on the same hosts, and stop together.
_SHARED = {
    each.name
    for each in (
        *(Case.workload, LAYER, Case.peer, WORKERS, SERVERS, COLOCATE),
        *(Case.repeat, Case.precision, Case.max_time_s),
    )
}


@dataclass(frozen=True)
class Variant:
    name: str
    #: As the user wrote them.
    words: str
    #: What its workers run in.
    interpreter: Interpreter
    #: By the name of the setting.
    flags: Mapping[str, object]


def read_variants(texts: Sequence[str], known: Known) -> list[Variant]:
    found: dict[str, Variant] = {}
    if len(texts) > _MOST:
        raise UsageError(f"a run can have {_MOST} variants.", "Compare the others in another run.")
    for text in texts:
        name, _, words = (each.strip() for each in text.partition(":"))
        if not _NAME.fullmatch(name):
            raise UsageError(f"--variant: {text!r:.60} does not start with a short name.", _EXAMPLE)
        if name in found:
            raise UsageError(f"--variant: two variants are named {name}.", "Rename one.")
        try:
            found[name] = Variant(name, words, *_read_words(words, known))
        except UsageError as error:
            raise UsageError(f"--variant {name}: {error}") from None
    return list(found.values())


def variants_of(given: Given) -> list[Variant]:
    """The first is the baseline."""
    texts = catalogue.VARIANT.texts(given.raw["variant"]) if catalogue.VARIANT in given else []
    for setting in (catalogue.FAIL_OVER, catalogue.ON):
        if setting in given and len(texts) < 2:
            remedy = f"{_EXAMPLE} For runs that are stored, use `lanebench compare`."
            raise UsageError(f"{setting.flag} needs two variants to compare.", remedy)
    return read_variants(texts, given.known)


def interpreters_of(variants: Iterable[Variant]) -> dict[str, Interpreter]:
    """By name. Each is tried, so that a wrong one is refused before anything starts."""
    found = {each.name: each.interpreter for each in variants}
    for name, interpreter in found.items():
        try:
            if interpreter != OURS:
                interpreter.require_lanebench()
        except UsageError as error:
            raise UsageError(f"--variant {name}: {error}") from None
    return found


def paired(cases: Mapping[str, Sequence[Case]]) -> Iterator[tuple[Case, ...]]:
    """Each case of the baseline, with its like in every other variant. `cases` is by variant."""
    (first, own), *others = cases.items()
    for name, theirs in others:
        if len(theirs) != len(own):
            raise UsageError(
                f"--variant {name} has {len(theirs):,} case(s) and {first} has {len(own):,}, so "
                "they cannot be paired.",
                "Give a flag that differs one value in every variant, like --transport shm.",
            )
    return zip(*cases.values(), strict=True)


def _read_words(text: str, known: Known) -> tuple[Interpreter, dict[str, object]]:
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise UsageError(f"cannot split its words: {error}.", "Close each quote.") from None
    pythons, variables, flags = list[str](), dict[str, str](), dict[str, object]()
    for word in words:
        if word.startswith("-"):
            setting, value = _read_flag(word, words, known)
            flags[setting.name] = value
        elif match := _ASSIGNMENT.fullmatch(word):
            variables[match[1]] = match[2]
        else:
            pythons.append(_find_python(word))
    if pythons[1:]:
        raise UsageError(f"it names {len(pythons)} Pythons.", "Keep one.")
    return Interpreter([*pythons, OURS.path][0], tuple(variables.items())), flags


def _read_flag(word: str, rest: Iterator[str], known: Known) -> tuple[Setting[Any], object]:
    flag, equals, value = word.partition("=")
    by_flag = {each.off_flag: each for each in known.values() if each.kind is SWITCH}
    by_flag |= {it: each for each in known.values() for it in (each.flag, each.short) if it}
    if not (setting := by_flag.get(flag)):
        raise UsageError(f"there is no flag {flag}.", suggest(flag, by_flag))
    if setting.name in _SHARED or (Role.RUN in setting.role and not setting.sets):
        raise UsageError(f"{flag} is for the whole run.", "Give it outside --variant.")
    if equals:
        return setting, value
    if setting.kind is SWITCH:
        return setting, flag == setting.flag
    if (following := next(rest, None)) is None:
        raise UsageError(f"{flag} has no value.", f"Put the variant in quotes. {_EXAMPLE}")
    return setting, following


def _find_python(word: str) -> str:
    """The path is not resolved, since a virtual environment's Python is a link."""
    if not (found := shutil.which(os.path.expanduser(word))):  # noqa: PTH111
        inner = Path(word, "bin", "python")
        remedy = f"Name its Python, {inner}." if inner.exists() else _EXAMPLE
        raise UsageError(f"{word} is no Python that can be run, VAR=VALUE or flag.", remedy)
    return str(Path(found).absolute())
