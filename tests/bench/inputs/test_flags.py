"""The flags that say how to read a file reach its reader, and its digest reaches the record."""

import gzip
import json

from support import lanebench

BRIEFLY = ("--count", 5, "--repeat", 1, "--json")


def result_of(*arguments):
    done = lanebench("run", *arguments, *BRIEFLY)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["results"][0]


def test_a_doubtful_header_is_settled_by_its_flag(tmp_path):
    (path := tmp_path / "keys.csv").write_text("sku\n5\n6\n5\n")
    flags = ("--keys", path, "--layer", "storage", "--value-size", 16)
    refused = lanebench("run", *flags)
    assert refused.returncode == 2 and "--header yes" in refused.stderr
    yes, no = (result_of(*flags, "--header", said)["keys_file"] for said in ("yes", "no"))
    assert (yes["lookups"], no["lookups"]) == (3, 4)
    assert len(yes["digest"]) == 64 and yes["digest"] != no["digest"]


def test_a_job_file_chooses_the_counts_and_the_digest_is_of_the_messages(tmp_path):
    (tmp_path / "counted").write_bytes(gzip.compress(b"0,1\n100,2\n7,1\n"))
    (tmp_path / "plain").write_text("size\n100\n100\n7\n")
    (job := tmp_path / "job.toml").write_text(
        'trace = "counted"\nheader = true\nsize_column = 1\ncount_column = 2\n'
    )
    counted, plain = (
        result_of(*source, "--transport", "uds", "--out", tmp_path / out)["trace_file"]
        for source, out in (([job], "old"), (["--trace", tmp_path / "plain"], "new"))
    )
    assert (counted["messages"], counted["bytes"], len(counted["digest"])) == (3, 207, 64)
    assert counted == plain
    compared = lanebench("compare", tmp_path / "old", tmp_path / "new", "--json")
    assert len(json.loads(compared.stdout)["comparisons"]) == 1
