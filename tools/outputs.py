"""--format and --output, for the commands that read records."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lanebench.errors import UsageError, suggest


def choose_format(
    given: str | None, output: Path | None, as_json: bool, suffixes: Mapping[str, str]
) -> str:
    """Of the file, or of standard output if there is none. `suffixes` gives each one's format."""
    if given is None:
        if output is None:
            return "json" if as_json else "table"
        if output.suffix.lower() not in suffixes:
            raise UsageError(
                f"the name {output} does not say which format to write.",
                f"End it in one of {', '.join(suffixes)}, or give --format.",
            )
        return suffixes[output.suffix.lower()]
    form, known = given.lower().replace("markdown", "md"), dict.fromkeys(suffixes.values())
    if form not in known:
        raise UsageError(f"there is no format {given!r}.", suggest(form, known))
    if as_json and not output and form != "json":
        raise UsageError(
            f"--json and --format {form} would both go to standard output.",
            "Leave one out, or give --output FILE.",
        )
    return form


def write(output: Path, sources: Sequence[Path], text: str) -> None:
    """Over neither these records, by any name or link, nor another run's."""
    from lanebench.bench.engine.record.writing import replace_file

    with _writing(output, sources):
        replace_file(output, text)


def require_writable(output: Path) -> None:
    """For a command that would learn it too late from `write`."""
    with _writing(output, []):
        if output.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if output.is_file() or not output.exists():
            tempfile.TemporaryFile(dir=output.resolve().parent).close()


@contextlib.contextmanager
def _writing(output: Path, sources: Sequence[Path]) -> Iterator[None]:
    from lanebench.bench.engine.record.writing import RECORD, SUMMARY

    try:
        if output.is_file():
            real = output.resolve()
            of_a_run = real.name in (RECORD, SUMMARY) and real.with_name(RECORD).exists()
            if of_a_run or any(output.samefile(p / RECORD if p.is_dir() else p) for p in sources):
                raise UsageError(
                    f"{output} is part of a record, which is never overwritten.",
                    "Give --output another name.",
                )
        if not output.parent.exists():
            output.parent.mkdir(parents=True)
        yield
    except OSError as error:
        raise UsageError(
            f"cannot write {output}: {error.strerror}.", "Give --output a file that you can write."
        ) from None
