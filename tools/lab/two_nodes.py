"""`lanebench lab run`: serves in one guest, runs in the other, and brings the record back."""

import contextlib
import json
import re
import secrets
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanebench.bench.plan import TOKEN_VARIABLE
from lanebench.bench.record import SCHEMA
from lanebench.bench.record_file import RECORD, RecordFolder
from lanebench.bench.settings import command_line
from lanebench.errors import DeadlineError, LanebenchError, UsageError
from lanebench.tools.lab.guest import Job
from lanebench.tools.lab.session import Lab, boot

#: A worker takes seconds to start in a guest, and more trials would not make its timings mean more.
_DEFAULTS = {"repeat": "1", "timeout": "60s"}
_PROGRESS = re.compile(r"^\d+ of \d+ trials.*\n", re.MULTILINE)


class LabRun:
    """`given` holds the settings of a run as they were typed. `record` is the latest one."""

    def __init__(self, given: Mapping[str, object], out: str | None, accel: str) -> None:
        if own := given.keys() & {"peer", "token_file"}:
            raise UsageError(
                f"the lab supplies its own {min(own)}.", "Leave it out, or use `lanebench run`."
            )
        self._given, self._accel = given, accel
        flags = command_line(given).removeprefix("lanebench run")
        self._command = f"lanebench lab run{flags}" + f" --accel {accel}" * (accel != "tcg")
        self.record: dict[str, Any] = {"schema": SCHEMA, "results": []}
        self._was_there = bool(out) and Path(str(out)).expanduser().exists()
        self.folder = RecordFolder.claim(out, self.record)

    def measure(self) -> int:
        """Returns the run's exit status. However it ends, the folder has what was measured."""
        try:
            with boot(accel=self._accel) as lab:
                return self._measure_in(lab)
        finally:
            if not self.record["results"]:
                (self.folder.path / RECORD).unlink(missing_ok=True)
                if not self._was_there:
                    with contextlib.suppress(OSError):
                        self.folder.path.rmdir()

    def _measure_in(self, lab: Lab) -> int:
        near, far = lab.guests
        program = [sys.executable, "-P", "-m", "lanebench"]
        environment = {TOKEN_VARIABLE: secrets.token_hex(16), "LANEBENCH_EMULATED": "1"}
        far.start([*program, "serve", "--bind", far.address], env=environment).wait_for(
            "listening on", timeout_s=240
        )
        settings = shlex.split(command_line(_DEFAULTS | dict(self._given)))[1:]
        inside = lab.shared / "record"
        command = [*program, *settings, "--peer", far.address, "--out", inside]
        job = near.start(command, env=environment)
        try:
            self._follow(job, inside / RECORD)
        finally:
            self._fetch(inside / RECORD)
        if job.returncode not in (0, 1) or not self.record["results"]:
            said = _PROGRESS.sub("", job.stderr).strip().removeprefix("error: ")
            kind = UsageError if job.returncode == 2 else LanebenchError
            raise kind(said or f"the run in {near.name} ended with status {job.returncode}.")
        return job.returncode

    def _follow(self, job: Job, file: Path) -> None:
        """The run has its own deadlines, and a guest that stops fails the job."""
        shown = 0
        while job.returncode is None:
            with contextlib.suppress(DeadlineError):
                job.wait(2)
            lines = _PROGRESS.findall(job.stderr)
            sys.stderr.writelines(lines[shown:])
            shown = len(lines)
            self._fetch(file)

    def _fetch(self, file: Path) -> None:
        if not file.exists():
            return
        record = json.loads(file.read_bytes())
        record |= {"command": self._command, "out": str(self.folder.path)}
        if record["results"] and record != self.record:
            self.record = record
            self.folder.save(record)
