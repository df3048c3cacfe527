"""Traces as others write them: chosen columns, units, replies, connections and blocks."""

import json
from pathlib import Path

import pytest
from support import ROOT

from lanebench.bench.inputs.trace import trace_in
from lanebench.bench.inputs.trace_columns import Reading
from lanebench.errors import UsageError

CAPTURED = "time_s,size_bytes,reply_bytes,server_time_s,connection\n"
AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    "2024-02-29 23:59:59.7500000,300,40\n2024-03-01 00:00:01.0000001,20,7\n"
)
#: Like MSR Cambridge's block traces: no header, and Windows' ticks.
TICKS = "128000000000000001,web,0,Read,8192,4096,1500\n128000000012500002,web,0,Write,0,512,20\n"


def mooncake(*requests):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    return "".join(json.dumps(dict(zip(keys, each, strict=True))) + "\n" for each in requests)


MOONCAKE = mooncake((0, 1030, 5, [0, 1, 2]), (30, 600, 6, [0, 3]), (500, 1030, 7, [0, 1, 2]))


@pytest.fixture
def read(tmp_path):
    def read(text, unit=None, scale=None, block=None, server=None, header=None, **columns):
        if not isinstance(path := text, Path):
            (path := tmp_path / "trace").write_text(text)
        columns |= {"server time": server} if server else {}
        with path.open("rb") as file:
            return trace_in(path, file, Reading(columns, unit, scale, block, header))

    return read


def lists(trace):
    columns = trace.sizes, trace.times_ns, trace.replies_bytes, trace.server_times_ns
    return [each if each is None else each.tolist() for each in columns]


def test_mooncake_and_azure_are_known_by_their_columns(read):
    found = read(MOONCAKE, scale=4)
    assert lists(found) == [[4120, 2400, 4120], [0, 30_000_000, 500_000_000], [20, 24, 28], None]
    assert found.ignored_columns == ["hash_ids"] and "(in units of 1 ms)" in found.summary
    assert lists(read(AZURE, scale=2)) == [[600, 40], [0, 1_250_000_100], [80, 14], None]
    for same in (AZURE.upper(), AZURE.replace("\n", "\n-,-,-\n", 1)):
        assert read(same, scale=2).digest() == read(AZURE, scale=2).digest()


def test_mooncakes_names_with_fractions_of_a_second_are_not_its_milliseconds(read):
    text = mooncake((0, 8, 1, [0]), (1.25, 8, 1, [1]))
    with pytest.raises(UsageError, match=r"(?s)line 2: the time '1.25' has no unit.*--time-unit"):
        read(text, scale=1)
    assert read(text, scale=1, unit=1e9).times_ns.tolist() == [0, 1_250_000_000]


def test_nested_fields_are_chosen_by_dotted_names(read):
    line = '{"at": {"t_ms": N}, "usage": {"prompt_tokens": N, "completion_tokens": 7}}\n'
    text = line.replace("N", "100") + line.replace("N", "200")
    with pytest.raises(UsageError, match=r"(?s)--size-column.*'usage.prompt_tokens'"):
        read(text, scale=4)
    found = read(text, scale=4, size="usage.prompt_tokens", reply="usage.completion_tokens")
    assert lists(found) == [[400, 800], [0, 100_000_000], [28, 28], None]


@pytest.mark.parametrize("name", ["count", "op_count", "Request Count", "repeats"])
def test_a_known_count_is_used(read, name):
    text = f"size,{name}\n100,2\n5,1\n"
    assert read(text).sizes.tolist() == [100, 100, 5]
    assert read(text, count="none").sizes.tolist() == [100, 5]


@pytest.mark.parametrize("name", ["hit_count", "opcount", "freq", "weight", "num_requests", "n"])
def test_a_possible_count_is_asked_about(read, name):
    text = f"size,account,{name}\n100,7,2\n5,7,1\n"
    with pytest.raises(UsageError, match=f"--count-column {name}; if not, --count-column none"):
        read(text)
    assert read(text, count=name).sizes.tolist() == [100, 100, 5]
    assert read(text, count="none").sizes.tolist() == [100, 5]


def test_the_repeats_of_a_request_bring_no_new_blocks(read):
    found = read("input_tokens,hash_ids,count\n4,1 2,0\n3,1 3,2\n4,1 2,1\n", block=2)
    assert (found.sizes.tolist(), found.unseen_tokens.tolist()) == ([3, 3, 4], [3, 0, 2])


def test_a_header_of_numbers(read):
    assert read("0,1\n5,64\n", size="2", header=True).sizes.tolist() == [64]
    assert read("0,1\n5,64\n", size="2").sizes.tolist() == [1, 64]


def test_the_digest_is_of_the_messages_that_were_read(read):
    texts = ["size\n1\n2\n", "size\n2\n1\n"]
    texts += [f"size,{name}\n1,0\n2,5\n" for name in ("time_ns", "reply_size")]
    texts += [CAPTURED + "".join(f"0,8,8,0,{it}\n" for it in names) for names in ("abab", "abba")]
    assert len({read(text).digest() for text in texts}) == len(texts)
    assert read("op;Bytes\r\nget;1\r\nput;2").digest() == read(texts[0]).digest()


