"""One two-guest lab for a whole test run: call `shared_lab()` from any test or fixture.

Mark such a test `lab`. Leave the guests as you found them: start servers in
`with guest.start(...)`, and undo link changes.
"""

import atexit
import functools
import sys
import textwrap
from contextlib import ExitStack

from support import ROOT, TOKEN, require

from lanebench.errors import UnavailableError
from lanebench.tools.lab import boot, setup


@functools.cache
def _obstacle():
    try:
        setup()
    except UnavailableError as error:
        return str(error)
    return None


def require_lab():
    """Set the lab up, or skip with the reason; in CI, fail."""
    require(_obstacle() is None, f"the lab cannot run: {_obstacle()}")


@functools.cache
def shared_lab():
    require_lab()
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(boot())


#: It imports the command once. For each line in its FIFO, a fork then runs the command with those
#: arguments, on the standard output and error of the process that wrote the line.
_FORKER = """
    import os, pathlib
    from lanebench.tools import cli, measuring
    from lanebench.bench.engine import driver
    from lanebench.transports.rdma import transport
    import typer
    typer.main.get_command(cli.make_app(["run"]))

    os.mkfifo(asks := pathlib.Path("/run/asks"))
    print("ready", flush=True)
    while True:
        asker, *sys.argv[1:] = asks.read_text().split()
        if not os.fork():
            for stream in (1, 2):
                os.dup2(os.open(f"/proc/{asker}/fd/{stream}", os.O_WRONLY), stream)
            cli.main()
        status = os.waitstatus_to_exitcode(os.wait()[1])
        pathlib.Path(f"/run/status-{asker}").write_text(str(status % 256))
"""
_ASKER = 'mkfifo /run/status-$$; echo $$ "$@" >/run/asks; exit $(cat /run/status-$$)'


@functools.cache
def forked_lanebench():
    """Words that stand for `lanebench` in lab0, and save the many seconds that its imports take.

    It runs one command at a time, as root and with TOKEN. No argument may hold a space, and a
    signal to its job does not reach it.
    """
    forker = shared_lab().guests[0].start(python(_FORKER), env={"LANEBENCH_TOKEN": TOKEN})
    forker.wait_for("ready", 240)
    return ["sh", "-c", _ASKER, "sh"]


def python(source, *arguments):
    """The command that runs Python source in a guest, where it can import from tests/."""
    prelude = f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(source), *arguments]


def output(guest, command, **options):
    """The standard output of a command that has to succeed."""
    done = guest.run(command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
