"""One two-guest lab for a whole test run: call `shared_lab()` from any test or fixture.

Mark such a test `lab`. Leave the guests as you found them: start servers in
`with guest.start(...)`, and undo link changes.
"""

import atexit
import functools
import sys
import textwrap
from contextlib import ExitStack

from support import ROOT, require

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


def python(source, *arguments):
    """The command that runs Python source in a guest, where it can import from tests/."""
    prelude = f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(source), *arguments]


def output(guest, command, **options):
    """The standard output of a command that has to succeed."""
    done = guest.run(command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
