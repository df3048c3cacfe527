"""What the tests of the engines share."""

import json

import pytest
from support import QUICK, flags, lanebench, require

from lanebench.errors import UnavailableError
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry

#: Only `make test-full` installs the last two.
IN_C, IN_PYTHON = ("ucx", "libfabric"), ("nixl", "mooncake")
ENGINES = [*IN_C, *(pytest.param(name, marks=pytest.mark.full) for name in IN_PYTHON)]


def require_engines(*names):
    for name in names:
        try:
            registry.load(name).check(Options())
        except UnavailableError as error:
            require(False, str(error))


def run(out, *words, env=None, **settings):
    """The exit status and the results of a quick run of the real command."""
    done = lanebench("run", *flags(**QUICK | settings, out=out), *words, "--json", env=env)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)["results"]
