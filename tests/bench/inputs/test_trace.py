import json
import shutil
import subprocess
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanebench.bench.inputs import trace, trace_table
from lanebench.errors import UsageError


def read(folder, text):
    (folder / "trace").write_text(text, encoding="utf-8")
    with (folder / "trace").open("rb") as file:
        found = trace.trace_in(folder / "trace", file)
    return found.sizes.tolist(), None if found.times_ns is None else found.times_ns.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "seconds,size\n0,512\n0.25,2048\n1.5,1024\n",
        "Size (KiB);Time [ms]\n0,5;100\n2;350\n1;1.600\n",
        "Capture of May\n\nop,msgSize,Time (µs)\nget,512,0\nput,2048,250000\nget,1024,1500000\n",
        'time_s,bytes\n0,512\n0.25,"2,048"\n1.5,"1,024"\n',
        "time,size\nms,KiB\n0,0.5\n250,2\n1500,1\n",
        "time,size\n0,512 B\n250ms,2KiB\n1.5s,1k\n",
        "gap_ms,length\n,512\n250,2048\n1250,1024\n",
        "ts,len\n1700000000000,512\n1700000000250,2048\n1700000001500,1024\n",
        "timestamp,size\n2025-01-31T23:59:59Z,512\n2025-02-01T00:59:59.25+01:00,2048\n"
        "2025-02-01 00:00:00.5 UTC,1024\n",
        "time,size\n9:59:59,512\n9:59:59.25,2048\n10:00:00.5,1024\n",
        "# time_s size\n0.0e+00 5.12e+02\n2.5e-01 2.048e+03\n1.5e+00 1.024e+03\n",
        "".join(
            json.dumps({"time": time, "size": size, "tags": {"a": 1}}) + "\n"
            for time, size in [
                ("2025-01-31T12:00:00Z", 512),
                ("2025-01-31T12:00:00.25Z", 2048),
                ("2025-01-31T12:00:01.5Z", 1024),
            ]
        ),
    ],
)
def test_one_trace_written_in_many_ways(tmp_path, text):
    assert read(tmp_path, text) == ([512, 2048, 1024], [0, 250_000_000, 1_500_000_000])


@pytest.mark.parametrize(
    "text", ["64\n4096\n", "64 B\n4 KiB\n", "Message size\n64\n4k", "size,latency\n64,3\n4096,2\n"]
)
def test_sizes_alone(tmp_path, text):
    assert read(tmp_path, text) == ([64, 4096], None)


@pytest.mark.parametrize("second", ["1700000000", "2025-01-31T12:00:00"])
def test_no_nanosecond_is_lost(tmp_path, second):
    assert read(tmp_path, f"t,size\n{second}.000000001,8\n{second}.000000004,8")[1] == [0, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("size\n64\n-1\n", "line 3: the size '-1'"),
        ("size\n64\n1.5\n", "line 3: '1.5' is not a whole"),
        ("size\n1.000\n", "line 2: in '1.000'"),
        ("time_s,size\n0,64\n1,\n", "line 3: cannot read ''"),
        ("time_s,size\n2,64\n1,64\n", "line 3: the time '1' is earlier"),
        ("time,size\n0,64\n5000,64\n", "line 3: the time '5000' has no unit"),
        ("time,size\n1ms,64\n5,64\n", "line 3: the time '5' has no unit"),
        ("time,size\n0,64\n0.5,64\n", "line 3: the time '0.5' has no unit"),
        ("elapsed,size\n1700000000,64\n", "line 2: the time '1700000000' has no unit"),
        ('{"size": 1, "freq": null}\n', "--count-column freq"),
        ('{"a": {}}\n', "it holds no data"),
        ("gap,size\n1700000000,64\n", "line 2: the time '1700000000' has no unit"),
        ("size,server_time\n8,0.05\n", "line 2: the time '0.05' has no unit"),
        ("time,size\n45688.5,64\n", "line 2: the time '45688.5' has no unit"),
        ("time_ms;size\n0;64\n1,500;64\n", "line 3: in '1,500'"),
        ("time,size\n01/02/2025 10:00:00,64\n", "line 2: cannot read"),
        ("time,size (bits)\n0,64\n", "line 1: no column"),
        ("size (Mb)\n1\n", "line 1: no column"),
        ("size\n64\n1Gb\n", "line 3: cannot read '1Gb' as a size.\n  Write bytes, not bits"),
        ("size,count\n64,0.5\n", "line 2: '0.5' is not a whole count"),
        ("size,count\n64,0\n", "every count is 0"),
        ("size,count\n64,1\n64,1e12\n", "line 3: there are over 10,000,000 messages"),
        ("size,length\n1,2\n", "line 1: both"),
        ("size,response time\n1,2\n", "line 1: cannot tell whether"),
        ("1,64\n2,128\n", "line 1: no column is named as the size"),
    ],
)
def test_refusals(tmp_path, text, cause):
    with pytest.raises(UsageError) as caught:
        read(tmp_path, text)
    assert cause in str(caught.value)


