"""`lanebench perftest`. `sh -c` stands in for ssh, so the far node is the same host."""

import json
import os

import psutil
import pytest
from lab_support import output, require_lab, shared_lab
from support import LANEBENCH, lanebench, plan_of

from lanebench.errors import LanebenchError
from lanebench.tools.perftest.contest import Row, figure, their_command
from lanebench.tools.perftest.remote import Remote
from lanebench.tools.perftest.target import Target

RATES = """
 local address: LID 0x9a QPN 0x0083 PSN 0x585762
 #bytes     #iterations    BW peak[{0}/sec]    BW average[{0}/sec]   MsgRate[Mpps]
Conflicting CPU frequency values detected: 2975.3 != 2000.0. CPU Frequency is not max.
 65536      1000             0.00               11000.50\t\t   0.176
------------------------------------------------------------
"""


@pytest.mark.parametrize("unit", ["MB", "MiB"])
def test_a_figure_is_found_by_its_heading(unit):
    assert figure(RATES.format(unit), r"BW_average\[Mi?B/sec\]") == 11000.5
    with pytest.raises(LanebenchError, match="no figure"):
        figure(RATES.format(unit), r"t_typical\[usec\]")


@pytest.mark.parametrize("printed", ["inf", "-nan", "0.00"])
def test_what_perftest_prints_when_its_clock_fails_is_no_figure(printed):
    with pytest.raises(LanebenchError, match="no figure"):
        figure(RATES.format("MB").replace("11000.50", printed), r"BW_average\[MB/sec\]")


@pytest.mark.parametrize("global_route", [False, True])
@pytest.mark.parametrize("its_help", ["--pkey_index", "--pkey_index --disable_numa"])
def test_perftest_gets_our_route_and_stays_on_our_cpu(global_route, its_help):
    (case,) = plan_of(transport="shm", size=8).cases
    lane = {"device": "mlx5_0", "ib_port": 1, "mtu_bytes": 4096, "sl": 0, "pkey_index": 0}
    lane |= {"gid_index": 3, "tclass": 0, "inline_bytes": 220, "global_route": global_route}
    row = Row("write", "pingpong", "ib_write_lat --write_with_imm", Target(), "write", 2)
    line = " ".join(their_command(row, case, lane, 5, 100, its_help))
    assert line.startswith("taskset -c 5 ib_write_lat --write_with_imm") and "-I 220" in line
    assert ("-x 3" in line) == global_route
    assert ("--disable_numa" in line) == ("--disable_numa" in its_help)


def test_a_far_command_gets_the_token_and_its_words_and_ends_with_its_context(tmp_path):
    remote, fifo = Remote("127.0.0.1", ["sh", "-c"]), tmp_path / "it's $said"
    os.mkfifo(fifo)
    script = 'echo $$ $LANEBENCH_TOKEN > "$0"; exec sleep 60'
    with remote.serving(["sh", "-c", script, str(fifo)]) as (process, _):
        pid, token = fifo.read_text().split()
        assert token == remote.run(["printenv", "LANEBENCH_TOKEN"]).stdout.strip()
        assert token not in " ".join(process.args)
    assert not psutil.pid_exists(int(pid))
    assert remote.far_output(["echo", "it's"]) == "it's\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--peer", "-oProxyCommand=x"], "not a host name"),
        (["--shell", "no-such-shell"], "no program 'no-such-shell'"),
        (["--mtu", "1500"], "--mtu: 1500 is not known"),
        (["--program", "/no/such/lanebench"], "cannot start lanebench on 127.0.0.1"),
    ],
)
@pytest.mark.lab
def test_what_cannot_start_is_bad_usage(tmp_path, flags, message):
    require_lab()  # which brings perftest
    usual = ["--peer", "127.0.0.1", "--shell", "sh -c", "--output", tmp_path / "result.json"]
    done = lanebench("perftest", *usual, *flags)
    assert done.returncode == 2 and message in done.stderr, done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.lab
def test_both_tools_run_on_the_same_terms_and_one_file_holds_it_all():
    lab = shared_lab()
    guest, file = lab.guests[0], lab.shared / "beside.json"
    command = [*LANEBENCH, "perftest", "--peer", guest.address, "--shell", "sh -c", "--rounds", 1]
    command += ["--count", 100, "--mtu", 1024, "--cpus", "0,1", "--timeout", "60s"]
    printed = output(guest, [*command, "--output", file], timeout_s=800)
    assert "× ib_send_lat, doubled" in printed and "emulated" in printed
    result = json.loads(file.read_text())
    assert result["error"] is None and len(result["hosts"]) == 2
    programs = {each["their_command"][3] for each in result["comparisons"]}
    programs.discard("ib_write_lat")  # which takes part from perftest 24.01 on
    assert programs == {"ib_send_lat", "ib_read_lat", "ib_atomic_lat", "ib_write_bw", "ib_read_bw"}
    for each in result["comparisons"]:
        assert each["ours"][0] > 0 and each["theirs"][0] > 0 and "1024[B]" in each["their_output"]
    # perftest does not know Soft-RoCE, and so will not inline there.
    round_trip = result["comparisons"][0]
    assert "Max inline data : 0[B]" in round_trip["their_output"] and "neither did we" in printed
    assert round_trip["lane"]["client"]["inline_bytes"] == 0
