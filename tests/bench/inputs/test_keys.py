import bz2
import gzip
import io
import json
import lzma
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from lanebench.bench.inputs import formats, keys, numbering
from lanebench.bench.inputs.keys import read_keys
from lanebench.errors import UsageError

CLEAN = "user_id,item_id\n7,7\n8,\n7,9\n1200,7\n"
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def read(folder, content, columns=(), **options):
    path = folder / "keys"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with path.open("rb") as file:
        return keys.keys_in(path, file, columns, **options)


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
        *(bz2.compress(CLEAN.encode(), level) for level in (1, 6, 9)),
        lzma.compress(CLEAN.encode()),
        f"sep=,\n{CLEAN}",
        f"```csv\n{CLEAN}```\n",
        '"User ID","ITEM_ID"\n"7","7"\n"8",""\n"7" ,"9"\n1200, "7"',
        "user_id,item_id\n7,7\n8,\n\ufeffuser_id,item_id\n7,9\n1200,7\n",
    ],
    ids=repr,
)
def test_one_table_saved_in_many_ways(tmp_path, content):
    found = read(tmp_path, content)
    assert found.ids.dtype == np.uint32
    assert found.ids.tolist() == [0, 1, 2, 0, 3, 4, 1]
    assert (found.distinct, found.empty, found.features) == (5, 1, 2)
    assert found.digest == read(tmp_path, CLEAN).digest


@pytest.mark.parametrize(
    "content",
    [
        "5\n6\n5\n",
        "Key\n5\n6\n5",
        "My export\nkey\n5\n6\nkey\n5",
        "ann@example.com\nbo@example.org\nann@example.com\n",
        "f47ac10b-58cc\n0e02b2c3-d479\nf47ac10b-58cc\n",
        "id\na@x.org\nid\nb@x.org\na@x.org\n",
        "key\n;\n1e+05\n;\n",
        "B00X4WHP5E\nB07FZ8S74R\nB00X4WHP5E\n",
        "user:1\nuser:2\nuser:1\n",
        "key,\nAnn,\nBo Li,\nAnn,\n",
        "user::1\nuser::2\nuser::1\n",
        "key\nauth0|5f\nauth0|6e\nauth0|5f\n",
        'key,note\na,5" disk\nb,"x\ny"\na,7" disk\n',
        "key\nNew York\nSan Jose\nNew York\n",
        "18446744073709551615\n18446744073709551614\n18446744073709551615\n",
        "5.000000000000000000e+00\n6.000000000000000000e+00\n5.000000000000000000e+00\n",
        saved(np.array([2**64 - 1, 2**64 - 2, 2**64 - 1], ">u8")),
        gzip.compress(saved(np.array(["b", "a", "b"])), mtime=0),
    ],
    ids=repr,
)
def test_one_key_a_line(tmp_path, content):
    assert read(tmp_path, content).ids.tolist() == [0, 1, 0]


#: Each differs from all the others, although some rule could take it for one of them, or for none.
ALIKE = [
    *("7", "007", "7.0", "7e0", "+7", "1.125", "1125", "1,125", "1 125", "deadbeef", "DEADBEEF"),
    *("NA", "NULL", "\\N", "NaN", "None", "-", "#7", "7|7", "7;7", "[7, 7]", "7\x1f7", "é"),
]


@pytest.mark.parametrize("before", [0, 300])
@pytest.mark.parametrize("form", ["text", "quoted", "json", "parquet", "npy"])
def test_two_keys_are_never_merged(tmp_path, form, before):
    cells = [*map(str, range(2000, 2000 + before)), *ALIKE, *[" 7", "7 "] * (form != "text")]
    content = {
        "text": "key\tn\n" + "".join(f"{cell}\t1\n" for cell in cells),
        "quoted": "key, n\n" + "".join(f' "{cell}" , 1\n' for cell in cells),
        "json": "".join(json.dumps({"key": cell}) + "\n" for cell in cells),
        "parquet": parquet(key=cells),
        "npy": saved(np.array(cells)),
    }
    assert read(tmp_path, content[form]).ids.tolist() == [*range(len(cells))]


@pytest.mark.parametrize(
    "values",
    [
        pa.array(map(Decimal, (1, 1000, 1)), pa.decimal128(12, 3)),
        [1.125, 1125.0, 1.125],
        [1.5e300, np.nextafter(1.5e300, 0), 1.5e300],
        [b"\xff", b"b'\\xff'", b"\xff"],
        pa.array([b"\xff" * 16, b"\xfe" * 16, b"\xff" * 16], pa.binary(16)),
        pa.array([1, 2, 1], pa.timestamp("ns")),
        [True, False, True],
    ],
    ids=range(7),
)
def test_a_parquet_key_is_its_typed_value(tmp_path, values):
    assert read(tmp_path, parquet(key=values)).ids.tolist() == [0, 1, 0]


