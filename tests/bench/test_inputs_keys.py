import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from lanebench.bench.inputs import keys
from lanebench.bench.inputs.keys import read_keys
from lanebench.errors import UsageError

CLEAN = "user_id,item_id\n7,7\n8,\n7,9\n1200,7\n"
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def read(folder, content, columns=()):
    path = folder / "keys"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_keys(path, columns)


def saved(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def promising(shape):
    header = {"descr": "<i8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue() + bytes(16)


def test_real_criteo_rows(tmp_path):
    path = ROOT.parent / "shared/data/criteo_sample.txt"
    if not path.exists():
        pytest.skip("the Criteo sample is not beside the checkout")
    bare = path.read_text().partition("\n")[2].replace(",", "\t")
    for found in (read_keys(path), read(tmp_path, bare), read_keys(path, ["c1-C26"])):
        assert (found.lookups, found.distinct, found.empty, found.features) == (4627, 2266, 573, 26)


@pytest.mark.parametrize("counts", [13, 14])
@pytest.mark.parametrize("title", ["", "Clicks\nExported\t2025-01-31\n"])
def test_criteo_without_a_header(tmp_path, counts, title):
    rows = [["1"] * counts + [f"{row % 2}a0000e1"] * 25 + [""] for row in range(6)]
    found = read(tmp_path, title + "".join("\t".join(row) + "\n" for row in rows))
    assert (found.lookups, found.distinct, found.empty, found.features) == (150, 50, 6, 26)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in ("\t", ";", "|", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",\n", "\n,\n")),
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        *(title + CLEAN for title in ("Clicks\n", "Clicks, May\n", "May,\n", "# note\n", "# ")),
        ("Café\n" + CLEAN).encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        f"sep=,\n{CLEAN}",
        f"```csv\n{CLEAN}```\n",
        '"User ID","ITEM_ID"\n"7","7"\n"8",""\n"7" ,"9"\n"1,200","7"',
        "user_id,item_id\n7,7.0\n8,NaN\n\ufeffuser_id,item_id\n7,9.0\n1200,7\n",
    ],
    ids=repr,
)
def test_one_table_saved_in_many_ways(tmp_path, content):
    found = read(tmp_path, content)
    assert found.ids.dtype == np.uint32
    assert found.ids.tolist() == [0, 1, 2, 0, 3, 4, 1]
    assert (found.distinct, found.empty, found.features) == (5, 1, 2)


@pytest.mark.parametrize(
    "content",
    [
        "5\n6\n5\n",
        "Key\n5\n6\n5",
        "My export\nsku\n5\n6\n5",
        "ab\nAB\nab\n",
        "NA\nEU\nNA\n",
        "#a\n#b\n#a\n",
        "user:1\nuser:2\nuser:1\n",
        "New York\nSan Jose\nNew York\n",
        "deadbeef\n12345678\nDEADBEEF\n",
        "18446744073709551615\n18446744073709551614\n18446744073709551615\n",
        "5.000000000000000000e+00\n6.000000000000000000e+00\n5\n",
        saved(np.array([2**64 - 1, 2**64 - 2, 2**64 - 1], ">u8")),
        gzip.compress(saved(np.array(["b", "a", "b"])), mtime=0),
    ],
    ids=repr,
)
def test_one_key_a_line(tmp_path, content):
    assert read(tmp_path, content).ids.tolist() == [0, 1, 0]


@pytest.mark.parametrize("columns", [["A", "b"], ["2,3"], ["2-3"], ["a..b"]])
def test_chosen_columns(tmp_path, columns):
    assert read(tmp_path, "n,a,b\n1,x,x\n2,y,x\n", columns).ids.tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("order", "CF")
def test_arrays_are_read_row_by_row(tmp_path, order):
    content = saved(np.array([[4, 4], [5, 4], [4, 6]], order=order))
    assert read(tmp_path, content).ids.tolist() == [0, 1, 2, 1, 0, 3]
    assert read(tmp_path, content, ["2"]).ids.tolist() == [0, 0, 1]


REFUSED = {
    "no data": "\n\n",
    "line 1: no data follows": "key\n",
    "line 1: cannot tell which": "user_id,rating\n1,4.5\n",
    "line 6: the row that starts '5' has 1 cells": CLEAN + "5\n",
    "line 6: a quote": CLEAN + '"5,5\n6,6\n',
    "line 6: 'Total'": CLEAN + "Total,23\n",
    "line 6: the key '1.23457E+15' has lost digits": CLEAN + "1.23457E+15,1\n",
    "line 6: 'Next page' is a note": CLEAN + "Next page,\n1,2\n",
    "line 2: '#b' could be a comment": "a\n#b\nc\nd\n",
    "line 2: it holds binary": "1\n\x002\n",
    "line 1: the line is longer": "1" * 100_000,
    "blank lines": "1" + "\n" * 100_005,
    "JSON": '{"key": 1}\n',
    "zip archive": b"PK\x03\x04",
    "cut short": gzip.compress(CLEAN.encode())[:-9],
    "expands": gzip.compress(b"1\n" * 2**19) * 100,
    "promises 1,000,000,000,000 values": promising((10**12,)),
    "ends before": promising((10**7,)),
    "goes on after": promising((1,)),
    "shape (-1,)": promising((-1,)),
    "holds object": saved(np.array([{}])),
    "holds float64": saved(np.ones(3)),
    "header is damaged": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(tmp_path, cause):
    with pytest.raises(UsageError) as caught:
        read(tmp_path, REFUSED[cause])
    assert str(caught.value).startswith(str(tmp_path / "keys"))
    assert cause in str(caught.value)
    assert "\n  " in str(caught.value)


def test_unknown_column_and_missing_file(tmp_path):
    with pytest.raises(UsageError, match="the header has 'user_id', 'item_id'"):
        read(tmp_path, CLEAN, ["shop"])
    with pytest.raises(UsageError, match="No such file"):
        read_keys(tmp_path / "absent")


@pytest.mark.parametrize("limit", ["MAX_LOOKUPS", "MAX_DISTINCT"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(keys, limit, 3)
    assert read(tmp_path, "1\n2\n3\n").distinct == 3
    with pytest.raises(UsageError, match="line 4: there are over 3"):
        read(tmp_path, "1\n2\n3\n4\n")


@SEEDED
@given(
    st.lists(
        st.from_regex(r"[0-9]{1,4}|[a-f][0-9][0-9a-f]{0,6}|u_[0-9]", fullmatch=True), min_size=1
    ),
    st.sampled_from(["", "key\n", "My keys\nID\n"]),
)
def test_no_key_is_taken_for_a_header(tmp_path_factory, cells, header):
    numbers = {}
    expected = [numbers.setdefault(cell, len(numbers)) for cell in cells]
    assert read(tmp_path_factory.getbasetemp(), header + "\n".join(cells)).ids.tolist() == expected


@SEEDED
@given(st.lists(st.sampled_from([*',;\t "#\n\n\n-.1a', "id", "1e+5", "NA"])).map("".join))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    try:
        found = read(tmp_path_factory.getbasetemp(), text)
    except UsageError:
        return
    assert list(dict.fromkeys(found.ids.tolist())) == list(range(found.distinct))
