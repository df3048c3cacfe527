"""Helpers that tests in every folder share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LANEBENCH = [sys.executable, "-m", "lanebench"]


def lanebench(*arguments, timeout=120, **options):
    """Run the real command, and check that it never shows a traceback."""
    command = [*LANEBENCH, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def require(present, reason):
    """Skip for want of a tool; CI installs them all, so there it is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