@pytest.mark.parametrize("kind", [pa.timestamp("ms", "Asia/Tokyo"), pa.duration("ms")])
def test_parquet_times_keep_their_unit(tmp_path, kind):
    columns = {"op": ["get", "put"], "time": pa.array([1000, 1250], kind), "size_kib": [0.5, 2]}
    pq.write_table(pa.table(columns), tmp_path / "trace")
    found = trace.read_trace(tmp_path / "trace")
    assert (found.sizes.tolist(), found.times_ns.tolist()) == ([512, 2048], [0, 250_000_000])
    assert found.ignored_columns == ["op"]
    assert "size from column size_kib (in units of 1 KiB)" in found.summary


@pytest.mark.parametrize(("name", "times"), [("time_ns", [0, 0, 5]), ("gap_ns", [0, 2, 9])])
def test_a_count_repeats_its_row(tmp_path, name, times):
    text = f"{name},size,count\n1,7,0\n2,64,2\n7,128,1\n"
    assert read(tmp_path, text) == ([64, 64, 128], times)


FOREIGN = {
    "fio version 2 iolog\nf add\nf open\nf read 0 4096\nf write 8192 512\nf close\n": None,
    "fio version 3 iolog\n9 f open\n10 f read 0 4096\n12 f write 8192 512\n": [0, 2000],
    'write(3, "a = 1"..., 4096) = 4096\nread(3, "", 9) = 0\nwrite(3, "", 1) = -1 EPIPE\n'
    '[pid 7] sendto(3, "b"..., 900, 0, NULL, 0) = 512\n': None,
    '[{"size": 4096},\n {"size": 512}]': None,
}


@pytest.mark.parametrize("text", FOREIGN)
def test_the_remedy_for_a_known_format_works(tmp_path, text):
    with pytest.raises(UsageError, match=r"it is (a fio iolog|.* strace|one JSON)") as caught:
        read(tmp_path, text)
    command = str(caught.value).splitlines()[1].partition(": ")[2]
    if not shutil.which(program := command.split()[0]):
        pytest.skip(f"{program} is not installed")
    subprocess.run(command, shell=True, cwd=tmp_path, check=True, timeout=60)
    converted = (tmp_path / command.split()[-1]).read_text()
    assert read(tmp_path, converted) == ([4096, 512], FOREIGN[text])


def test_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_table, "MAX_MESSAGES", 2)
    with pytest.raises(UsageError, match="line 3: there are over 2"):
        read(tmp_path, "8\n8\n8\n")


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.sampled_from(["", "time_s,size\n"]), st.text('0123456789.,;:-e \t\n"kKiBms', max_size=40))
def test_any_text_is_read_or_refused(tmp_path_factory, header, text):
    try:
        sizes, times = read(tmp_path_factory.getbasetemp(), header + text)
    except UsageError:
        return
    assert sizes and min(sizes) >= 0
    assert times is None or (len(times) == len(sizes) and times == sorted(times))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 10**12), st.integers(0, 2**32)), min_size=1),
    st.sampled_from([",", ";", "\t", " ", "|"]),
)
def test_round_trip(tmp_path_factory, messages, separator):
    times, sizes = list(accumulate(gap for gap, _ in messages)), [size for _, size in messages]
    rows = [("time_ns", "size"), *zip(times, sizes, strict=True)]
    text = "".join(f"{time}{separator}{size}\n" for time, size in rows)
    assert read(tmp_path_factory.getbasetemp(), text) == (sizes, [t - times[0] for t in times])
