import pytest

from lanebench.bench.engine.record.writing import replace_file


def test_a_link_is_followed_and_the_mode_is_kept(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    replace_file(link, "new")
    assert link.is_symlink() and (target.read_text(), target.stat().st_mode & 0o777) == (
        "new",
        0o640,
    )


def test_a_failure_leaves_what_was_there_and_nothing_else(tmp_path, monkeypatch):
    (path := tmp_path / "report").write_text("old")
    monkeypatch.setattr("os.fsync", lambda descriptor: open("/dev/full", "wb", 0).write(b"x"))  # noqa: PTH123, SIM115
    with pytest.raises(OSError, match="No space"):
        replace_file(path, "new")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("report", "old")]
