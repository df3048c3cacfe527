"""A program under `capture` runs as it does alone, or is refused before it starts."""

import csv
import os
import platform
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import LANEBENCH, lanebench, require

TALK = """
import os, signal, socket, sys
a, b = socket.socketpair(); a.send(b"ab"); b.recv(2); b.send(b"c"); a.recv(1)
"""
CAPTURE = [*LANEBENCH, "capture", "--output", "t.csv"]


def build(folder, *options):
    source = Path(__file__).with_name("restrained.c")
    subprocess.run(["cc", "-O1", *options, source, "-o", folder / "program"], check=True)


def captured(folder, *command):
    done = lanebench("capture", "--output", "t.csv", "--", *command, cwd=folder)
    text = (folder / "t.csv").read_text() if (folder / "t.csv").exists() else ""
    return done, [(it["size_bytes"], it["reply_bytes"]) for it in csv.DictReader(text.splitlines())]


@pytest.mark.parametrize(
    ("options", "command"),
    [
        ("", "./program prctl"),
        ("", "./program syscall"),
        ("", "./program user"),
        ("", "sh -c 'ulimit -v 115000 && exec ./program memory'"),
        ("-fsanitize=address", "env ./program"),
    ],
)
def test_a_restrained_program_is_recorded_whole(tmp_path, options, command):
    if "user" in command and os.geteuid():
        pytest.skip("only root can become another user")
    build(tmp_path, *options.split())
    tmp_path.chmod(0o755)
    done, rows = captured(tmp_path, *shlex.split(command))
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr
    assert rows == [("64", "32")] * 3 and done.stderr.startswith("t.csv: 3 requests")


@pytest.mark.parametrize("how", ["strict", "inherited"])
def test_a_program_that_cannot_be_followed_runs_to_its_end_and_the_cause_is_named(tmp_path, how):
    build(tmp_path)
    done, rows = captured(tmp_path, "./program", how)
    assert (done.returncode, done.stdout, rows) == (1, "finished\n", [])
    assert "seccomp" in done.stderr and "--port" in done.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the call is written for x86-64")
def test_a_filter_that_the_library_would_not_see_is_refused_beforehand(tmp_path):
    build(tmp_path, "-DOWN_CALL")
    done, _ = captured(tmp_path, "./program")
    assert (done.returncode, done.stdout) == (2, "")
    assert "seccomp" in done.stderr and "--port" in done.stderr


def test_a_signal_to_the_group_and_one_to_the_command_each_arrive_once(tmp_path):
    """Real-time signals queue, and the lower comes first, so the count needs no waiting."""
    source = f"""{TALK}
wanted = [signal.SIGRTMIN, signal.SIGRTMIN + 1]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted); print(flush=True)
print(sum(1 for _ in iter(lambda: signal.sigtimedwait(wanted, 60).si_signo, wanted[1])))
"""
    command = [*CAPTURE, "--", sys.executable, "-S", "-c", source]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as job:
        job.stdout.readline()
        for _ in range(3):
            os.killpg(job.pid, signal.SIGRTMIN)
        os.kill(job.pid, signal.SIGRTMIN + 1)
        assert job.communicate(timeout=60)[0] == b"3\n"


def test_the_program_inherits_the_shells_signals_and_variables(tmp_path):
    probe = ["sh", "-c", "grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; env | sort"]
    script = f"trap '' PIPE HUP; exec 7</dev/null; \"$@\" {shlex.join(probe)}; true"
    bare = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}

    def seen(*before):
        words = ["sh", "-c", script, "sh", *before]
        done = subprocess.run(words, cwd=tmp_path, env=bare, capture_output=True, timeout=60)
        ours = (b"LD_PRELOAD=", b"LANEBENCH_CAPTURE=", b"_=")
        return [line for line in done.stdout.splitlines() if not line.startswith(ours)]

    assert seen(*CAPTURE, "--") == (alone := seen()) and b"7" in alone


def test_signals_that_cannot_be_known_are_asked_for(tmp_path):
    def start(*flags):
        words = [*CAPTURE, *flags, "--", "grep", "SigIgn", "/proc/self/status"]
        ignoring = ["env", "--ignore-signal=CHLD", *words]
        return subprocess.run(ignoring, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    require(not subprocess.run(["env", "--ignore-signal=CHLD", "true"]).returncode, "GNU env")
    refused = start()
    assert (refused.returncode, refused.stdout) == (2, "") and "--ignored-signals" in refused.stderr
    mask = int(start("--ignored-signals", "pipe").stdout.split()[1], 16)
    numbers = signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ
    assert [mask >> (number - 1) & 1 for number in numbers] == [1, 1, 0]


def test_a_reader_sees_the_program_close_its_output(tmp_path):
    command = [*CAPTURE, "--", sys.executable, "-S", "-c", f"{TALK}os.close(1); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as job:
        assert job.stdout.read() == b""
        job.stdin.write(b"\n")
    assert job.returncode == 0
