import json

import made_records as made
from support import lanebench


def compared(folder, old, new, *flags, **new_keys):
    for name, record in (("old", made.record(old)), ("new", made.record(new, **new_keys))):
        (folder / f"{name}.json").write_text(json.dumps(record))
    return lanebench("compare", folder / "old.json", folder / "new.json", *flags)


def sized(*times_ns, **keys):
    return [made.result(each, size_bytes=64 << n, **keys) for n, each in enumerate(times_ns)]


def test_each_case_gets_its_verdict_and_a_regression_exits_3(tmp_path):
    old, new = sized(1000, 1000, 1000), sized(500, 1005, 2000, inject="copy", duration_s=9)
    done = compared(tmp_path, old, new, "--fail-over", "5%", "--json")
    changes = json.loads(done.stdout)["comparisons"]
    assert done.returncode == 3
    assert [each["verdict"] for each in changes] == ["better", "cannot tell", "worse"]
    assert changes[2]["interval"][0] < 2 < changes[2]["interval"][1]
    assert compared(tmp_path, old, new).returncode == 0
    assert compared(tmp_path, old, new, "--fail-over", "150%").returncode == 0


def test_a_case_that_now_fails_is_a_regression(tmp_path):
    assert compared(tmp_path, sized(1000), [made.failure()], "--fail-over", "5%").returncode == 3


def test_it_lists_what_differs_and_what_has_no_match(tmp_path):
    hosts = [{"name": "other", "kernel": "7.1"}]
    done = compared(tmp_path, sized(1000, 1000), sized(1000), hosts=hosts)
    assert all(words in done.stdout for words in ("Only in OLD", "128 B", "kernel", "7.1"))


def test_clusters_of_different_shapes_are_not_compared(tmp_path):
    done = compared(tmp_path, sized(1000, servers=2), sized(2000, servers=1))
    assert done.returncode == 2 and "no case in common" in done.stderr


def test_a_limit_without_its_sign_is_refused(tmp_path):
    done = compared(tmp_path, sized(1000), sized(1000), "--fail-over", "5")
    assert done.returncode == 2 and "5%" in done.stderr
