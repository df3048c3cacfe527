import ctypes
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanebench.errors import UnavailableError
from lanebench.native import on_demand


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source, header = tmp_path / "answer.c", tmp_path / "answer.h"
    source.write_text('#include "answer.h"\nint answer(void) { return BASE + EXTRA; }\n')
    header.write_text("#define BASE 40\n")
    return lambda extra=2: on_demand.library(
        "answer", [source], headers=[header], flags=[f"-DEXTRA={extra}"], remedy="Install it."
    )


def answer(path):
    return ctypes.CDLL(str(path)).answer()


def test_a_change_of_header_or_flag_builds_again(build, tmp_path):
    assert (answer(build()), answer(build(3))) == (42, 43)
    (tmp_path / "answer.h").write_text("#define BASE 50\n")
    assert answer(build()) == 52


def test_a_cached_library_needs_no_compiler(build, monkeypatch):
    first = build()
    monkeypatch.setenv("CC", "no-such-compiler")
    assert build() == first
    with pytest.raises(UnavailableError, match="no no-such-compiler"):
        build(3)


def test_builds_at_the_same_time_leave_one_whole_file(build):
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(build, [2, 2, 2]))
    assert list(path.parent.iterdir()) == [path]
    assert answer(path) == 42


def test_a_missing_header_is_named_and_picked_up_later(build, tmp_path):
    (tmp_path / "answer.h").write_text('#include "later.h"\n')
    with pytest.raises(UnavailableError, match=r"(?s)later\.h.*Install it"):
        build()
    (tmp_path / "later.h").write_text("#define BASE 1\n")
    assert answer(build()) == 3


def test_without_a_home_it_uses_only_a_private_temporary_folder(build, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    spare = tmp_path / f"lanebench-{os.geteuid()}"
    assert build().parent == spare
    spare.chmod(0o777)
    with pytest.raises(UnavailableError, match="XDG_CACHE_HOME"):
        build()
