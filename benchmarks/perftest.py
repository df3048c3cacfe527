"""rdma beside perftest, in the lab's guests. Only the ratios mean anything: all is emulated."""

import secrets
import statistics
import subprocess
from collections.abc import Sequence

from benchmarks.harness import Bench
from lanebench.bench.engine.run.peer import TOKEN_VARIABLE
from lanebench.tools.lab import Job, Lab, boot
from lanebench.tools.perftest.contest import LANEBENCH, TIMEOUT_S, Contest

_ROUND_TRIPS = 1600


def run(bench: Bench) -> None:
    with boot() as lab:
        contest = Contest(_Guests(lab), ["--cpus", "1,1", "--timeout", "60s"], _ROUND_TRIPS)
        for each in contest.play(bench.rounds):
            name = f"rdma {each.name} (emulated) / {each.rival}"
            bench.report(name, statistics.median(each.ratios), each.target, each.detail)


class _Guests:
    def __init__(self, lab: Lab) -> None:
        self._near, self._far = lab.guests
        self.peer = self.host = self._far.address
        self._token = {TOKEN_VARIABLE: secrets.token_hex(16)}
        server = self._far.start([*LANEBENCH, "serve", "--bind", self.host], env=self._token)
        server.wait_for("listening on", TIMEOUT_S)

    def run(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        return self._near.run(command, env=self._token, cwd="/run", timeout_s=TIMEOUT_S)

    def serving(self, command: Sequence[str]) -> Job:
        return self._far.start(command)

    def far_output(self, command: Sequence[str]) -> str:
        return self._far.run(command).stdout