def test_columns_by_number_and_windows_ticks(read):
    found = read(TICKS, unit=100, size="6", time="1", server="7")
    assert lists(found) == [[4096, 512], [0, 1_250_000_100], None, [150_000, 2000]]
    assert found.ignored_columns == ["2", "3", "4", "5"]


def test_columns_by_name_keep_their_own_units(read):
    text = "Issued ms,Sectors,back_kib,size\n5,8,1,0\n7,1,2,0\n"
    found = read(text, scale=512, size="sectors", reply="back_kib", time="issued_ms")
    assert lists(found) == [[4096, 512], [0, 2_000_000], [1024, 2048], None]
    assert found.ignored_columns == ["size"]


@pytest.mark.parametrize(
    ("header", "asked", "times"),
    [
        ("cycle", {"time": "cycle", "unit": 0.25}, [0, 1000]),
        ("time_ms", {"unit": 1000}, [0, 4_000_000]),
        ("gap", {"time": "gap", "unit": 1}, [0, 5000]),
        ("time", {"time": "none"}, None),
    ],
)
def test_any_unit_of_time(read, header, asked, times):
    assert lists(read(f"{header},size\n1000,8\n5000,8\n", **asked))[1] == times


def test_a_capture_with_cells_that_it_could_not_fill(read):
    found = read(f"{CAPTURED}0,45,5,0.000012,1\n0.00004,36,0,,1\n")
    assert lists(found) == [[45, 36], [0, 40_000], [5, 0], [12_000, 0]]
    assert (found.connections, found.ignored_columns) == (1, [])


@pytest.mark.parametrize(
    ("names", "server_s", "at_once"), [("aabbcc", 0, 1), ("ababcc", 0, 2), ("abcdef", 2.5, 3)]
)
def test_connections_count_only_while_they_are_in_use(read, names, server_s, at_once):
    rows = (f"{time},8,8,{server_s},{name}\n" for time, name in enumerate(names))
    assert read(CAPTURED + "".join(rows)).connections == at_once


def test_a_status_is_no_reply_and_tokens_beside_bytes_are_no_size(read):
    found = read("size,response,connection,prompt_tokens,output_tokens\n8,200,1,2,3\n")
    assert lists(found) == [[8], None, None, None] and len(found.ignored_columns) == 4


@pytest.mark.parametrize(
    "text",
    [MOONCAKE, 'input_tokens,hash_ids\n1030,"[0, 1, 2]"\n600,0|3\n1030,0 1 2\n'],
)
def test_a_block_is_new_only_once(read, text):
    found = read(text, block=512)
    assert (found.sizes.tolist(), found.unseen_tokens.tolist()) == (
        [1030, 600, 1030],
        [1030, 88, 0],
    )


@pytest.mark.parametrize(
    ("text", "asked", "said"),
    [
        (AZURE, {}, "'ContextTokens' counts tokens, not bytes.\n  Give .* --bytes-per-unit"),
        (AZURE, {"size": "tokens"}, "no column 'tokens'.* It has columns 'TIMESTAMP', 'Cont"),
        (TICKS, {"size": "8"}, "no column '8'.* from 1 to 7, as it has no header"),
        (TICKS, {}, "--size-column .* --time-column"),
        (TICKS, {"size": "6", "time": "1"}, "line 1: .*--time-unit .*100ns"),
        ("time,size\n0,8\n5000,8\n", {}, "line 3: .*--time-unit"),
        ("size,end time\n8,1\n", {}, "--time-column 'end time'; if not, --time-column none"),
        ("size\n8\n", {"unit": 1}, "no column holds times"),
        ("size,server_time\n8,50\n", {}, "line 2: the time '50' has no unit"),
        ("ts,size,server_time\n1700000000,8,50\n", {"unit": 1e3}, "for 'server_time' alone"),
        ("size,server_time_s\n8,31\n", {}, "--server-time-column none"),
        ("size,reply_size\n8,-1\n", {}, "line 2: the size '-1'"),
        ("size_bytes\n8\n", {"block": 512}, "kvcache needs each request's tokens"),
        (MOONCAKE, {"block": 16}, "line 1: 1,030 tokens in blocks of 16 .*--block-tokens"),
    ],
)
def test_a_refusal_gives_the_flag(read, text, asked, said):
    with pytest.raises(UsageError, match=f"(?s){said}"):
        read(text, **asked)


@pytest.mark.parametrize(
    ("name", "span_s", "tokens", "replies", "unseen"),
    [
        ("mooncake_conversation_head.jsonl", 72, 2_782_179, 71_379, 2_617_315),
        ("azure_llm_conv_head.csv", 61.2635, 180_695, 47_050, None),
    ],
)
def test_the_first_200_requests_of_the_real_ones(read, name, span_s, tokens, replies, unseen):
    if not (path := ROOT.parent / "shared/data" / name).exists():
        pytest.skip("the sample is not beside the checkout")
    found = read(path, scale=1)
    assert (len(found.sizes), found.sizes.sum(), found.replies_bytes.sum()) == (
        200,
        tokens,
        replies,
    )
    assert found.times_ns[-1] / 1e9 == pytest.approx(span_s, abs=1e-4)
    new = read(path, block=512).unseen_tokens
    assert (new if new is None else new.sum()) == unseen
