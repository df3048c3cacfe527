"""A job file: the flags of `lanebench run`, written as TOML."""

import re
import sys
from pathlib import Path

from lanebench.bench.inputs.files import as_text, open_file, problem, shown, unpacked
from lanebench.errors import UsageError

MAX_JOB_CHARS = 262_144
_EXAMPLE = 'Write one setting a line, with text in quotes: size = ["64", "4KiB"].'
_HINTS = {
    r"[\u201c\u201d\u201e\u2018\u2019]": 'Replace the curly quotes with straight ones (").',
    r"[\xa0\u200b\u202f]": "Replace the invisible no-break or zero-width space with a plain one.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r'"[^"]*\\': "Put text that holds a backslash in single quotes.",
}


def read_job(path: Path) -> dict[str, object]:
    """Returns the settings, with names in lower case and underscores, and values from TOML."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    with open_file(path := Path(path)) as file, as_text(path, unpacked(path, file)) as decoded:
        text = decoded.read(MAX_JOB_CHARS + 1)
    if len(text) > MAX_JOB_CHARS:
        cause = f"a job file has at most {MAX_JOB_CHARS:,} characters."
        raise problem(path, None, cause, "Pass data with --keys or --trace.")
    lines = text.removesuffix("\n").split("\n")
    try:
        written = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _not_toml(path, lines, str(error)) from None
    except (RecursionError, ValueError):
        raise problem(path, None, "a value is too long or too deeply nested.", _EXAMPLE) from None
    job: dict[str, object] = {}
    for key, value in written.items():
        name = re.sub(r"[-\s]+", "_", key.strip().lstrip("-")).lower()
        if any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value])):
            cause = f"{shown(key)} is a table, and a job file has none."
            raise problem(path, _line_of(key, lines), cause, "Put every setting at the top level.")
        if name in job:
            raise problem(path, _line_of(key, lines), f"{shown(name)} is set twice.", "Keep one.")
        job[name] = value
    if not job:
        raise problem(path, None, "it holds no settings.", _EXAMPLE)
    return job


def _line_of(key: str, lines: list[str]) -> int | None:
    start = re.compile(rf"""[\s\[]*["']?{re.escape(key)}["']?\s*[=.\]]""")
    return next((number for number, line in enumerate(lines, 1) if start.match(line)), None)


def _not_toml(path: Path, lines: list[str], message: str) -> UsageError:
    reason, _, where = message.rpartition(" (at ")
    match = re.match(r"line (\d+)", where)
    number = min(int(match[1]), len(lines)) if match else len(lines)
    text = lines[number - 1].strip(" \t\n")
    if "overwrite" in reason:
        return problem(path, number, f"{shown(text)} repeats a setting.", "Keep one.")
    remedy = next((hint for sign, hint in _HINTS.items() if re.search(sign, text)), _EXAMPLE)
    return problem(path, number, f"{shown(text)} is not TOML ({reason.lower()}).", remedy)
