"""`lanebench lab run`: serves in one guest, runs in the other, and brings the record back."""

import contextlib
import re
import secrets
import shlex
import sys
from pathlib import Path

from lanebench.bench.engine.plan.catalogue import OUT
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.record.reading import load
from lanebench.bench.engine.record.types import Record
from lanebench.bench.engine.record.writing import RECORD, RecordFolder
from lanebench.bench.engine.run.peer import TOKEN_VARIABLE
from lanebench.bench.host.python import module_command
from lanebench.errors import DeadlineError, LanebenchError, UsageError
from lanebench.tools import exits
from lanebench.tools.lab.guest import Job
from lanebench.tools.lab.session import Lab, boot

_PROGRESS = re.compile(r"^\d+% measured.*\n", re.MULTILINE)


class LabRun:
    """`record` is the latest one."""

    def __init__(self, given: Given, accel: str, driver: str) -> None:
        if own := given.raw.keys() & {"peer", "token_file"}:
            raise UsageError(
                f"the lab supplies its own {min(own)}.", "Leave it out, or use `lanebench run`."
            )
        # A worker takes seconds to start in a guest, and more trials would not mean more there.
        trials = {} if given.raw.keys() & {"precision", "max_time"} else {"repeat": 1}
        self._inner = Given({**trials, "timeout": "60s", **given.raw})
        self._accel, self._driver = accel, driver
        self._command = given.command_line("lab run") + f" --accel {accel}" * (accel != "tcg")
        self._command += f" --driver {driver}" * (driver != "rxe")
        self.record, out = Record(), given.one(OUT)
        self._was_there = bool(out) and Path(str(out)).expanduser().exists()
        self.folder = RecordFolder.claim(out, self.record)

    def measure(self) -> int:
        """Returns the run's exit status. However it ends, the folder has what was measured."""
        try:
            with boot(accel=self._accel, driver=self._driver) as lab:
                return self._measure_in(lab)
        finally:
            if not self.record.results:
                (self.folder.path / RECORD).unlink(missing_ok=True)
                if not self._was_there:
                    with contextlib.suppress(OSError):
                        self.folder.path.rmdir()

    def _measure_in(self, lab: Lab) -> int:
        near, far = lab.guests
        program = module_command("lanebench")
        environment = {TOKEN_VARIABLE: secrets.token_hex(16)}
        far.start([*program, "serve", "--bind", far.address], env=environment).wait_for(
            "listening on", timeout_s=240
        )
        settings = shlex.split(self._inner.command_line("run"))[1:]
        inside = lab.shared / "record"
        command = [*program, *settings, "--peer", far.address, "--out", inside]
        job = near.start(command, env=environment)
        try:
            self._follow(job, inside / RECORD)
        finally:
            self._fetch(inside / RECORD)
        if job.returncode not in (0, exits.FAILED, exits.NOT_MET) or not self.record.results:
            said = _PROGRESS.sub("", job.stderr).strip().removeprefix("error: ")
            kind = UsageError if job.returncode == exits.BAD_USAGE else LanebenchError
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
        record = load(file)
        record.command, record.out = self._command, str(self.folder.path)
        if record.results and record != self.record:
            self.record = record
            self.folder.save(record)
