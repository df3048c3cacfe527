"""This node and another that a remote shell reaches, for `lanebench perftest`."""

import contextlib
import os
import re
import secrets
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from lanebench.bench.engine.run.peer import TOKEN_VARIABLE
from lanebench.errors import DeadlineError, UsageError
from lanebench.tools.perftest.contest import TIMEOUT_S
from lanebench.transports.meeting.addresses import join_host_port

#: The token comes on standard input, where `ps` does not show it. When that closes, as it does if
#: we die, the command is ended.
_TETHER = (
    f"read -r {TOKEN_VARIABLE}; export {TOKEN_VARIABLE}; exec 3<&0; "
    '"$@" & job=$!; (read -r _ <&3; kill $job) >/dev/null 2>&1 & wait $job'
)
_START_S, _END_S = 60, 10


class Remote:
    """`shell` runs the line that is its last argument on `host`, as ssh does."""

    def __init__(self, host: str, shell: Sequence[str]) -> None:
        self.host = self.peer = host
        self._shell, self._token = shell, secrets.token_hex(16)

    @contextlib.contextmanager
    def lanebench_serving(self, program: Sequence[str]) -> Iterator[None]:
        script = 'command -v ib_send_lat || { echo perftest is not installed; exit 1; }; exec "$@"'
        serve = [*program, "serve", "--bind", self.host, "--port", "0"]
        with self.serving(["sh", "-c", script, "sh", *serve]) as (process, log):
            deadline = time.monotonic() + _START_S
            while True:
                ended = process.poll() is not None or time.monotonic() > deadline
                said = log.read_text(errors="replace")
                if port := re.search(r"listening on \S+:(\d+)\s", said):
                    break
                if ended:
                    last = " ".join(said.split())[-500:] or "it printed nothing"
                    raise UsageError(
                        f"cannot start lanebench on {self.host}: {last}",
                        f"Check that `{shlex.join(self._shell)} true` works without a password, "
                        "that perftest is there, and lanebench too: at this path, or at --program.",
                    )
                time.sleep(0.05)
            self.peer = join_host_port(self.host, int(port[1]))
            yield

    def run(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        environment = {**os.environ, TOKEN_VARIABLE: self._token}
        try:
            return subprocess.run(
                command, env=environment, capture_output=True, errors="replace", timeout=TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            cause = f"`{shlex.join(command)}` did not end within {TIMEOUT_S} s."
            raise DeadlineError(cause, "Lower --count.") from None

    def far_output(self, command: Sequence[str]) -> str:
        with self.serving(command) as (process, log):
            try:
                process.wait(_START_S)
            except subprocess.TimeoutExpired:
                cause = f"`{shlex.join(command)}` did not end on {self.host} within {_START_S} s."
                raise DeadlineError(cause, "Check the connection to that node.") from None
            return log.read_text(errors="replace")

    @contextlib.contextmanager
    def serving(self, command: Sequence[str]) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
        """Gives the shell's process, and the file that takes its output."""
        line = shlex.join(["sh", "-c", _TETHER, "sh", *command])
        with (
            tempfile.NamedTemporaryFile(prefix="lanebench-") as log,
            subprocess.Popen(
                [*self._shell, line], bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log
            ) as process,
        ):
            assert process.stdin
            try:
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.write(f"{self._token}\n".encode())
                yield process, Path(log.name)
            finally:
                process.stdin.close()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_END_S)
                process.kill()
