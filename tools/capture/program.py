"""Running the user's program as if nothing stood between it and the shell."""

import contextlib
import os
import re
import resource
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from lanebench.bench.host.limits import read_text
from lanebench.errors import UsageError
from lanebench.tools.capture.executable import WATCH_INSTEAD, Executable

#: Python ignores these as it starts, and does not remember whether they were ignored before.
_FORGOTTEN = {"PIPE": signal.SIGPIPE, "XFSZ": signal.SIGXFSZ}
#: These start a program with the very signals ignored that they ignore themselves.
_HAND_DOWN = ("sh", "bash", "dash", "ash", "ksh", "zsh", "systemd")
_NOT_AWAITED = {
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS),
}
_AWAITED = signal.valid_signals() - _NOT_AWAITED
_TICK_S = 0.004
#: `timeout` signals its child first, and its whole group a moment later.
_GROUP_DELAY_S = 0.02


@dataclass(frozen=True)
class Inheritance:
    """The state of the signals that the program would have started with."""

    blocked: set[int]
    ignored: set[int]


def ignored_signals(said: str | None) -> set[int]:
    """Which of the signals that this process changes were ignored when it was started."""
    ignored: set[int] = (
        {signal.SIGCHLD} if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN else set()
    )
    if said is not None:
        names = {name.strip().removeprefix("SIG") for name in said.upper().split(",")} - {"NONE"}
        if not names <= _FORGOTTEN.keys():
            remedy = "Give PIPE, XFSZ, both with a comma between them, or none."
            raise UsageError(f"--ignored-signals cannot be {said!r}.", remedy)
        return ignored | {_FORGOTTEN[name] for name in names}
    status = read_text(Path(f"/proc/{os.getppid()}/status"))
    parent = re.search(r"Name:\s*(\S+).*?SigIgn:\s*(\w+)", status, re.DOTALL)
    if parent and parent[1] in _HAND_DOWN:
        return ignored | {it for it in _FORGOTTEN.values() if int(parent[2], 16) >> (it - 1) & 1}
    if ignored:
        raise UsageError(
            "capture was started with SIGCHLD ignored, and cannot tell whether SIGPIPE and SIGXFSZ "
            "were ignored too, so the program might inherit other signals than it does alone.",
            f"Say which were, with --ignored-signals PIPE,XFSZ or none. Or: {WATCH_INSTEAD}",
        )
    return ignored


@contextlib.contextmanager
def signals_held(ignored: set[int]) -> Iterator[Inheritance]:
    """Enter this before any thread starts, since that thread would get the signals.

    Those that come after the program's end are dropped, so a second Ctrl-C cannot lose the trace.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield Inheritance(set(before), ignored)
    finally:
        while signal.sigtimedwait(_AWAITED, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def environment(program: Executable, library: Path, log: Path) -> dict[bytes, bytes]:
    """The variables that this process was started with, and those that attach the library.

    `os.environ` will not do, because in the C locale Python adds LC_CTYPE to it.
    """
    entries = (
        each.partition(b"=") for each in Path("/proc/self/environ").read_bytes().split(b"\0")
    )
    variables = {name: value for name, equals, value in entries if equals}
    added = {b"LD_PRELOAD": os.fsencode(library)}
    if (
        program.sanitized
    ):  # it may define default options of its own, which would hide the library's
        added[b"ASAN_OPTIONS"] = b"verify_asan_link_order=0"
    for name, value in added.items():
        variables[name] = b":".join(filter(None, (variables.get(name), value)))
    return variables | {b"LANEBENCH_CAPTURE": os.fsencode(log)}


def start(
    program: Executable, words: Sequence[str], variables: dict[bytes, bytes], signals: Inheritance
) -> "subprocess.Popen[bytes]":
    def inherit() -> None:
        for number in signals.ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, signals.blocked)

    try:
        return subprocess.Popen(
            words, executable=program.path, env=variables, close_fds=False, preexec_fn=inherit
        )
    except OSError as error:
        remedy = "If it is a script, check its #! line."
        raise UsageError(f"cannot start {program.path}: {error.strerror}.", remedy) from None


def let_go_of_descriptors(output: Path) -> None:
    """Whoever waits for the program to close an inherited pipe must not wait for this process too.

    Standard error is kept for the summary, and so is a descriptor that `output` may name.
    """
    with Path(os.devnull).open("r+b") as null:
        for descriptor in {int(each.name) for each in Path("/proc/self/fd").iterdir()} - {2}:
            with contextlib.suppress(OSError):
                is_output = output.exists() and os.path.samestat(
                    output.stat(), os.fstat(descriptor)
                )
                if os.get_inheritable(descriptor) and not is_output:
                    os.dup2(null.fileno(), descriptor)


@contextlib.contextmanager
def witness() -> Iterator[Callable[[int], bool]]:
    """Gives a function that says whether a signal was sent to the whole process group.

    The kernel does not say so. A second process in the group, which nobody signals by itself, does.
    """
    (questions, ask), (answers, answer) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        try:
            os.dup2(questions, 0), os.dup2(answer, 1)
            os.closerange(2, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
            with contextlib.suppress(OSError):  # so that `killall lanebench` passes it by
                Path("/proc/self/comm").write_text("signal-witness")
            while number := os.read(0, 1):
                os.write(1, bytes([bool(signal.sigtimedwait(number, _GROUP_DELAY_S))]))
        finally:
            os._exit(0)
    os.close(questions)
    os.close(answer)

    def reached_group(number: int) -> bool:
        with contextlib.suppress(BrokenPipeError):
            os.write(ask, bytes([number]))
        return os.read(answers, 1) == b"\1"

    try:
        yield reached_group
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(ask)
        os.close(answers)


def wait(
    process: "subprocess.Popen[bytes]",
    reached_group: Callable[[int], bool],
    tick: Callable[[], None],
) -> int:
    """Pass signals on until the program ends. Returns its status, or minus its fatal signal."""
    while (status := process.poll()) is None:
        tick()
        got = signal.sigtimedwait(_AWAITED, _TICK_S)
        if not got or got.si_signo == signal.SIGCHLD or got.si_pid == os.getpid():
            continue
        if reached_group(got.si_signo):
            # If it has come again meanwhile, the witness has just counted the two as one.
            signal.sigtimedwait([got.si_signo] * (got.si_signo < signal.SIGRTMIN), 0)
        elif got.si_pid != process.pid:
            with contextlib.suppress(PermissionError):
                process.send_signal(got.si_signo)
    return status


def end_as(status: int) -> NoReturn:
    """End as the program did: a shell stops its loop only if Ctrl-C really killed the command."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no other action
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise SystemExit(status if status >= 0 else 128 - status)