def test_json_keeps_every_digit_and_decodes_escapes(tmp_path):
    lines = [f'{{"key": {2**70 + n}, "loss": NaN}}\n' for n in (0, 1, 0)]
    assert read(tmp_path, "".join(lines)).ids.tolist() == [0, 1, 0]
    text = '{"key": "\\u00e9:NaN"}\n{"key": "é:null"}\n{"key": "é:NaN"}\n'
    assert read(tmp_path, text).ids.tolist() == [0, 1, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis", "big5", "gbk"])
def test_half_a_character_is_no_separator(tmp_path, encoding):
    japanese, chinese = "ポイント スポーツ レポート 東京 大阪 京都", "台北 四川 會議 學院 高雄 台中"
    cells = (japanese if encoding == "shift_jis" else chinese).split() * 5
    found = read(tmp_path, "\n".join(["key", *cells]).encode(encoding), separator="|")
    assert found.ids.tolist() == [*range(6)] * 5


@pytest.mark.parametrize(
    "lines", ["email a@x.org b@x.org", "ann bob cy", "guest 1 2", "sha1 00a1b2 11c3d4", "#a #b #c"]
)
def test_a_first_row_that_could_be_either_is_asked_about(tmp_path, lines):
    text, first = lines.replace(" ", "\n"), lines.split()[0]
    with pytest.raises(UsageError, match=f"(?s)line 1: .* whether '{first}' is a .*--header no"):
        read(tmp_path, text)
    assert [read(tmp_path, text, header=said).lookups for said in (True, False)] == [2, 3]
    assert read(tmp_path, text, [first]).lookups == 2


def test_the_user_has_the_last_word_on_the_header(tmp_path):
    assert read(tmp_path, "0\n5\n6\n", header=True).lookups == 2
    assert read(tmp_path, "user\nadmin\nuser\n", header=False).ids.tolist() == [0, 1, 0]
    assert read(tmp_path, "query\nshoes in size 4\nhats in size 5\n", header=True).lookups == 2
    assert read(tmp_path, "red shoes\na hat for men\nx y z\n", header=False).lookups == 3
    assert read(tmp_path, "key\nlock\nkey\ndoor\n").lookups == 3
    assert read(tmp_path, "name,age\nann,3\nbob,4\n", ["1"]).lookups == 2
    with pytest.raises(UsageError, match="whether 'name, town' is a header"):
        read(tmp_path, "name,town\nann,Rome\nbob,Oslo\n", ["1"])


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_a_nested_field_has_a_dotted_name(tmp_path, form):
    users = [None, {"id": 5, "at": {"n": 1}}, {"id": 6, "at": None}, {"id": 5, "at": {"n": 1}}]
    lines = "".join(json.dumps({"n": 1, "user": user}) + "\n" for user in users)
    content = lines if form == "json" else parquet(n=[1] * 4, user=users)
    found = read(tmp_path, content, ["user.id", "user.at.n"])
    assert (found.ids.tolist(), found.empty, found.ignored_columns) == ([0, 1, 2, 0, 1], 3, ["n"])


def test_the_digest_is_of_the_keys_that_were_read(tmp_path, monkeypatch):
    texts = ["1\n2\n1\n", "3\n4\n3\n", "1\n21\n", "12\n1\n", "1\n1\n2\n"]
    assert len({read(tmp_path, text).digest for text in texts}) == len(texts)
    whole = read(tmp_path, CLEAN + "1,2\n" * 300).digest
    monkeypatch.setattr(formats, "BLOCK_CHARS", 100)
    assert read(tmp_path, CLEAN + "1,2\n" * 300).digest == whole


@pytest.mark.parametrize("columns", [["A", "b"], ["2", "3"], ["2-3"], ["a..b"]])
def test_chosen_columns(tmp_path, columns):
    assert read(tmp_path, "n,a,b\n1,x,x\n2,y,x\n", columns).ids.tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("order", "CF")
def test_arrays_are_read_row_by_row(tmp_path, order):
    content = saved(np.array([[4, 4], [5, 4], [4, 6]], order=order))
    assert read(tmp_path, content).ids.tolist() == [0, 1, 2, 1, 0, 3]
    assert read(tmp_path, content, ["2"]).ids.tolist() == [0, 0, 1]


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


JSON_LINES = "".join(
    json.dumps({"user_id": user, "item_id": item}) + "\n"
    for user, item in [(7, 7), (8, None), (7, 9), (1200, 7)]
)


@pytest.mark.parametrize(
    "content",
    [
        parquet(user_id=[7, 8, 7, 1200], item_id=[7, None, 9, 7]),
        parquet(
            user_id=pa.array(["a", "b", "a", "c"]).dictionary_encode(), item_id=[7, np.nan, 9, 7]
        ),
        JSON_LINES,
        f"```json\n# by hand\n{JSON_LINES}```\n",
        JSON_LINES.replace(', "item_id": null', "").replace("\n", "\r\n\n").encode("utf-16"),
        gzip.compress(JSON_LINES.encode()),
        pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    ],
    ids=range(7),
)
def test_other_formats(tmp_path, content):
    found = read(tmp_path, content)
    assert (found.ids.tolist(), found.empty) == ([0, 1, 2, 0, 3, 4, 1], 1)


@pytest.mark.parametrize(
    "content",
    [
        parquet(user_id=[1, 2, 1, 2], item_ids=[[3, 4, 5], [5], [4, None, 6], None]),
        '{"user_id":1,"item_ids":[3,4,5]}\n{"user_id":2,"item_ids":5}\n'
        '{"user_id":1,"item_ids":[4,null,6]}\n{"user_id":2,"item_ids":[]}',
    ],
    ids=["parquet", "json"],
)
def test_a_typed_list_is_a_lookup_for_each_item(tmp_path, content):
    found = read(tmp_path, content)
    assert (found.ids.tolist(), found.empty) == ([0, 1, 2, 3, 4, 3, 0, 2, 5, 4], 1)


def test_text_is_split_only_when_asked(tmp_path):
    text = "item_ids\n3|4|5\n4|6\nNULL\n"
    whole, split = read(tmp_path, text), read(tmp_path, text, separator="|")
    assert (whole.ids.tolist(), split.ids.tolist()) == ([0, 1, 2], [0, 1, 2, 1, 3, 4])
    assert "took '3|4|5' as one key, since no --key-separator" in whole.summary
    assert "took 'NULL' as a key" in whole.summary


def test_utf_8_that_starts_late(tmp_path):
    found = read(tmp_path, ("1" * 99 + "\n") * 1000 + "é\n\ufeffé\n")
    assert (found.lookups, found.distinct) == (1002, 2)


def test_movielens(tmp_path):
    ratings = "1::1193::5::978300760\n1::661::3::978302109\n2::1193::3::978301968\n"
    with pytest.raises(UsageError, match=r"(?s)which of its 4 columns.*--key-columns"):
        read(tmp_path, ratings)
    found = read(tmp_path, ratings, ["1-2"])
    assert (found.ids.tolist(), found.ignored_columns) == ([0, 1, 0, 2, 3, 1], ["3", "4"])


def test_the_summary_accounts_for_every_line_and_column(tmp_path):
    found = read(tmp_path, "Clicks\n# by hand\nkey,n\n--,--\na,1\n\n,2\nkey,n\nb,3\n==\n")
    assert found.ignored_columns == ["n"]
    assert found.summary.split("; ") == [
        f"{tmp_path / 'keys'}: read 2 lookups of 2 keys from column key",
        "ignored column n",
        "skipped 1 empty cell",
        "skipped 2 header lines (line 3: 'key,n')",
        "skipped 1 blank line (line 6: '')",
        "skipped 2 decoration lines (line 4: '--,--')",
        "skipped 1 comment line (line 2: '# by hand')",
        "skipped 1 title line (line 1: 'Clicks')",
    ]


def test_ids_and_lines_carry_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "BLOCK_CHARS", 500)
    monkeypatch.setattr(numbering, "WAITING_BYTES", 20)
    cells, numbers = [f"k{n * n % 211}" for n in range(400)], {}
    text = "key,note\n" + "".join(f'{cell},"two\nlines"\n' for cell in cells)
    expected = [numbers.setdefault(cell, len(numbers)) for cell in cells]
    assert read(tmp_path, text).ids.tolist() == expected
    with pytest.raises(UsageError, match="line 802: the row 'x'"):
        read(tmp_path, text + "x\n")


REFUSED = {
    "no data": "\n\n",
    "line 1: no data follows": "key\n",
    "line 1: cannot tell which": "user_id,rating\n1,4.5\n",
    "line 6: the row '5' has 1 cells": CLEAN + "5\n",
    "line 6: a quote": CLEAN + '"5,5\n6,6\n',
    "line 2: a quote": 'key,n\n"5,5\n"6,6\n7,7\n',
    "line 6: 'Total,23'": CLEAN + "Total,23\n",
    "line 6: the key '1.23457E+15' has lost digits": CLEAN + "1.23457E+15,1\n",
    "it starts in the encoding utf-8, but the bytes": b"1\n" * 40_000 + b"\x83|\n",
    "line 40001: '\\x002' is binary": "1\n" * 40_000 + "\x002\n",
    "is over 1 MiB": "1" * 3_000_000,
    "blank lines": "1" + "\n" * 3_000_000,
    "over 4,096 columns": "1," * 5000 + "1\n",
    "one JSON document": '[{"key": 1},\n {"key": 2}]\n',
    "line 2: cannot read '{\"key\": 2'": '{"key": 1}\n{"key": 2\n',
    "line 3: the field of '\"1\"' holds both": '{"key": 1}\n\n{"key": "1"}\n',
    "line 1: '{\"a\": 1}' is not a single value": '{"key": [{"a": 1}]}\n',
    "line 2: cannot read": '{"key": 1}\n{"key": 2}{"key": 3}\n',
    "neither plain values nor lists": parquet(key=[[[1]]]),
    "it is damaged or cut": bz2.compress(CLEAN.encode())[:20] + bytes(40),
    "application/zip": b"PK\x03\x04",
    "cut short": gzip.compress(CLEAN.encode())[:-9],
    "damaged": parquet(key=[1])[:-9],
    "numpy cannot load it (EOF": promising((10**7,)),
    "numpy cannot load it (Object": saved(np.array([{}])),
    "goes on after": promising((1,)),
    "holds float64": saved(np.ones(3)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(tmp_path, cause):
    with pytest.raises(UsageError) as caught:
        read(tmp_path, REFUSED[cause])
    assert str(caught.value).startswith(str(tmp_path / "keys"))
    assert cause in str(caught.value)
    assert "\n  " in str(caught.value)


def test_unknown_column_and_missing_file(tmp_path):
    with pytest.raises(UsageError, match="It has columns 'user_id', 'item_id'"):
        read(tmp_path, CLEAN, ["shop"])
    with pytest.raises(UsageError, match="No such file"):
        read_keys(tmp_path / "absent")


@pytest.mark.parametrize("limit", ["MAX_LOOKUPS", "MAX_DISTINCT"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(keys, limit, 3)
    assert read(tmp_path, "1\n2\n3\n").distinct == 3
    with pytest.raises(UsageError, match="there are over 3"):
        read(tmp_path, "1\n2\n3\n4\n")


@SEEDED
@given(
    st.lists(
        st.from_regex(r"[0-9]{1,4}|[a-f][0-9][0-9a-f]{0,6}|u_[0-9]", fullmatch=True), min_size=1
    ),
    st.sampled_from(["", "key\n", "# My keys\nID\n"]),
)
def test_no_key_is_taken_for_a_header(tmp_path_factory, cells, header):
    numbers = {}
    expected = [numbers.setdefault(cell, len(numbers)) for cell in cells]
    try:
        found = read(tmp_path_factory.getbasetemp(), header + "\n".join(cells))
    except UsageError as error:
        assert "--header" in str(error) and not header and not cells[0].isdigit()
    else:
        assert found.ids.tolist() == expected


@SEEDED
@given(st.lists(st.sampled_from([*',;\t "#\n\n\n-.1a', "id", "1e+5", "NA"])).map("".join))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    try:
        found = read(tmp_path_factory.getbasetemp(), text)
    except UsageError:
        return
    assert list(dict.fromkeys(found.ids.tolist())) == list(range(found.distinct))


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("item\na|b|a\nc\nb|c\n", "|"),
        ("1,200,1\n7\n200,7\n", ","),
        ('item\n"1, 200, 1"\n7\n"200,7"\n', ","),
        ("item\n[1 2 1]\n[3]\n[2  3]\n", " "),
        ("1::2::1\n3\n2::3\n", "::"),
        ("item\na|x.b|x.a|x\nc\nb|x.c\n", "."),
    ],
)
def test_a_separator_splits_cells_into_bags(tmp_path, text, separator):
    (path := tmp_path / "keys").write_text(text)
    with path.open("rb") as file:
        found = keys.keys_in(path, file, (), separator, bags=True)
    assert found.ids.tolist() == [0, 1, 0, 2, 1, 2]
    assert [each.tolist() for each in found.bags] == [[3], [[3], [1], [2]]]
